"""Prediction intervals for a regression."""

import numpy as np
import pandas as pd
import pytest
from local_sites import inner_of, model_of
from mapie.regression import SplitConformalRegressor
from problems import ONCE, read_clinic, shifted_sites
from sklearn.linear_model import LinearRegression

import elsewhere as ew
from elsewhere.model.stages import Intervals, Rules
from elsewhere.targets import Regression

TABLE = shifted_sites(4, 100)


def fitted(errors, domain, weight=None):
    return Intervals().fit(inner_of(np.zeros(len(errors)), errors, domain, weight=weight))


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


def test_a_row_of_weight_three_counts_as_three_rows():
    errors, domain = np.linspace(0, 1, 2000), np.arange(2000) % 4
    weight = np.where(errors > 0.5, 3, 1)
    repeated = fitted(errors.repeat(weight), domain.repeat(weight)).half_width(0.5)
    assert fitted(errors, domain, weight / 7).half_width(0.5) == pytest.approx(repeated, abs=2e-3)
    assert repeated == pytest.approx(2 / 3, abs=0.01)


@pytest.mark.parametrize(("count", "least"), [(3, 0.75), (8, 0.85)])
def test_they_hold_at_new_sites_that_differ_by_twice_the_noise(count, least):
    def coverage(rng):
        offsets, domain = rng.normal(0, 2, count), np.arange(count).repeat(60)
        of_the_others = (offsets.sum() - offsets) / (count - 1)
        rules = Rules.of([fitted(rng.normal((offsets - of_the_others)[domain]), domain)])
        ends = rules.region(Regression(), np.zeros(500), 0.9)
        return ends.holds(rng.normal(rng.normal(0, 2, 500)) - offsets.mean()).mean()

    assert least < np.mean([coverage(np.random.default_rng(seed)) for seed in range(60)]) < 0.96


def test_they_come_from_held_out_sites_or_else_with_a_warning():
    """An input gives the site away, so that a model's errors at its own sites are too small."""
    table = shifted_sites(5, 60, spread=2).assign(scanner=lambda table: table["site"])

    def width(**options):
        model = ew.fit(read_clinic(table, "cost"), "linear", **ONCE, **options)
        return np.ptp(model.predict_frame(table[:1], interval=0.9).to_numpy())

    with pytest.warns(UserWarning, match="too narrow"):
        at_its_own_sites = width(selection="training-domain")
    assert at_its_own_sites < 0.7 * width()


def test_the_command_adds_lower_and_upper_and_replaces_its_own_file(cli):
    TABLE.to_csv("t.csv", index=False)
    model_of("cost").save("model")
    widths = []
    for level in (0.5, 0.925):
        assert cli(f"predict model t.csv --keep site --interval {level} --out p.csv").status == 0
        found = pd.read_csv("p.csv")
        assert list(found) == ["site", "prediction", "lower", "upper"]
        assert found["prediction"].between(found["lower"], found["upper"], "neither").all()
        widths.append((found["upper"] - found["lower"]).mean())
    assert 0 < widths[0] < widths[1]
    assert cli("predict model t.csv").out.startswith("prediction\n")


@pytest.mark.parametrize(("level", "said"), [(90, "between"), (1.0, "between"), (0.999, "highest .* 0.99")])
def test_a_level_that_cannot_be_given_is_refused(level, said):
    with pytest.raises(ew.InputError, match=said):
        fitted(np.linspace(0, 1, 150), np.zeros(150, int)).require(level)
