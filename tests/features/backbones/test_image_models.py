"""A backbone gives its own library's features, and neither it nor its configuration fetches code."""

import json
import socket
from dataclasses import asdict, replace

import numpy as np
import pytest
import timm
import torch
import transformers
from photos import embedder_of, picture, save_timm, save_transformers
from PIL import Image

import elsewhere as ew
from elsewhere.features.backbones import image_models
from elsewhere.features.backbones.backbone import Blueprint
from elsewhere.features.backbones.embedder import Embedder
from elsewhere.features.backbones.framing import Framing
from elsewhere.features.encoder_choice import DEFAULT_BACKBONE, SMALL_BACKBONE

pytestmark = pytest.mark.filterwarnings("error:.*has preprocessing beyond")

KERNEL = "kernels-community/flash-attn"
SMOOTH = picture((120, 120, 120), 0, (6, 5)).resize((300, 260), Image.Resampling.BICUBIC)
SOURCES = np.fromiter([SMOOTH], object)


@pytest.fixture
def asked_for(monkeypatch):
    """The implementations of attention that models are built with. Transformers is given none of them."""
    names = []

    def note(self, attn_implementation, *_, **__):
        names.append(attn_implementation)
        return "eager"

    monkeypatch.setattr(transformers.PreTrainedModel, "_check_and_adjust_attn_implementation", note)
    return names


