"""A saved backbone and its fingerprint outlive the version of Transformers that made them."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from photos import embedder_of, save_transformers
from safetensors.torch import load, load_file, save, save_file
from stored_backbones import FOLDER, PHOTOS

import elsewhere as ew
from elsewhere.features.backbones.embedder import Embedder
from elsewhere.features.backbones.weight_keys import with_checkpoint_keys

EXPECTED = sorted(FOLDER.glob("*/*.txt"))
CHECKPOINTS = FOLDER / "checkpoints"
# As computed under Transformers 4.50.
FINGERPRINTS = {
    "vit": "13083b9c0f28d94b10f0327f",
    "swin": "ba092cb5fdc4336c7d2735ed",
    "dinov2": "c58289cd295356cdd4c7dfa7",
    "resnet": "9034fdad01c12eafb7c27d60",
}


def stripped(weights, prefix):
    """The floating-point weights under a prefix, without it."""
    return {
        key.removeprefix(prefix): value
        for key, value in weights.items()
        if key.startswith(prefix) and value.is_floating_point()
    }


def checkpoint_weights(kind):
    return stripped(
        load_file(CHECKPOINTS / kind / "model.safetensors"), {"vit": "vit.", "swin": "swin."}.get(kind, "")
    )


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("expected", EXPECTED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_format_1_opens_whichever_version_saved_it_and_is_saved_with_checkpoint_keys(expected, tmp_path):
    stored = ew.load(expected.with_suffix(""))
    stored.save(tmp_path / "again")
    for model in (stored, ew.load(tmp_path / "again")):
        assert model.predict_proba(PHOTOS) == pytest.approx(np.loadtxt(expected), abs=1e-5)

    kind, finetune = expected.stem.split("-")
    source = checkpoint_weights(kind).keys()
    tuned = stripped(load_file(tmp_path / "again/weights.safetensors"), "encoder.model.").keys()
    if finetune == "all":
        assert tuned == source
    else:
        assert stripped(load_file(tmp_path / "again/backbone.safetensors"), "model.").keys() == source
    if finetune == "last":
        assert set() < tuned < source


@pytest.mark.parametrize("model", ["vit-last", "swin-none", "dinov2-last"])
def test_newer_internal_keys_are_read_without_the_converter_that_older_versions_lack(model):
    newer = stripped(load_file(FOLDER / "5.27.1" / model / "backbone.safetensors"), "model.")
    source = checkpoint_weights(model.split("-")[0])
    assert newer.keys() != source.keys()
    torch.testing.assert_close(with_checkpoint_keys(newer, source), source, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["vit", "deit"])
def test_a_final_block_of_format_1_may_number_its_layers_otherwise(kind, tmp_path):
    block = embedder_of(save_transformers(tmp_path, kind), "last").final_block
    state = {key: torch.randn_like(value) for key, value in block.state_dict().items()}
    stored = {key.replace("rest.", "rest.1"): value for key, value in state.items()}
    torch.testing.assert_close(block.from_stored(stored), state, rtol=0, atol=0)


def test_tuned_weights_keep_their_digits_when_the_checkpoint_is_in_half_precision(tmp_path):
    transformers.AutoModel.from_pretrained(save_transformers(tmp_path, "dinov2")).half().save_pretrained(
        tmp_path
    )
    backbone = Embedder.restore(*embedder_of(tmp_path, "all").dump()).backbone
    state = {key: torch.randn_like(value) for key, value in backbone.state_dict().items()}
    torch.testing.assert_close(backbone.from_stored(backbone.to_stored(state)), state, rtol=0, atol=0)


def test_loading_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    ew.load(FOLDER / "4.50.0/vit-last")
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda weights: weights | {"model.renamed": torch.ones(1)}, "renamed does not fit the ViTModel"),
        (lambda weights: weights | {"model.layernorm.bias": torch.ones(9)}, "not fit"),
        (lambda weights: dict(list(weights.items())[1:]), "weights of vit do not fit"),
        (lambda weights: {}, "weights of vit do not fit"),
    ],
    ids=["unknown", "misshapen", "missing", "none"],
)
def test_weights_that_do_not_fit_are_refused(edit, message):
    stored, weights = embedder_of(CHECKPOINTS / "vit").dump()
    with pytest.raises(ew.InputError, match=message):
        Embedder.restore(stored, save(edit(load(weights))))


@pytest.mark.parametrize("kind", FINGERPRINTS)
def test_a_fingerprint_is_the_same_under_every_version_and_after_saving(kind):
    embedder = embedder_of(CHECKPOINTS / kind)
    assert embedder.fingerprint == Embedder.restore(*embedder.dump()).fingerprint == FINGERPRINTS[kind]


def test_a_fingerprint_follows_the_weights_the_configuration_and_the_preprocessing(tmp_path):
    folder = shutil.copytree(CHECKPOINTS / "dinov2", tmp_path / "renamed")
    edit_json(folder / "config.json", transformers_version="9.0.0")
    first = embedder_of(folder)
    assert first.fingerprint == FINGERPRINTS["dinov2"]

    found = {first.fingerprint, Embedder(first.framing.at(16), first.backbone).fingerprint}
    edit_json(folder / "config.json", num_attention_heads=1)
    found.add(embedder_of(folder).fingerprint)
    edit_json(folder / "preprocessor_config.json", image_mean=[0.1] * 3)
    found.add(embedder_of(folder).fingerprint)
    weights = checkpoint_weights("dinov2")
    swapped = {"layernorm.weight": weights["layernorm.bias"], "layernorm.bias": weights["layernorm.weight"]}
    save_file(weights | swapped, tmp_path / "swapped", {"format": "pt"})
    (tmp_path / "swapped").replace(folder / "model.safetensors")
    found.add(embedder_of(folder).fingerprint)
    assert len(found) == 5


def test_the_fingerprint_of_a_timm_backbone_is_on_record():
    folder = FOLDER.with_name("format-1") / "timm"
    stored = json.loads((folder / "model.json").read_text("utf-8"))["lens"]
    embedder = Embedder.restore(stored, (folder / "backbone.safetensors").read_bytes())
    assert embedder.fingerprint == "aca47686be3f081730653572"
