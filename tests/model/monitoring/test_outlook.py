"""What `monitor` says of a site's accuracy and of adapting, and where it says nothing."""

import numpy as np
import pandas as pd
import pytest
from problems import ONCE
from scipy.stats import linregress
from statsmodels.api import OLS, add_constant

import elsewhere as ew
from elsewhere.model.monitoring.accuracy_line import AccuracyLine


def line_through(agreement, accuracy):
    """Each domain has 100 rows, and the model always says class 1."""
    y, after = (np.ravel(np.arange(100) < np.array(each)[:, None]) for each in (accuracy, agreement))
    return AccuracyLine.of(y, np.ones(len(y), bool), after, np.arange(len(accuracy)).repeat(100), None)


def test_the_estimate_is_the_prediction_interval_of_least_squares():
    agreement, accuracy = np.array([[55, 62, 66, 70, 75, 81, 90, 97], [50, 63, 60, 66, 75, 80, 84, 95]])
    theirs = OLS(accuracy / 100, add_constant(agreement / 100)).fit().get_prediction([1, 0.6])
    expected = *theirs.predicted_mean, *theirs.conf_int(obs=True, alpha=0.2)[0], accuracy.mean() / 100
    assert line_through(agreement, accuracy).estimate(0.6) == pytest.approx(expected)


def test_a_line_that_does_not_clearly_beat_the_mean_is_not_kept():
    agreement, accuracy = [55, 62, 66, 70, 75, 81, 90, 97], [70, 55, 80, 90, 62, 60, 95, 72]
    assert linregress(agreement, accuracy).slope > 0
    assert line_through(agreement, accuracy) is None
    assert line_through(agreement[:7], agreement[:7]) is None


def devices(offsets, seed):
    """Three classes in a row, which each site's device shifts by its own offset."""
    rng, count = np.random.default_rng(seed), 150 * len(offsets)
    y = np.arange(count) % 3
    level = 3 * y + np.repeat(offsets, 150) + rng.normal(0, 0.5, count)
    sites = np.repeat([f"s{seed}{number}" for number in range(len(offsets))], 150)
    return pd.DataFrame(
        {"site": sites, "level": level, "other": rng.normal(size=count), "y": np.array(list("abc"))[y]}
    )


def test_monitor_tells_a_good_site_from_a_bad_one_and_points_to_adapt(cli):
    table, new = devices([-1.8, -1.2, -0.6, 0, 0.1, 0.7, 1.3, 1.7], 0), devices([0, 1.6], 1)
    model = ew.fit(table, "linear", target="y", domain="site", out="model", **ONCE)
    found, true = ew.load("model").monitor(new.drop(columns="y")), model.evaluate(new)["accuracy"]
    assert true["s10"] - true["s11"] > 0.25
    assert {site: each.accuracy for site, each in found.estimates.items()} == pytest.approx(
        dict(true), abs=0.06
    )
    assert found.advice.endswith("use: model.adapt(rows)")
    assert model.monitor(new[:50]).estimates == {}

    new[:150].to_csv("new.csv")
    done = cli("monitor model new.csv")
    assert done.status == 0
    assert f"The accuracy is probably about {found.estimates['s10'].accuracy:.0%} (80% interval" in done.out
    assert done.out.endswith("use: elsewhere adapt MODEL DATA --out DIR\n")
    assert model.adapt(new[150:].drop(columns="y")).monitor(new[150:]).remarks == []
