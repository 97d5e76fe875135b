"""Images are embedded once, on any devices and in either precision, and the frozen part can be exported."""

import hashlib
import shutil
from dataclasses import replace
from itertools import count

import numpy as np
import onnxruntime
import pytest
import torch
from photos import COLOURS, FAST, embedder_of, photo_folder, picture, save, save_timm, save_transformers

import elsewhere as ew
from elsewhere.core import devices
from elsewhere.core.cache import Cache
from elsewhere.core.inputs import as_floats
from elsewhere.core.reproducibility import digest
from elsewhere.features.backbones import embedder
from elsewhere.features.backbones.embedder import Embedder
from elsewhere.features.backbones.framing import Framing

SOURCES = np.fromiter((picture(colour, 0) for colour in COLOURS.values()), object)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return save_timm(tmp_path_factory.mktemp("resnet"), "test_resnet")


@pytest.fixture(scope="module")
def tower(tmp_path_factory):
    return save_transformers(tmp_path_factory.mktemp("tower"), "siglip")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A folder of 24 images."""
    return photo_folder(tmp_path_factory.mktemp("photos"), "ab", 4)


@pytest.fixture
def decoded(monkeypatch):
    """How many images have been framed for a backbone or a cache, by call."""
    counts, read = [], Framing.read
    monkeypatch.setattr(
        Framing,
        "read",
        lambda self, sources, scale: counts.append(len(sources)) or read(self, sources, scale),
    )
    return counts


@pytest.fixture
def embed(photos, tower, tmp_path, monkeypatch):
    """Embed the photos in a precision, through a cache of some name."""
    images, frozen = ew.read(photos).x, embedder_of(tower)

    def features(precision, cache="cache"):
        monkeypatch.setenv("ELSEWHERE_PRECISION", precision)
        monkeypatch.setenv("ELSEWHERE_CACHE", str(tmp_path / cache))
        return frozen.inputs(images)

    return features


def test_features_are_computed_once_by_content_and_backbone(photos, resnet, tower, tmp_path, decoded):
    embedder_of(resnet).inputs(ew.read(photos).x)
    assert sum(decoded) == 24
    moved = shutil.copytree(photos, tmp_path / "moved")
    save(picture(COLOURS["lime"], 1000), moved / "b/lime/new.png")
    images = ew.read(moved).x
    embedder_of(shutil.copytree(resnet, tmp_path / "renamed")).inputs(images)
    assert sum(decoded) == 25
    embedder_of(tower).inputs(images)
    assert sum(decoded) == 2 * 25


def test_embedding_goes_on_where_it_stopped(photos, resnet, decoded, monkeypatch):
    images, frozen, put, calls = ew.read(photos).x, embedder_of(resnet), Cache.put, count()
    monkeypatch.setattr(embedder, "MOST_IMAGES", 5)
    monkeypatch.setattr(Cache, "put", lambda *arguments: 1 / 0 if next(calls) == 3 else put(*arguments))
    with pytest.raises(ZeroDivisionError):
        frozen.prepare(images)
    decoded.clear()
    frozen.prepare(images)
    assert sum(decoded) == 24 - 3 * 5


@pytest.mark.parametrize("finetune", ["none", "last"])
def test_several_devices_share_the_embedding_and_give_the_same(
    finetune, photos, resnet, tmp_path, monkeypatch
):
    """Numbered CPU devices stand in for GPUs."""
    images, own, lent, used, found = ew.read(photos).x, embedder_of(resnet, finetune), embedder.lent, [], []
    monkeypatch.setattr(embedder, "MOST_IMAGES", 5)
    monkeypatch.setattr(
        embedder, "lent", lambda network, device: used.append(device) or lent(network, device)
    )
    for names in (["cpu"], ["cpu:0", "cpu:1"]):
        monkeypatch.setenv("ELSEWHERE_CACHE", str(tmp_path / f"cache-{len(names)}"))
        own.prepare(images, names)
        found.append(own.inputs(images)[:])
    assert sorted(used) == ["cpu", "cpu:0", "cpu:1"]
    assert np.array_equal(*found)


def test_the_cache_knows_the_precision_and_prefers_the_exact_one(embed):
    halved, exact = embed("bfloat16"), embed("float32")
    assert 0 < np.linalg.norm(halved - exact) < devices.MOST_ERROR * np.linalg.norm(exact)
    assert np.array_equal(exact, embed("float32", "another"))
    assert np.array_equal(exact, embed("bfloat16"))


def test_a_network_that_loses_too_much_stays_exact(embed, monkeypatch):
    monkeypatch.setattr(devices, "MOST_ERROR", 1e-6)
    assert np.array_equal(embed("bfloat16"), embed("float32", "another"))


def test_a_model_predicts_alike_whatever_the_machine_prefers(photos, tower, monkeypatch):
    monkeypatch.setenv("ELSEWHERE_PRECISION", "bfloat16")
    model = ew.fit(photos, "linear", encoder=tower, **FAST)
    here = model.predict_frame(photos)
    monkeypatch.setenv("ELSEWHERE_PRECISION", "float32")
    assert here.equals(model.predict_frame(photos))
    assert all(label in file for label, file in zip(here["prediction"], here["file"], strict=True))


@pytest.mark.parametrize(("has_instructions", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_unasked_the_cpu_decides(has_instructions, expected, monkeypatch):
    monkeypatch.delenv("ELSEWHERE_PRECISION", raising=False)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_instructions)
    network = torch.nn.Linear(2500, 2500)
    found, _ = devices.fastest(network, "cpu", lambda _: False, lambda net: net.bias.float().detach().numpy())
    assert found == expected


def test_an_unknown_precision_is_refused(embed):
    with pytest.raises(ew.InputError, match="ELSEWHERE_PRECISION"):
        embed("int4")


def test_a_backbone_whose_two_passes_differ_is_refused(photos, tmp_path):
    with pytest.raises(ew.InputError, match="mae gives different features"):
        ew.fit(photos, "linear", encoder=save_transformers(tmp_path / "mae", "mae"), **FAST)


def test_a_size_that_the_backbone_cannot_take_is_refused(photos, tower):
    with pytest.raises(ew.InputError, match="48×48"):
        ew.fit(photos, "linear", encoder=tower, image_size=48, **FAST)


def test_a_framing_of_format_1_keeps_its_rule_and_its_fingerprint():
    stored = {"height": 32, "width": 32, "shorter": 36, "resample": 2, "to_even": False, "square": False}
    restored = Embedder.restore({"framing": stored, "backbone": None, "finetune": "none"}, None)
    assert (restored.framing, restored.scale) == (Framing(32, 32, 36), None)
    assert restored.fingerprint == digest(hashlib.sha256().hexdigest(), None, stored)
    assert restored.fingerprint != Embedder(replace(restored.framing, squashed_width=48)).fingerprint


@pytest.mark.parametrize(
    ("framing", "step"),
    [
        (Framing(32, 24), "24 wide and 32 high"),
        (Framing(32, 32, 36), "the shorter side to 36"),
        (Framing(32, 32, 36, square=True), "both sides to 36"),
        (Framing(32, 32, 36, square=True, squashed_width=48), "the width to 48 and the height to 36"),
    ],
)
def test_the_instructions_for_an_exported_model_tell_its_framing(framing, step):
    assert step in Embedder(framing).instructions()


@pytest.mark.parametrize("finetune", [None, "none", "last", "all"])
def test_the_frozen_part_gives_the_learners_input(finetune, tower):
    own = embedder_of(tower, finetune) if finetune else Embedder(Framing(32, 32))
    pixels, rounding = own.framing.read(SOURCES), 1e-3 if finetune == "last" else 0
    expected = pytest.approx(as_floats(own.uncached(SOURCES)[:]), rel=rounding, abs=1e-4)
    with torch.no_grad():
        assert own.frozen_part(torch.tensor(pixels)).numpy() == expected
        assert own.frozen_part(torch.tensor(as_floats(pixels))).numpy() == expected


def test_the_layers_before_the_final_block_are_exported_without_it(tmp_path):
    own, path = embedder_of(save_transformers(tmp_path, "dinov2"), "last"), tmp_path / "part.onnx"
    pixels = own.framing.read(SOURCES)
    program = torch.onnx.export(
        own.frozen_part,
        (torch.tensor(pixels[:2]),),
        path,
        dynamic_shapes=({0: "rows"},),
        dynamo=True,
        verbose=False,
    )
    session = onnxruntime.InferenceSession(path)
    (found,) = session.run(None, {session.get_inputs()[0].name: pixels})
    assert found == pytest.approx(as_floats(own.uncached(SOURCES)[:]), rel=1e-3, abs=1e-4)
    exported, block = program.model.graph.initializers, own.final_block.paths["block"]
    assert any("model." in name for name in exported)
    assert not any(block in name for name in exported)
