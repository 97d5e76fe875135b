"""A count, added by `additions/count.py` alone, goes through the whole product."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace
from itertools import compress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from problems import ONCE
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance

import elsewhere as ew
from elsewhere.features.examples import Examples
from elsewhere.learners import TwinsSolved
from elsewhere.targets import Target
from elsewhere.targets.metrics import METRICS

ADDITION = Path(__file__).parents[1] / "additions" / "count.py"
LEARNERS = ["linear", "trees", "forest", "kernel", "twins-solved", "erm", "iib", "twins-erm"]
READING = {"target": "visits", "domain": "site", "task": "count"}


def visits(sites="abc", rows=120, seed=0):
    rng = np.random.default_rng(seed)
    dose, age = rng.normal(size=(2, rows * len(sites))).round(3)
    counts = rng.poisson(np.exp(2 + 0.7 * dose - 0.3 * age))
    return pd.DataFrame({"site": np.repeat(list(sites), rows), "dose": dose, "age": age, "visits": counts})


TABLE, NEW = visits(), visits("e", seed=1)


@pytest.fixture(scope="module", autouse=True)
def count():
    with patch.dict(Target.kinds), patch.dict(METRICS):
        yield runpy.run_path(ADDITION)["Count"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("count") / "run"


@pytest.fixture(scope="module")
def study(folder):
    methods = {name: name for name in ["constant", *LEARNERS, "blend"]}
    methods |= {"forest": ew.Forest(size=8, columns=1), "trees": ew.Trees(rounds=40, shrinkage=0.2)}
    methods["twins-solved"] = TwinsSolved(alignment=1)  # the sites differ by chance alone
    options = ONCE | {"steps": 60, "selection": "training-domain", "test_domains": "a"}
    return ew.compare(TABLE, methods, out=folder, save="blend", **READING, **options)


def test_every_method_learns_it(study):
    scores = study.scores["mean"]
    assert (study.summary["data"]["task"], study.summary["metric"]) == ("count", "deviance")
    assert scores[[*LEARNERS, "blend"]].max() < scores["constant"] / 2
    assert scores[["linear", "twins-solved"]].max() < 1.4  # Poisson's own noise gives about 1
    assert study.model.about["weights"].keys() == set(LEARNERS)


@pytest.mark.parametrize("form", ["text", "json", "latex", "html"])
def test_the_report_names_its_metric(form, study, folder, cli):
    told = cli("report --format", form, folder)
    assert told.status == 0
    page = (folder / "report.html").read_text("utf-8") if form == "html" else told.out
    assert "deviance" in page.lower()
    assert "log-loss" not in page
    if form == "json":
        assert json.loads(page)["data"]["classes"] == []


def test_a_new_process_predicts_the_same_means(study, folder, tmp_path):
    NEW.to_csv(rows := tmp_path / "rows.csv", index=False)
    script = "import runpy, sys, elsewhere as ew; runpy.run_path(sys.argv[1]); "
    script += "print(*ew.load(sys.argv[2]).predict(sys.argv[3]))"
    said = subprocess.check_output([sys.executable, "-c", script, ADDITION, folder, rows], text=True)
    expected = study.model.predict_frame(NEW)
    assert list(expected) == ["prediction"]
    assert np.array(said.split(), float) == pytest.approx(expected["prediction"])
    assert expected["prediction"].mean() == pytest.approx(NEW["visits"].mean(), rel=0.15)


def test_without_its_file_the_model_asks_for_it(study, folder):
    with patch.dict(Target.kinds):
        del Target.kinds["count"]
        with pytest.raises(ew.InputError, match=r"kind 'count'.*import"):
            ew.load(folder)


def test_evaluate_gives_the_deviance(study):
    expected = mean_poisson_deviance(NEW["visits"], study.model.predict(NEW))
    assert study.model.evaluate(NEW)["deviance"].tolist() == pytest.approx([expected])


def test_monitor_tells_a_shifted_site_from_a_usual_one(study):
    assert study.model.monitor(NEW) == []
    assert "prediction-shift" in {
        each.kind for each in study.model.monitor(NEW.assign(dose=NEW["dose"] + 1.5))
    }


def test_onnx_gives_the_same_means(study, tmp_path):
    """Networks are slow to export, so the blend keeps only its first."""
    pipeline = study.model.pipeline
    kinds = [member.predictor.kind for member in pipeline.members]
    is_kept = ["network" not in kind or kinds.index(kind) == place for place, kind in enumerate(kinds)]
    members, stages = tuple(compress(pipeline.members, is_kept)), (pipeline.stages[0].of_members(is_kept),)
    model = replace(study.model, pipeline=replace(pipeline, members=members, stages=stages))
    model.export(tmp_path / "model.onnx")
    inputs = {name: NEW[name].to_numpy() for name in ("dose", "age")}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    assert found == pytest.approx(model.predict(NEW), rel=1e-3)


def test_what_serves_only_classes_or_regressions_declines(study):
    with pytest.raises(ew.InputError, match="probabilities"):
        study.model.predict_proba(NEW)
    with pytest.raises(ew.InputError, match="regression"):
        study.model.predict_frame(NEW, interval=0.9)
    with pytest.raises(ew.InputError, match="count"):
        study.model.adapt(NEW)


def test_negative_values_are_refused(study):
    with pytest.raises(ew.InputError, match="'visits' has negative"):
        ew.read(TABLE.assign(visits=TABLE["visits"] - 3), **READING)
    with pytest.raises(ew.InputError, match="'visits' has negative"):
        study.model.evaluate(NEW.assign(visits=-1))


@pytest.mark.parametrize("factor", [1, 1000])
def test_the_linear_model_is_scikit_learns_poisson_regression(factor, count):
    x, y = TABLE[["dose", "age"]].to_numpy(np.float32), factor * TABLE["visits"].to_numpy(float)
    target, learner = count().fit(y), ew.Linear(l2=200 * factor, warp="none")
    (fitted,) = learner.fit_all([learner], Examples(x, target.encode(y), np.arange(len(y)) % 3, target), 0)
    theirs = PoissonRegressor(alpha=learner.l2 / len(y), tol=1e-8, max_iter=999).fit(x.astype(float), y)
    assert target.predictions(target.decode(fitted.outputs(x))) == pytest.approx(theirs.predict(x), rel=1e-3)


def test_an_estimator_of_counts_gives_its_own_means(tmp_path):
    ew.fit(TABLE, PoissonRegressor(alpha=0), out=tmp_path, **READING, **ONCE)
    theirs = PoissonRegressor(alpha=0).fit(TABLE[["dose", "age"]], TABLE["visits"])
    assert ew.load(tmp_path).predict(NEW) == pytest.approx(theirs.predict(NEW[["dose", "age"]]), rel=0.01)


def test_boosting_needs_no_objective_of_lightgbms_own(count):
    x, y = TABLE[["dose", "age"]].to_numpy(np.float32), TABLE["visits"].to_numpy(float)
    target, learner = count().fit(y), ew.Trees(site_intercepts=False, columns=1, shrinkage=0.1)
    (fitted,) = learner.fit_all([learner], Examples(x, target.encode(y), np.arange(len(y)) % 3, target), 0)
    assert mean_poisson_deviance(y, target.predictions(target.decode(fitted.outputs(x)))) < 1.4
