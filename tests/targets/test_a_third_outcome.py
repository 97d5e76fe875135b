"""A share, added by `additions/share.py` alone, goes through the whole product."""

import runpy
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import statsmodels.api as sm
from problems import ONCE
from scipy.special import expit

import elsewhere as ew
from elsewhere.targets import Target
from elsewhere.targets.metrics import METRICS

ADDITION = Path(__file__).parents[1] / "additions" / "share.py"
READING = {"target": "cover", "domain": "site", "task": "share"}


def plots(sites="abc", rows=120, seed=0):
    rng = np.random.default_rng(seed)
    rain, slope = rng.normal(size=(2, rows * len(sites))).round(3)
    cover = rng.binomial(30, expit(rain - 0.5 * slope)) / 30
    return pd.DataFrame({"site": np.repeat(list(sites), rows), "rain": rain, "slope": slope, "cover": cover})


TABLE, NEW = plots(), plots("e", seed=1)


@pytest.fixture(scope="module", autouse=True)
def _share():
    with patch.dict(Target.kinds), patch.dict(METRICS):
        runpy.run_path(ADDITION)
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("share") / "run"


@pytest.fixture(scope="module")
def study(folder):
    methods = {name: name for name in ["constant", "linear", "kernel", "erm", "blend"]}
    methods |= {"forest": ew.Forest(size=8, columns=1), "trees": ew.Trees(rounds=40, shrinkage=0.2)}
    options = ONCE | {"steps": 60, "selection": "training-domain", "test_domains": "a"}
    return ew.compare(TABLE, methods, out=folder, save="forest", **READING, **options)


def test_every_method_learns_it(study):
    scores = study.scores["mean"]
    assert (study.summary["data"]["task"], study.summary["metric"]) == ("share", "divergence")
    assert scores.drop("constant").max() < scores["constant"] / 2


@pytest.mark.parametrize("form", ["text", "json", "latex", "html"])
def test_the_report_names_its_metric_without_its_file(form, study, folder, cli):
    with patch.dict(Target.kinds), patch.dict(METRICS):
        del Target.kinds["share"], METRICS["divergence"]
        told = cli("report --format", form, folder)
        with pytest.raises(ew.InputError, match=r"kind 'share'.*import"):
            ew.load(folder)
    assert told.status == 0
    assert "divergence" in told.out
    assert "log-loss" not in told.out


def test_the_saved_model_predicts_evaluates_and_exports(study, folder, tmp_path):
    model = ew.load(folder)
    shares = model.predict(NEW)
    assert shares == pytest.approx(study.model.predict(NEW))
    assert model.evaluate(NEW, metric="mae")["mae"].item() == pytest.approx(
        (shares - NEW["cover"]).abs().mean()
    )
    model.export(tmp_path / "model.onnx")
    inputs = {name: NEW[name].to_numpy() for name in ("rain", "slope")}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    assert found == pytest.approx(shares, rel=1e-3)


def test_what_it_does_not_provide_for_is_declined(study):
    with pytest.raises(ew.InputError, match="probabilities"):
        study.model.predict_proba(NEW)
    with pytest.raises(ew.InputError, match="share"):
        study.model.predict_frame(NEW, interval=0.9)


def test_its_own_check_refuses_values(study):
    with pytest.raises(ew.InputError, match="'cover' has values outside"):
        ew.read(TABLE.assign(cover=TABLE["cover"] * 100), **READING)
    with pytest.raises(ew.InputError, match="'cover' has values outside"):
        study.model.evaluate(NEW.assign(cover=-1))


def test_the_linear_model_is_a_fractional_logit():
    model = ew.fit(TABLE, ew.Linear(l2=1e-6, warp="none", site_intercepts=False), **READING, **ONCE)
    x = sm.add_constant(TABLE[["rain", "slope"]])
    theirs = sm.GLM(TABLE["cover"], x, sm.families.Binomial()).fit().predict(x)
    assert model.predict(TABLE) == pytest.approx(theirs, abs=2e-3)
