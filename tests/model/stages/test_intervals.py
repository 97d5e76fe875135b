"""Prediction intervals for a regression."""

import numpy as np
import pandas as pd
import pytest
from mapie.regression import SplitConformalRegressor
from problems import ONCE, read_clinic, shifted_sites
from sklearn.linear_model import LinearRegression

import elsewhere as ew
from elsewhere.model.stages import InnerPredictions, Intervals
from elsewhere.targets import Regression

TABLE = shifted_sites()


def fitted(errors, domain):
    return Intervals().fit(
        InnerPredictions(np.zeros(len(errors)), errors, domain, Regression(), False, np.arange(len(errors)))
    )


@pytest.mark.parametrize("rows", [30, 200, 1234])
@pytest.mark.parametrize("level", [0.5, 0.8, 0.9, 0.95])
def test_the_plain_case_is_mapies(rows, level):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows + 50, 2))
    y = x.sum(1) + rng.standard_t(3, len(x))
    line = LinearRegression().fit(x[:50], y[:50])
    _, bounds = SplitConformalRegressor(line, level).conformalize(x[50:], y[50:]).predict_interval(x[:1])
    ours = fitted(y[50:] - line.predict(x[50:]), np.zeros(rows, int))
    if rows * (1 - level) > 6:
        assert 2 * ours.half_width(level) == pytest.approx(np.ptp(bounds))
    else:  # it is one of the few largest errors, and is rounded up
        assert np.ptp(bounds) <= 2 * ours.half_width(level) <= 1.1 * np.ptp(bounds)


def test_the_largest_errors_are_not_stored():
    errors = np.r_[np.linspace(0, 1, 996), 123456, 234567, 345678, 456789]
    assert fitted(errors, np.zeros(1000, int)).half_widths[-1] == 460000


def test_a_small_domain_counts_as_much_as_a_large_one():
    errors, domain = np.r_[np.linspace(0, 1, 1000), np.linspace(10, 11, 20)], np.r_[[0] * 1000, [1] * 20]
    assert fitted(errors, domain).half_width(0.6) > 10


def test_one_wild_target_does_not_set_the_width():
    errors = np.r_[np.linspace(0, 1, 100), np.linspace(5, 6, 99), 1e9]
    assert fitted(errors, np.arange(200) // 100).half_width(0.9) <= 6


def test_the_report_gives_each_held_out_sites_coverage_and_width():
    study = ew.compare(read_clinic(TABLE, "cost"), "linear", **ONCE)
    found = study.summary["new_site"]["intervals"]
    for site, rows in study.predictions.query("method == 'recommended'").groupby("domain"):
        is_held = (rows["target"] - rows["prediction"]).abs() <= found[site]["width"] / 2
        assert found[site]["coverage"] == pytest.approx(is_held.mean())
    assert len(found) == 6
    assert "--interval 0.9" in repr(study)


@pytest.mark.filterwarnings("ignore:.*(never saw|too narrow)")
@pytest.mark.parametrize(("count", "least"), [(3, 0.75), (8, 0.85)])
def test_they_hold_at_new_sites_that_differ_by_twice_the_noise(count, least, monkeypatch):
    """An input gives the site away, so that a model's errors at its own sites are too small."""

    def coverage(seed, **options):
        table = shifted_sites(count + 10, 60, seed=seed).assign(scanner=lambda table: table["site"])
        known, new = table[: 60 * count], table[60 * count :]
        bounds = ew.fit(read_clinic(known, "cost"), "linear", **ONCE, **options).predict_frame(
            new, interval=0.9
        )
        return new["cost"].between(bounds["lower"], bounds["upper"]).mean()

    assert least < np.mean([coverage(seed) for seed in range(12)]) < 0.96
    monkeypatch.setattr("elsewhere.study.design.plan.MOST_GROUPS_FOR_STAGES", 0)
    assert np.mean([coverage(seed, selection="training-domain") for seed in range(12)]) < least - 0.1


def test_the_command_adds_lower_and_upper_and_replaces_its_own_file(cli):
    TABLE.to_csv("t.csv", index=False)
    ew.fit(read_clinic(TABLE, "cost"), "linear", out="model", **ONCE)
    widths = []
    for level in (0.5, 0.925):
        assert cli(f"predict model t.csv --keep site --interval {level} --out p.csv").status == 0
        found = pd.read_csv("p.csv")
        assert list(found) == ["site", "prediction", "lower", "upper"]
        assert ((found["lower"] + found["upper"]) / 2).tolist() == pytest.approx(found["prediction"].tolist())
        widths.append((found["upper"] - found["lower"]).mean())
    assert 0 < widths[0] < widths[1]
    assert cli("predict model t.csv").out.startswith("prediction\n")


def test_intervals_from_a_models_own_domains_come_with_a_warning():
    model = ew.fit(read_clinic(TABLE, "cost"), "linear", selection="training-domain", **ONCE)
    with pytest.warns(UserWarning, match="may be too narrow"):
        model.predict_frame(TABLE, interval=0.9)


@pytest.mark.parametrize(
    ("target", "level", "said"),
    [
        ("cost", 90, "between 0 and 1"),
        ("cost", 1.0, "between 0 and 1"),
        ("cost", 0.999, "highest level .* is 0.99"),
        ("ill", 0.9, "for a regression"),
    ],
)
def test_an_interval_that_cannot_be_given_is_refused(target, level, said):
    with pytest.raises(ew.InputError, match=said):
        ew.fit(read_clinic(TABLE[:800], target), "linear", **ONCE).predict_frame(TABLE, interval=level)
