"""The report's evidence beyond the scores."""

import numpy as np
import pandas as pd
import pytest
from problems import QUICK, clinic_table, read_clinic
from scipy import stats
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression

import elsewhere as ew
from elsewhere.study.results import reliability

approx = pytest.approx


def test_calibration_finds_a_known_slope_and_offset():
    rng = np.random.default_rng(0)
    said = expit(rng.normal(-2, 1.5, 40_000))
    seen = (rng.random(len(said)) < expit(0.5 * logit(said))).astype(float)
    found = reliability.of_rows(said, seen, True)
    reference = LogisticRegression(C=1e9, tol=1e-9).fit(logit(said)[:, None], seen)
    assert found["slope"][1] < 0.5 < found["slope"][2] < 0.53
    assert found["slope"][0] == approx(reference.coef_[0, 0], abs=1e-4)
    assert expit(logit(said) + found["intercept"][0]).mean() == approx(seen.mean())
    assert found["ratio"][0] == approx(seen.sum() / said.sum())
    (_, share, rows), bar = found["profile"][0], found["bars"][0]
    assert rows == 4000
    assert bar == approx(stats.binomtest(round(share * rows), rows).proportion_ci(method="wilson"))


def test_a_regressions_slope_is_that_of_least_squares():
    rng = np.random.default_rng(0)
    said = rng.normal(50, 5, 500)
    line = stats.linregress(said, seen := 2 * said + rng.normal(0, 5, 500))
    assert reliability.of_rows(said, seen, False)["slope"] == approx(
        line.slope + np.array([0, -1.96, 1.96]) * line.stderr, abs=1e-4
    )


@pytest.mark.parametrize(
    ("said", "seen"),
    [
        ([0.3] * 6, [0, 1] * 3),
        ([0.1, 0.2, 0.3, 0.7, 0.8, 0.9], [0, 0, 0, 1, 1, 1]),
        ([0.1, 0.2] * 3, [0] * 6),
    ],
    ids=["constant", "separated", "no events"],
)
def test_a_slope_that_does_not_exist_is_not_given(said, seen):
    assert reliability.of_rows(np.array(said), np.array(seen, float), True)["slope"] is None


def test_net_benefit_by_hand():
    curve = reliability.decision_curve(np.array([0.1, 0.6, 0.7, 0.95]), np.array([0.0, 0, 1, 1]))
    place = np.searchsorted(curve["thresholds"], 0.3)
    odds = curve["thresholds"][place] / (1 - curve["thresholds"][place])
    assert (curve["model"][place], curve["all"][place]) == approx((0.5 - odds / 4, 0.5 - odds / 2))


@pytest.mark.filterwarnings("ignore:load is far")
@pytest.mark.parametrize("target", ["cost", "ill", "grade"])
@pytest.mark.parametrize("warp", ["clip", "none"])
def test_the_printed_equation_is_the_model(target, warp):
    table, rng = clinic_table(), np.random.default_rng(1)
    table = table.assign(grade=pd.qcut(table["cost"], 3, ["low", "mid", "top"]).astype(str))
    table = table.assign(
        pain=rng.integers(1, 5, 240), male=rng.integers(2, size=240), load=rng.lognormal(9, 1, 240)
    )
    data = ew.read(table, target=target, domain="site", drop=list({"cost", "ill", "grade"} - {target}))
    study = ew.compare(data, [ew.Linear(warp=warp)], **QUICK)
    equation = study.summary["diagnostics"]["coefficients"]
    scores = np.tile(equation["intercept"], (len(table), 1))
    for term in equation["terms"]:
        cells = table[term["column"]]
        if term["kind"] == "per unit":
            factor = cells.clip(*term["bounds"]).fillna(0)
        else:
            factor = cells.isna() if term["kind"] == "missing" else cells.astype(str) == term["level"]
        scores += np.outer(factor, term["values"])
    if target == "cost":
        assert scores[:, 0] == approx(study.model.predict(table), abs=0.01)
    else:
        chances = expit(scores * [-1, 1]) if target == "ill" else softmax(scores, axis=1)
        assert chances == approx(study.model.predict_proba(table), abs=1e-3)


def test_a_ranked_column_or_a_date_is_given_as_a_curve(table):
    table["seen"] = pd.date_range("2020-01-01", periods=240).to_numpy()[
        np.random.default_rng(0).permutation(240)
    ]
    table["cost"] += table["seen"].dt.day_of_year
    found = ew.compare(read_clinic(table, "cost"), [ew.Linear(warp="ranks")], **QUICK).summary["diagnostics"]
    kinds = {(term["column"], term["kind"]) for term in found["coefficients"]["terms"]}
    assert {("dose", "curve"), ("seen", "curve")} <= kinds
    assert found["shapes"]["seen"]["values"][0] == "2020-01-09"  # 01-13, to the nearest ten days


def test_shapes_show_a_bend_and_a_categorys_effect():
    table = clinic_table(rows=300)
    table["cost"] += 20 * (table["dose"].abs() - table["dose"])
    found = ew.compare(read_clinic(table, "cost"), "trees", **QUICK).summary["diagnostics"]
    dose, ward = found["shapes"]["dose"], found["shapes"]["ward"]
    assert found["coefficients"] is None
    assert np.corrcoef(dose["predictions"], np.abs(dose["values"]))[0, 1] > 0.97
    assert dose["predictions"][0] == approx(103 + 20 * abs(dose["values"][0]), abs=5)
    assert ward["values"] == ["east", "north", "west"]
    assert np.diff(ward["predictions"]) == approx([-10, 0], abs=2.5)


def test_each_site_is_described(table):
    table.loc[table["site"] == "b", "age"] = np.nan
    found = ew.compare(read_clinic(table), "linear", **QUICK).summary["diagnostics"]["sites"]
    first = table[table["site"] == "a"]
    assert found["events"][0] == (first["ill"] == "yes").sum()
    assert found["characteristics"]["age"]["values"][:2] == [
        list(first["age"].quantile([0.25, 0.5, 0.75]).round()),
        None,
    ]
    ward = found["characteristics"]["ward"]
    assert ward["values"][0] == approx((first["ward"].dropna() == ward["level"]).mean())
    assert found["missing"]["age"][:2] == approx([first["age"].isna().mean(), 1])
