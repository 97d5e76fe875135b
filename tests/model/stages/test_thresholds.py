"""A model of two classes decides by a number, or by a threshold that is chosen for a goal."""

import io

import numpy as np
import pandas as pd
import pytest
from problems import ONCE, read_clinic, shifted_sites
from sklearn import metrics

import elsewhere as ew
from elsewhere.model.stages.threshold import Goal, choose

TABLE = shifted_sites(spread=0.5)
SCORERS = {
    "sensitivity": lambda y, said: metrics.recall_score(y, said),
    "specificity": lambda y, said: metrics.recall_score(~y, ~said),
    "precision": lambda y, said: metrics.precision_score(y, said),
    "negative_predictive_value": lambda y, said: metrics.precision_score(~y, ~said),
    "flagged": lambda y, said: said.mean(),
}


@pytest.mark.parametrize("positive", ["yes", "no"])
@pytest.mark.parametrize("measure", ["sensitivity", "specificity", "precision"])
def test_the_report_shows_what_each_folds_threshold_gave(measure, positive):
    study = ew.compare(read_clinic(TABLE, positive=positive), "linear", threshold=f"{measure}=0.9", **ONCE)
    found = study.summary["new_site"]["threshold"]
    for site, rows in study.predictions.query("method == 'recommended'").groupby("domain"):
        y, said = rows["target"] == positive, rows["prediction"] == positive
        assert said.equals(rows[f"probability_{positive}"] >= found[site]["threshold"])
        assert {name: found[site][name] for name in SCORERS} == pytest.approx(
            {name: score(y, said) for name, score in SCORERS.items()}
        )
        accuracy = study.summary["other_metrics"]["accuracy"]["recommended"]["domains"][site]
        assert accuracy == pytest.approx((y == said).mean())
    assert len({row["threshold"] for row in found.values()}) == 5
    reached = [row[measure] for row in found.values()]
    assert np.mean(reached) == pytest.approx(0.9, abs=0.03)
    assert f"met the goal at {sum(each >= 0.9 for each in reached)} of 6" in " ".join(repr(study).split())


def test_each_domain_counts_equally_in_a_goal():
    chances = np.r_[np.linspace(0.5, 1, 1000), np.linspace(0, 0.45, 10)]
    value, reached = choose(
        Goal("sensitivity", 0.75), chances, np.ones(1010), [np.arange(1000), np.arange(1000, 1010)]
    )
    assert (value, reached) == pytest.approx((0.225, 0.75))


def test_the_threshold_is_saved_and_can_be_overruled(cli):
    TABLE.to_csv("t.csv", index=False)
    fitted = cli(
        "fit t.csv --target ill --domain site --drop cost --method linear --trials 1 --jobs 1 --threshold 0.3"
    )
    assert "predicts yes from a probability of 0.3" in fitted.out
    for option, value in {"": 0.3, "--threshold 0.8": 0.8, "--threshold 0": 0}.items():
        found = pd.read_csv(io.StringIO(cli(f"predict model t.csv {option}").out))
        assert (found["prediction"] == "yes").equals(found["probability_yes"] >= value)
    model = ew.load("model")
    right = pd.Series(model.predict(TABLE) == TABLE["ill"]).groupby(TABLE["site"]).mean()
    assert model.evaluate(TABLE, metric="accuracy")["accuracy"].tolist() == pytest.approx(right.tolist())
    refused = cli("predict model t.csv --threshold sensitivity=0.9")
    assert refused.status == 2
    assert "must be a number" in refused.err


def test_another_threshold_needs_no_new_search(tmp_path, units):
    ew.compare(read_clinic(TABLE), "linear", out=tmp_path, threshold=0.3, **ONCE)
    units.clear()
    for threshold, expected in {0.6: 0.6, None: None}.items():
        ew.compare(read_clinic(TABLE), "linear", out=tmp_path, threshold=threshold, **ONCE)
        assert ew.load(tmp_path).pipeline.threshold == expected
    assert not units


def test_a_goal_beyond_reach_is_told_with_the_best_that_can_be_had():
    noise = TABLE.assign(ill=np.random.default_rng(0).choice(["no", "yes"], len(TABLE), p=[0.8, 0.2]))
    with pytest.warns(
        UserWarning, match=r"No threshold reaches precision=0.95. The best .* is precision=0\.[1-6]"
    ):
        study = ew.compare(read_clinic(noise), "linear", threshold="precision=0.95", **ONCE)
    assert "No threshold reaches" in repr(study)


@pytest.mark.parametrize(
    "rule", [1.5, -0.1, "nan", True, "sensitivity=90", "sensitivity", "recall=0.9", "", "=0.3"]
)
def test_what_is_no_threshold_is_refused_before_training(rule, units):
    with pytest.raises(ew.InputError, match="A threshold is a probability such as"):
        ew.compare(read_clinic(TABLE), "linear", threshold=rule, **ONCE)
    assert not units


@pytest.mark.parametrize(("target", "why"), [("cost", "is a number"), ("ward", "has 3 classes")])
def test_a_threshold_needs_two_classes(target, why):
    with pytest.raises(ew.InputError, match=why):
        ew.fit(TABLE, "linear", target=target, domain="site", threshold=0.3, **ONCE)
