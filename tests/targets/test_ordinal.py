"""Ordered classes are scored by their order, and keep it in every output."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from problems import ONCE
from sklearn.metrics import brier_score_loss

import elsewhere as ew
from elsewhere.targets.ordinal import Ordinal

LEVELS = ["none", "mild", "severe", "fatal"]  # which no sorting gives


def graded(sites="abc", rows=100, seed=0):
    rng = np.random.default_rng(seed)
    dose = rng.normal(size=rows * len(sites)).round(3)
    grade = np.array(LEVELS)[np.digitize(2 * dose + rng.logistic(size=len(dose)), [-1.5, 0, 2])]
    return pd.DataFrame({"site": np.repeat(list(sites), rows), "dose": dose, "grade": grade})


TABLE, NEW = graded(), graded("e", seed=1)
Y = NEW["grade"].map(LEVELS.index).to_numpy()


def mean_brier(probabilities, weight=None):
    """The mean over the cuts between levels of the Brier score for being at or below the cut."""
    below = probabilities.cumsum(1).clip(0, 1)
    return np.mean([brier_score_loss(cut >= Y, below[:, cut], sample_weight=weight) for cut in range(3)])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    options = ONCE | {"out": tmp_path_factory.mktemp("grades"), "save": "linear"}
    return ew.compare(TABLE, "constant,linear", target="grade", domain="site", levels=LEVELS, **options)


def test_the_score_is_the_mean_brier_score_of_the_cuts():
    rng, target = np.random.default_rng(0), Ordinal(tuple(LEVELS))
    probabilities, weight = rng.dirichlet(np.ones(4), 100), rng.random(100)
    assert target.metric()(Y, probabilities, target, weight) == pytest.approx(
        mean_brier(probabilities, weight)
    )


def test_a_study_and_evaluate_report_it(study):
    assert (study.summary["metric"], study.summary["data"]["classes"]) == ("rps", LEVELS)
    assert study.scores.loc["linear", "mean"] < 0.75 * study.scores.loc["constant", "mean"]
    assert study.model.evaluate(NEW)["rps"].item() == pytest.approx(
        mean_brier(study.model.predict_proba(NEW))
    )


def test_every_output_keeps_the_order(study, tmp_path):
    study.model.save(tmp_path / "model")
    model, rows = ew.load(tmp_path / "model"), pd.DataFrame({"dose": [-2.5, 2.5]})
    frame = model.predict_frame(rows)
    assert list(frame) == ["prediction", *(f"probability_{level}" for level in LEVELS)]
    assert (frame["prediction"] > "mild").tolist() == [False, True]
    assert study.predictions["prediction"].cat.categories.tolist() == LEVELS
    assert isinstance(model.predict(rows), np.ndarray)
    assert model.export(tmp_path / "model.onnx")["classes"] == LEVELS
    labels, chances = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"dose": np.r_[-2.5, 2.5]}
    )
    assert labels.tolist() == model.predict(rows).tolist() == ["none", "fatal"]
    assert chances == pytest.approx(model.predict_proba(rows), abs=1e-4)


def test_a_level_that_training_lacks_can_be_scored_at_a_new_site(tmp_path):
    table = TABLE.query("grade != 'mild'")
    model = ew.compare(
        table, "linear", target="grade", domain="site", levels=LEVELS, out=tmp_path, **ONCE
    ).model
    assert model.predict_frame(NEW)["probability_mild"].max() < 0.01
    assert model.evaluate(NEW)["rps"].item() == pytest.approx(mean_brier(model.predict_proba(NEW)))
