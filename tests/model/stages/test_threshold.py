"""A model of two classes decides by a number, or by a threshold that is chosen for a goal."""

import io

import numpy as np
import pandas as pd
import pytest
from local_sites import changes_of, inner_of, model_of, new_site
from problems import ONCE, read_clinic, shifted_sites

import elsewhere as ew
from elsewhere.model.stages import Site, Threshold
from elsewhere.model.stages.stage import Lesson
from elsewhere.targets import Classification, Regression

TABLE = shifted_sites(3, 100, spread=0.5)
NO_OR_YES = Classification(("no", "yes"))


def fitted(rule, chances, y, domain, **more):
    logits = np.log(np.c_[1 - chances, chances])
    return Threshold.parse(rule, NO_OR_YES).fit(inner_of(logits, y, domain, **more))


def test_each_domain_counts_equally_in_a_goal():
    chances, domain = (
        np.r_[np.linspace(0.5, 0.99, 1000), np.linspace(0.01, 0.46, 10)],
        np.arange(1010) // 1000,
    )
    found = fitted("sensitivity=0.75", chances, np.ones(1010, int), domain)
    assert (found.value, found.reached) == pytest.approx((0.235, 0.75))


@pytest.mark.parametrize("measure", ["sensitivity", "specificity", "precision"])
def test_a_row_of_weight_three_counts_as_three_rows(measure):
    rng, rule = np.random.default_rng(0), f"{measure}=0.8"
    chances = rng.uniform(0.01, 0.99, 400)
    rows, weight = (
        (chances, (rng.random(400) < chances) * 1, np.arange(400) % 2),
        np.where(chances < 0.7, 3, 1),
    )
    weighted, repeated = (
        fitted(rule, *rows, weight=weight / 7),
        fitted(rule, *(each.repeat(weight) for each in rows)),
    )
    assert weighted.value == repeated.value != fitted(rule, *rows).value
    assert (weighted.reached, *weighted.scatter) == pytest.approx((repeated.reached, *repeated.scatter))


def test_rows_that_lack_a_class_choose_no_threshold():
    found = fitted("sensitivity=0.9", np.linspace(0.1, 0.9, 20), np.zeros(20, int), np.zeros(20, int))
    assert found.value == 0.5
    assert "lack a class" in found.shortfall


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
    noise = shifted_sites(3).assign(ill=np.random.default_rng(0).choice(["no", "yes"], 600, p=[0.8, 0.2]))
    with pytest.warns(
        UserWarning, match=r"No threshold reaches precision=0.95. The best .* is precision=0\.[1-6]"
    ):
        study = ew.compare(read_clinic(noise), "linear", threshold="precision=0.95", **ONCE)
    assert "No threshold reaches" in repr(study)


@pytest.mark.parametrize(
    "rule", [1.5, -0.1, "nan", True, "sensitivity=90", "sensitivity", "recall=0.9", "", "=0.3"]
)
def test_what_is_no_threshold_is_refused(rule):
    with pytest.raises(ew.InputError, match="probability"):
        Threshold.parse(rule, NO_OR_YES)


@pytest.mark.parametrize(
    ("target", "why"),
    [
        (Regression(), "a number"),
        (Classification(("a", "b", "c")), "3 classes"),
        (Classification(("a", "b"), positive_is_a_guess=True), "positive='a' or positive='b'"),
    ],
)
def test_a_threshold_needs_two_classes_and_to_know_the_event(target, why):
    with pytest.raises(ew.InputError, match=why):
        Threshold.parse(0.3, target)


def test_the_refusal_comes_before_training(units):
    with pytest.raises(ew.InputError, match="threshold"):
        ew.compare(read_clinic(TABLE), "linear", threshold="recall=0.9", **ONCE)
    assert not units


@pytest.mark.parametrize("shift", [-2, 2])
@pytest.mark.parametrize(
    ("measure", "level", "positive"),
    [("sensitivity", 0.9, "yes"), ("sensitivity", 0.9, "no"), ("precision", 0.75, "no")],
)
def test_a_threshold_for_a_goal_follows_an_adaptation(measure, level, positive, shift):
    def reached(site):
        said, is_event = model.adapt(site[:300]).predict(site) == positive, site["ill"] == positive
        return (said & is_event).sum() / (is_event if measure == "sensitivity" else said).sum()

    model, sites = (
        model_of("ill", 1.0, f"{measure}={level}", positive),
        [new_site(shift, n) for n in range(8)],
    )
    by_flagging_all = (sites[0]["ill"] == positive).mean() if measure == "precision" else 0
    assert np.mean(list(map(reached, sites))) == pytest.approx(max(level, by_flagging_all), abs=0.05)


def test_a_goal_that_the_site_puts_beyond_reach_is_told():
    adapted = model_of("ill", 1.0, "precision=0.75", "no").adapt(new_site(6)[:1000])
    assert any(line.startswith("No threshold reaches") for line in changes_of(adapted))


def test_a_threshold_that_is_a_number_stays():
    model = ew.fit(read_clinic(TABLE), "linear", threshold=0.3, **ONCE)
    assert model.adapt(new_site(2)[:50]).pipeline.threshold == 0.3


@pytest.mark.parametrize(("measure", "side"), [("sensitivity", -1), ("specificity", 1)])
def test_rounding_decides_nothing_where_the_labels_have_flattened_the_model(measure, side):
    chances, y = np.linspace(0.1, 0.9, 30), np.arange(30) % 2
    threshold = fitted(f"{measure}=0.9", chances, y, np.arange(30) % 3)
    flat = Lesson(y, chances[:, None], np.zeros((30, 1)), np.zeros(1), 1.0, (0, 1))
    (moved,) = threshold.adapt(Site(np.zeros((30, 2)), NO_OR_YES, lesson=flat)).stages
    assert 1e-9 < side * (moved.value - 0.5) < 1e-3
