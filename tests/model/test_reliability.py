"""Calibration and the decision curve."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sksurv.nonparametric import kaplan_meier_estimator

from elsewhere.model.reliability import forecasts_of
from elsewhere.targets import Classification, Count, Ordinal, Regression, Survival
from elsewhere.targets.metrics import Groups
from elsewhere.targets.rate import counted
from elsewhere.targets.survival import followed

approx = pytest.approx


def forecasts(target, y, predictions, person=None, weight=None):
    sites = Groups.whole(len(y), None if weight is None else np.array(weight, float))
    return forecasts_of(target, y, predictions, sites, np.arange(len(y)) if person is None else person)


def calibration(said, seen, are_chances, person=None, weight=None):
    if are_chances:
        return forecasts(Classification((0, 1)), seen, np.c_[1 - said, said], person, weight).calibration()
    return forecasts(Regression(), seen, said, person, weight).calibration()


@pytest.mark.parametrize("is_weighted", [False, True])
def test_calibration_finds_a_known_slope_and_offset(is_weighted):
    rng = np.random.default_rng(0)
    said = expit(rng.normal(-2, 1.5, 40_000))
    seen = (rng.random(len(said)) < expit(0.5 * logit(said))).astype(float)
    weight = rng.uniform(1, 3, len(said)) if is_weighted else None
    found = calibration(said, seen, True, weight=weight)
    reference = LogisticRegression(C=1e9, tol=1e-9).fit(logit(said)[:, None], seen, sample_weight=weight)
    observed = np.average(seen, weights=weight)
    assert found.slope[1] < 0.5 < found.slope[2] < 0.53
    assert found.slope[0] == approx(reference.coef_[0, 0], abs=1e-5)
    assert np.average(expit(logit(said) + found.intercept[0]), weights=weight) == approx(observed)
    assert found.ratio[0] == approx(observed / np.average(said, weights=weight))
    (_, share, rows), bar = found.profile[0], found.bars[0]
    wilson = stats.binomtest(round(share * rows), rows).proportion_ci(method="wilson")
    assert rows == 4000
    assert np.ptp(bar) > 1.03 * np.ptp(wilson) if is_weighted else bar == approx(wilson)


def test_a_regressions_slope_is_that_of_least_squares():
    rng = np.random.default_rng(0)
    said, weight = rng.normal(50, 5, 500), rng.integers(1, 4, 500)
    line = stats.linregress(said, seen := 2 * said + rng.normal(0, 5, 500))
    expected = line.slope + np.array([0, -1.96, 1.96]) * line.stderr
    assert calibration(said, seen, False).slope == approx(expected, abs=1e-4)
    assert calibration(said, seen, False, weight=np.full(500, 9.0)).slope == approx(expected, abs=1e-4)
    weighted = calibration(said, seen, False, weight=weight)
    repeated = calibration(said.repeat(weight), seen.repeat(weight), False)
    for measure in ("slope", "intercept", "ratio"):
        assert getattr(weighted, measure)[0] == approx(getattr(repeated, measure)[0])


def test_a_constant_has_no_slope_and_a_target_of_both_signs_no_ratio():
    found = calibration(np.ones(6), np.array([-1.0, 5] * 3), False)
    assert (found.slope, found.ratio, found.intercept[0]) == (None, None, 1)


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
    assert calibration(np.array(said), np.array(seen, float), True).slope is None


def test_each_bin_holds_five_people():
    said = np.arange(250.0)
    assert [rows for *_, rows in calibration(said, said, False, np.arange(250) // 25).profile] == [125, 125]


def test_a_counts_calibration_is_a_poisson_regression_with_robust_errors():
    rng = np.random.default_rng(0)
    rates, years = rng.lognormal(0, 0.7, 2000), rng.uniform(0.1, 5, 2000)
    counts = rng.poisson(1.5 * rates**0.7 * years * rng.gamma(2, 0.5, 2000))
    found = forecasts(Count(), counted(counts, years), rates).calibration()
    model = sm.GLM(counts, sm.add_constant(np.log(rates)), sm.families.Poisson(), exposure=years)
    reference = model.fit(cov_type="HC0")
    assert found.slope == approx([reference.params[1], *reference.conf_int()[1]], abs=1e-5)
    assert found.ratio[0] == approx(counts.sum() / (rates @ years))


def test_a_risk_is_calibrated_against_kaplan_meier_whatever_the_censoring():
    rng = np.random.default_rng(0)
    hazards = rng.lognormal(-1, 0.8, 20_000)
    time, end = rng.exponential(1 / hazards), rng.uniform(0, 1.6, 20_000)
    y, risks = followed(np.minimum(time, end), time <= end), 1 - np.exp(-hazards[:, None])
    given = forecasts(Survival(horizons=(1.0,)), y, risks)
    found, (times, surviving) = given.calibration(), kaplan_meier_estimator(y["event"], y["time"])
    assert found.ratio[0] == approx((1 - surviving[times <= 1][-1]) / risks.mean())
    assert found.slope[1] < 1 < found.slope[2]
    assert [seen for _, seen, _ in found.profile] == approx([said for said, *_ in found.profile], abs=0.04)
    uncensored = forecasts(Classification((0, 1)), time <= 1, np.c_[1 - risks, risks]).decision_curve()
    assert given.decision_curve().model == approx(uncensored.model, abs=0.01)
    assert forecasts(Survival(horizons=(9.0,)), y, risks).calibration() is None


def test_grades_are_calibrated_by_their_mean():
    chances = np.tile([0.5, 0.25, 0.25], (6, 1))
    found = forecasts(Ordinal(("a", "b", "c")), np.array([1, 2] * 3), chances).calibration()
    assert (found.profile, found.intercept[0], found.ratio) == ([(1.75, 2.5, 6)], 0.75, None)


@pytest.mark.parametrize(
    ("weight", "events", "alarms"), [(None, 1 / 2, 1 / 4), ([1, 1, 1, 5] * 2, 3 / 4, 1 / 8)]
)
def test_net_benefit_by_hand(weight, events, alarms):
    risks, y = np.array([0.1, 0.6, 0.7, 0.95] * 2), np.array([0, 0, 1, 1] * 2)
    curve = forecasts(Classification((0, 1)), y, np.c_[1 - risks, risks], weight=weight).decision_curve()
    place = np.searchsorted(curve.thresholds, 0.3)
    odds = curve.thresholds[place] / (1 - curve.thresholds[place])
    assert (curve.model[place], curve.all[place]) == approx(
        (events - odds * alarms, events - odds * 2 * alarms)
    )
