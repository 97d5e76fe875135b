"""Whole studies on a real GPU. They skip where there is none."""

import numpy as np
import pytest
import torch
from photos import photo_folder, save_timm, save_transformers
from problems import QUICK, contents, read_clinic
from torch import nn

import elsewhere as ew
from elsewhere.features.examples import FOR_IMAGES
from elsewhere.neural.methods import METHODS
from elsewhere.study.execution import dispatch

ONE_FOLD = QUICK | {"trials": 1, "steps": 6, "test_domains": "a"}
CNNS = list(FOR_IMAGES)


@pytest.fixture(params=["cuda", "mps"])
def gpu(request):
    if not getattr(torch, request.param).is_available():
        pytest.skip(f"needs a {request.param} device")
    return request.param


@pytest.fixture
def pictures():
    """Noise, in which the class's channel is brighter."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=300)
    x = rng.integers(128, size=(300, 3, 16, 16)) + 100 * np.eye(3)[y][:, :, None, None]
    return ew.read(x=x.astype(np.uint8), y=y, domain=np.repeat(list("abc"), 100))


@pytest.mark.parametrize("target", ["ill", "cost"])
@pytest.mark.parametrize("encoder", ["linear", "mlp"])
def test_a_table_scores_as_on_the_cpu(gpu, table, target, encoder):
    data, options = read_clinic(table, target), QUICK | {"encoder": encoder, "settings": {"optimizer": "sgd"}}
    there, here = (ew.compare(data, device=device, **options) for device in (gpu, "cpu"))
    assert there.scores.to_numpy() == pytest.approx(here.scores.to_numpy(), rel=0.01, abs=0.02)


def test_every_method_learns_from_pixels(gpu, pictures):
    study = ew.compare(pictures, [method.name for method in METHODS], device=gpu, **ONE_FOLD | {"steps": 40})
    assert study.scores["mean"].min() > 0.9


@pytest.mark.parametrize("encoder", CNNS)
def test_neither_pauses_nor_jobs_change_a_run(gpu, pictures, encoder, tmp_path, monkeypatch):
    options = ONE_FOLD | {"methods": "erm,iib,twins-erm", "encoder": encoder, "device": gpu}
    ew.compare(pictures, **options, out=tmp_path / "whole")
    monkeypatch.setattr(dispatch, "UNIT_SECONDS", 0)
    ew.compare(pictures, **options | {"jobs": 1 + (encoder == CNNS[0])}, out=tmp_path / "paused")
    assert contents(tmp_path / "paused") == contents(tmp_path / "whole")


def test_dropout_is_seeded_and_leaves_the_global_generator_alone(gpu, table):
    encoder, before = nn.Sequential(nn.LazyLinear(8), nn.Dropout()), getattr(torch, gpu).get_rng_state()
    first, second = (
        ew.fit(read_clinic(table), "erm", encoder=encoder, device=gpu, **QUICK) for _ in range(2)
    )
    assert np.array_equal(first.predict_proba(table), second.predict_proba(table))
    assert torch.equal(getattr(torch, gpu).get_rng_state(), before)


@pytest.mark.parametrize("finetune", ["none", "last", "all"])
@pytest.mark.parametrize("kind", ["test_resnet", "dinov2"])
def test_a_backbone_trained_there_is_saved_for_the_cpu(gpu, kind, finetune, tmp_path):
    root, save = photo_folder(tmp_path / "photos"), save_timm if "test" in kind else save_transformers
    options = ONE_FOLD | {"encoder": save(tmp_path / "backbone", kind), "finetune": finetune, "device": gpu}
    study = ew.compare(root, "erm,iib,twins-erm", **options | {"steps": 40}, out=tmp_path / "run")
    assert study.scores.loc["erm", "mean"] > 0.9
    assert np.array_equal(
        ew.load(tmp_path / "run/model").predict_proba(root), study.model.predict_proba(root)
    )
    there = ew.load(tmp_path / "run/model", device=gpu).predict_proba(root)
    assert there == pytest.approx(study.model.predict_proba(root), abs=1e-2)