@pytest.fixture
def _no_network(monkeypatch):
    def refuse(*_):
        pytest.fail("tried to reach the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@torch.no_grad()
def their_features(name):
    """Return the features of `SMOOTH` by each library's own way of using a model."""
    if name.endswith("timm"):
        model = timm.create_model(f"local-dir:{name}", True, num_classes=0)
        transform = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
        return model.eval()(transform(SMOOTH)[None]).numpy()
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(SMOOTH, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(name)
    outputs = getattr(model, "vision_model", model)(**inputs)
    features = outputs.last_hidden_state[:, 0] if name.endswith("vit") else outputs.pooler_output
    return features.flatten(1).numpy()


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def size_of(module):
    return sum(map(torch.numel, module.parameters()))


@pytest.mark.parametrize(
    "kind",
    [
        "test_resnet",
        "test_vit",
        "test_convnext",
        "dinov2",
        "vit",
        "deit",
        "resnet",
        "convnext",
        "clip",
        "siglip",
    ],
)
def test_a_backbone_gives_its_librarys_features_splits_and_reloads(kind, tmp_path):
    folder = (
        save_timm(tmp_path / "timm", kind) if "test" in kind else save_transformers(tmp_path / kind, kind)
    )
    frozen = embedder_of(folder)
    features, last = frozen.uncached(SOURCES), replace(frozen, finetune="last")
    assert relative_error(features, their_features(str(folder))) < 0.03
    through_final_block = last.final_block(torch.tensor(last.uncached(SOURCES)[:]).float()).detach().numpy()
    assert relative_error(through_final_block, features) < 0.003
    assert size_of(last.final_block) < 0.8 * size_of(frozen.backbone)
    assert relative_error(Embedder.restore(*frozen.dump()).uncached(SOURCES), features) < 1e-5


@pytest.mark.parametrize("name", [DEFAULT_BACKBONE, SMALL_BACKBONE])
def test_the_default_backbones_give_their_librarys_features(name, real_data):
    real_data("pacs-sample")  # only those who have set up real data wait for downloads
    embedder = embedder_of(name)
    assert relative_error(embedder.uncached(SOURCES), their_features(name)) < 0.03
    if name == SMALL_BACKBONE:  # the default for fine-tuning
        assert size_of(replace(embedder, finetune="last").final_block) < 0.1 * size_of(embedder.backbone)


def test_timms_other_ways_to_crop(tmp_path):
    backbone = image_models.pretrained(str(save_timm(tmp_path / "squash", "test_resnet", "squash")))
    theirs = timm.data.create_transform(
        **timm.data.resolve_model_data_config(backbone.model), normalize=False
    )
    assert np.array_equal(backbone.blueprint.framing.read(SOURCES)[0], theirs(SMOOTH))
    with pytest.warns(UserWarning, match="pads"):
        image_models.pretrained(str(save_timm(tmp_path / "border", "test_resnet", "border")))


@pytest.mark.parametrize("kind", ["deit", "oblong"])
@pytest.mark.parametrize("size", [(300, 120), (90, 200)])
def test_a_height_and_width_squash_before_the_crop(kind, size, tmp_path):
    image = picture((120, 120, 120), 0, (6, 5)).resize(size, Image.Resampling.BICUBIC)
    framing = image_models.pretrained(str(save_transformers(tmp_path, kind))).blueprint.framing
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    theirs = np.asarray(processor(image, do_normalize=False, do_rescale=False)["pixel_values"][0], float)
    assert np.abs(np.asarray(framing.frame(image)) - theirs.transpose(1, 2, 0)).max() <= 2
    doubled = np.asarray(framing.at(64).frame(image).reduce(2))
    assert np.abs(doubled - theirs.transpose(1, 2, 0)).mean() < 1


def test_the_self_check_tells_squashing_from_scaling(tmp_path, monkeypatch):
    framing = image_models._framing
    monkeypatch.setattr(image_models, "_framing", lambda stated: replace(framing(stated), square=False))
    with pytest.warns(UserWarning, match="has preprocessing beyond"):
        image_models.pretrained(str(save_transformers(tmp_path, "deit")))


@pytest.mark.parametrize(("save", "kind"), [(save_transformers, "dinov2"), (save_timm, "test_resnet")])
def test_a_backbone_does_not_change_with_its_folder(save, kind, tmp_path):
    backbone, pixels = image_models.pretrained(str(save(tmp_path, kind))), torch.rand(1, 3, 32, 32)
    before, weights = backbone(pixels), tmp_path / "model.safetensors"
    with weights.open("r+b") as file:
        file.write(bytes(weights.stat().st_size))
    assert torch.equal(backbone(pixels), before)


@pytest.mark.usefixtures("_no_network")
@pytest.mark.parametrize(
    "edit",
    [
        lambda config: config.update(attn_implementation=KERNEL),
        lambda config: config.update(attn_implementation={"vision_config": KERNEL}),
        lambda config: config.update(_attn_implementation=KERNEL, experts_implementation=KERNEL),
        lambda config: config["vision_config"].update(attn_implementation=KERNEL),
        lambda config: config.update(attn_implementation="flash_attention_2"),  # falls back on a kernel
    ],
    ids=["plain", "by-part", "private-and-experts", "nested", "flash"],
)
def test_neither_a_checkpoint_nor_a_stored_model_asks_for_a_kernel(edit, tmp_path, asked_for):
    config = json.loads((save_transformers(tmp_path, "clip") / "config.json").read_text())
    edit(config)
    (tmp_path / "config.json").write_text(json.dumps(config))
    blueprint = image_models.pretrained(str(tmp_path)).blueprint
    assert KERNEL not in str(asdict(blueprint))
    edit(blueprint.config["model"])
    assert KERNEL not in str(vars(image_models.untrained(blueprint).model.config))
    assert set(asked_for) - {"eager"} == {None}


@pytest.mark.usefixtures("_no_network")
@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "timm_wrapper", "architecture": "hf-hub:someone/model"},
        {"model_type": "detr", "backbone_config": {"model_type": "timm_backbone", "backbone": "hf-hub:a/b"}},
        {"model_type": "dpt", "backbone": "someone/model"},
    ],
    ids=["timm", "nested-timm", "named"],
)
def test_a_stored_configuration_that_names_another_model_is_refused(config):
    blueprint = Blueprint(
        "name", "transformers", {"model": config, "pooler": True}, Framing(8, 8), (0,), (1,)
    )
    with pytest.raises(ew.InputError, match=r"has no 'hf-hub|is not fetched"):
        image_models.untrained(blueprint)
