"""Calibration and `adapt` serve counts and grades."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import statsmodels.api as sm
from local_sites import changes_of, counts_at, inner_of
from problems import ONCE
from scipy.special import softmax

import elsewhere as ew
from elsewhere.model.stages import Adaptation, RateCalibration, Site
from elsewhere.model.stages.site_terms import SiteRegression
from elsewhere.targets.ordinal import Ordinal


def poisson_line(inner):
    design = sm.add_constant(inner.outputs)
    return sm.GLM(inner.y["count"], design, sm.families.Poisson(), exposure=inner.y["exposure"]).fit().params


def adapted_to(stage, rows, **more):
    return stage.adapt(Site(rows.outputs, rows.target, rows.x, np.arange(len(rows.y)), rows.y, **more))


def test_rates_get_the_slope_and_intercept_of_a_poisson_regression():
    inner = counts_at(5, 0.1, 10_000)
    inner = replace(inner, outputs=2 * inner.outputs - 4)
    stage = RateCalibration().fit(inner)
    assert (stage.intercept, stage.slope) == pytest.approx(tuple(poisson_line(inner)), rel=0.05)


def test_rates_that_are_right_are_seldom_touched():
    assert (
        sum(RateCalibration().fit(counts_at(5, 1, 300, seed)) != RateCalibration() for seed in range(30)) <= 4
    )


@pytest.mark.parametrize("shift", [-5, 0.5, 5])
def test_the_regression_of_counts_is_statsmodels_under_a_broad_prior(shift):
    inner = counts_at(3, 0, 200)
    inner = replace(inner, outputs=0.7 * inner.outputs + shift)
    rows = SiteRegression.of(inner.outputs, inner.y, inner.target)
    found = rows.solve(rows.line_designs(), np.full((1, 2), 1e6), np.ones(1))
    intercept, slope = poisson_line(inner)
    assert inner.outputs + found.shift[0, 0] == pytest.approx(intercept + slope * inner.outputs, abs=0.01)


@pytest.mark.parametrize(("rate", "excess"), [(0.2, 0), (5, 1), (2000, 0.1)])
def test_a_wild_count_is_left_out_and_true_ones_are_kept(rate, excess):
    stage = Adaptation().fit(counts_at(rate, excess))
    for seed in range(1, 6):
        rows = counts_at(rate * (3 if seed % 2 else 1), excess, 40, seed)
        rows = replace(rows, outputs=rows.outputs - (np.log(3) if seed % 2 else 0))
        assert adapted_to(stage, rows).n_rows == 40
        rows.y["count"][7] = 9999 * max(rate, 1)
        assert next(iter(adapted_to(stage, rows).changes)).startswith("Left out row 8,")


def test_unequal_weights_are_less_evidence_and_their_scale_is_none():
    stage, rows = Adaptation().fit(counts_at(1, 0)), counts_at(2, 0, 20, 1)
    rows = replace(rows, outputs=rows.outputs - np.log(2), x=None)
    plain, doubled, unequal = (
        adapted_to(stage, rows, weight=weight).stages[0].apply(rows.outputs).mean() - rows.outputs.mean()
        for weight in (None, np.full(20, 2.0), np.where(np.arange(20) < 3, 100.0, 1))
    )
    assert plain == pytest.approx(doubled)
    assert 0 < unequal < 0.6 * plain


def grades_at(tilts, rows, seed):
    rng, steps, domain = (
        np.random.default_rng(seed),
        np.linspace(-1, 1, 7),
        np.arange(len(tilts)).repeat(rows),
    )
    outputs = np.outer(rng.normal(size=len(domain)), steps)
    chances = softmax(outputs + np.outer(np.array(tilts)[domain], steps), axis=1)
    return inner_of(outputs, (chances.cumsum(1) < rng.random((len(domain), 1))).sum(1), domain)


def test_ten_labels_buy_more_where_the_grades_order_is_known():
    inner, later, grades = (
        grades_at([-1.5, -1, 0, 1, 1.5], 200, 0),
        grades_at([1.5], 2000, 1),
        Ordinal(tuple(range(7))),
    )

    def loss(target):
        stage = Adaptation().fit(replace(inner, target=target))
        draws = (replace(grades_at([1.5], 10, seed), target=target) for seed in range(2, 22))
        outputs = (adapted_to(stage, rows).stages[0].apply(later.outputs) for rows in draws)
        return np.mean([grades.loss_metric(later.y, grades.predictions(each), grades) for each in outputs])

    assert loss(grades) < 0.98 * loss(inner.target)
    assert loss(grades) < 0.8 * grades.loss_metric(later.y, grades.predictions(later.outputs), grades)


def visits(shifts, rows, seed):
    rng, site = np.random.default_rng(seed), np.arange(len(shifts)).repeat(rows)
    dose, years = rng.normal(size=len(site)), rng.uniform(0.5, 4, len(site))
    means = years * np.exp(1 + dose / 2 + np.array(shifts)[site]) * rng.gamma(5, 0.2, len(site))
    return pd.DataFrame(
        {"site": site + 100 * seed, "dose": dose, "years": years, "visits": rng.poisson(means)}
    )


def test_a_model_of_counts_adapts_with_its_intervals_and_is_saved_and_exported(tmp_path):
    table, site = visits([-0.6, -0.3, 0, 0.3, 0.6], 100, 0), visits([1.2], 1000, 1)
    model = ew.fit(
        ew.read(table, target="visits", domain="site", task="count", exposure="years"), "linear", **ONCE
    )
    model.adapt(site[:60]).save(tmp_path / "model")
    adapted = ew.load(tmp_path / "model")
    before, after = (each.predict_frame(site, interval=0.9) for each in (model, adapted))
    assert list(after) == ["prediction", "rate", "lower", "upper"]
    assert after["prediction"].sum() == pytest.approx(site["visits"].sum(), rel=0.15)
    held = [site["visits"].between(each["lower"], each["upper"]).mean() for each in (before, after)]
    assert held[0] < 0.6 < 0.85 < held[1] < 0.98
    assert "differences in the log rate" in changes_of(adapted)[1]
    adapted.export(tmp_path / "m.onnx")
    (rates,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"dose": site["dose"].to_numpy()})
    assert rates == pytest.approx(after["rate"].to_numpy(), rel=1e-4)
    with pytest.raises(ew.InputError, match="years"):
        adapted.predict_frame(site.drop(columns="years"), interval=0.9)
