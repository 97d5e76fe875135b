"""Where Transformers does something else than a backbone's few stored numbers would suggest."""

import json
import shutil
import socket
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from photos import photo_folder, picture, save_timm, save_transformers
from PIL import Image
from problems import QUICK

import elsewhere as ew
from elsewhere.core.files import read_json, write_json
from elsewhere.core.seeds import digest
from elsewhere.features.backbones import image_models
from elsewhere.features.backbones.embedder import Embedder
from elsewhere.features.backbones.framing import Framing

KERNEL = "kernels-community/flash-attn"


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    def refuse(*_):
        pytest.fail("tried to reach the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@pytest.fixture
def asked_for(monkeypatch):
    """The implementations of attention that models are built with. Transformers is given none of them."""
    names, name = [], "_check_and_adjust_attn_implementation"

    def note(self, attn_implementation, *_, **__):
        names.append(attn_implementation)
        return "eager"

    monkeypatch.setattr(transformers.PreTrainedModel, name, note)
    return names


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


def test_a_framing_of_format_1_keeps_its_rule_and_its_caches_name():
    stored = {"height": 32, "width": 32, "shorter": 36, "resample": 2, "to_even": False, "square": False}
    embedder = Embedder.restore({"framing": stored, "backbone": None, "finetune": "none"}, None)
    no_weights = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    assert embedder.fingerprint == digest(no_weights, None, stored)
    assert embedder.fingerprint != Embedder(Framing(**stored, squashed_width=48)).fingerprint
    assert embedder.scale is None


def test_a_backbone_whose_two_passes_differ_is_refused(tmp_path):
    photos, mae = photo_folder(tmp_path / "photos", each=3), save_transformers(tmp_path / "mae", "mae")
    with pytest.raises(ew.InputError, match="mae gives different features each time"):
        ew.fit(photos, "linear", encoder=mae, **QUICK)


@pytest.mark.parametrize(("save", "kind"), [(save_transformers, "dinov2"), (save_timm, "test_resnet")])
def test_a_backbone_does_not_change_with_its_folder(save, kind, tmp_path):
    backbone, pixels = image_models.pretrained(str(save(tmp_path, kind))), torch.rand(1, 3, 32, 32)
    before, weights = backbone(pixels), tmp_path / "model.safetensors"
    with weights.open("r+b") as file:
        file.write(bytes(weights.stat().st_size))
    assert torch.equal(backbone(pixels), before)


@pytest.mark.parametrize(("save", "kind"), [(save_transformers, "dinov2"), (save_timm, "test_resnet")])
def test_the_revision_on_the_hub_is_recorded_and_is_no_part_of_the_fingerprint(
    save, kind, tmp_path, monkeypatch
):
    folder, cached, revision = (
        save(tmp_path / kind, kind),
        tmp_path / "hub/models--someone--tiny",
        "c0ffee01" * 5,
    )
    shutil.copytree(folder, cached / "snapshots" / revision)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(revision)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    from_hub, local = (
        Embedder(Framing(32, 32), image_models.pretrained(name)) for name in ("someone/tiny", str(folder))
    )
    assert Embedder.restore(*from_hub.dump()).backbone.blueprint.revision == revision
    assert local.backbone.blueprint.revision is None
    assert from_hub.fingerprint == local.fingerprint


def test_a_stored_model_never_asks_for_a_kernel(tmp_path, asked_for):
    photos, dino = photo_folder(tmp_path / "photos", each=3), save_transformers(tmp_path / "dino", "dinov2")
    expected = ew.fit(photos, "linear", encoder=dino, out=tmp_path / "model", **QUICK).predict_proba(photos)
    stored = read_json(tmp_path / "model/model.json")
    stored["featurizers"][0]["embedder"]["backbone"]["config"]["model"]["attn_implementation"] = KERNEL
    write_json(tmp_path / "model/model.json", stored)
    asked_for.clear()
    assert ew.load(tmp_path / "model").predict_proba(photos) == pytest.approx(expected, abs=1e-6)
    assert set(asked_for) - {"eager"} == {None}


@pytest.mark.parametrize(
    "edit",
    [
        lambda config: config.update(attn_implementation={"vision_config": KERNEL}),
        lambda config: config.update(_attn_implementation=KERNEL, experts_implementation=KERNEL),
        lambda config: config["vision_config"].update(attn_implementation=KERNEL),
        lambda config: config.update(attn_implementation="flash_attention_2"),  # falls back on a kernel
    ],
    ids=["by-part", "private-and-experts", "nested", "flash"],
)
def test_nor_does_any_part_of_a_configuration(edit, tmp_path, asked_for):
    config = json.loads((save_transformers(tmp_path, "clip") / "config.json").read_text())
    edit(config)
    (tmp_path / "config.json").write_text(json.dumps(config))
    blueprint = image_models.pretrained(str(tmp_path)).blueprint
    assert KERNEL not in str(blueprint.dump())
    edit(blueprint.config["model"])
    assert KERNEL not in str(vars(image_models.untrained(blueprint).model.config))
    assert set(asked_for) - {"eager"} == {None}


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
    blueprint = image_models.Blueprint(
        "name", image_models.TRANSFORMERS, {"model": config, "pooler": True}, Framing(8, 8), (0,), (1,)
    )
    with pytest.raises(ew.InputError, match=r"has no 'hf-hub|is not fetched"):
        image_models.untrained(blueprint)
