"""Embedding in bfloat16. Any CPU can be made to, however slowly."""

import numpy as np
import pytest
import torch
from photos import photo_folder, save_transformers
from problems import ONCE

import elsewhere as ew
from elsewhere.core import devices
from elsewhere.features.encoding import Encoding


@pytest.fixture
def embed(tmp_path, monkeypatch):
    data, tower = ew.read(photo_folder(tmp_path / "photos")), save_transformers(tmp_path / "tower", "siglip")

    def features(asked, cache="cache"):
        monkeypatch.setenv("ELSEWHERE_PRECISION", asked)
        monkeypatch.setenv("ELSEWHERE_CACHE", str(tmp_path / cache))
        (featurizer,) = Encoding.of(data, tower, None, None).featurizers
        return featurizer.embed_cached(data.x, "cpu", False)

    return features


def test_the_cache_knows_the_precision_and_prefers_the_exact_one(embed):
    halved, exact = embed("bfloat16"), embed("float32")
    assert 0 < np.linalg.norm(halved - exact) < devices.MOST_ERROR * np.linalg.norm(exact)
    assert np.array_equal(exact, embed("float32", "another"))
    assert np.array_equal(exact, embed("bfloat16"))


def test_a_network_that_loses_too_much_stays_exact(embed, monkeypatch):
    monkeypatch.setattr(devices, "MOST_ERROR", 1e-6)
    assert np.array_equal(embed("bfloat16"), embed("float32", "another"))


def test_a_model_predicts_alike_whatever_the_machine_prefers(embed, tmp_path, monkeypatch):
    embed("bfloat16")
    ew.fit(tmp_path / "photos", "linear", encoder=tmp_path / "tower", out=tmp_path / "model", **ONCE)
    new = photo_folder(tmp_path / "new", "n", 3)
    here = ew.load(tmp_path / "model").predict_frame(new)
    monkeypatch.setenv("ELSEWHERE_PRECISION", "float32")
    assert here.equals(ew.load(tmp_path / "model").predict_frame(new))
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
