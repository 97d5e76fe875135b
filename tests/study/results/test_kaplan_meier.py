"""Each domain's Kaplan-Meier curve is right, and gives no person's time away."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from sksurv.nonparametric import kaplan_meier_estimator

import elsewhere as ew
from elsewhere.study.results.kaplan_meier import follow_up

SIZES = {"a": 400, "b": 60, "c": 25, "d": 4}


def cohort(seed):
    rng, n = np.random.default_rng(seed), sum(SIZES.values())
    time, end = rng.exponential(300, n), rng.uniform(100, 700, n)
    table = pd.DataFrame({"site": np.repeat(list(SIZES), list(SIZES.values())), "x": rng.normal(size=n)})
    table = table.assign(days=np.minimum(time, end), died=time <= end)
    data = ew.read(table, target="days", event="died", domain="site", horizon=365)
    return table, dict(zip(data.domains, follow_up(data), strict=True))


def test_the_curve_and_the_median_follow_up_are_scikit_survivals():
    table, found = cohort(0)
    rows, own = table[table["site"] == "a"], found["a"]
    times, surviving = kaplan_meier_estimator(rows["died"], rows["days"])
    assert len(own.curve) > 15
    assert dict(own.curve) == pytest.approx({at: 1 - surviving[times <= at][-1] for at, _ in own.curve})
    assert own.risk == pytest.approx(1 - surviving[times <= 365][-1])
    assert own.censored == (~rows["died"] & (rows["days"] < 365)).sum()
    times, followed = kaplan_meier_estimator(rows["died"], rows["days"], reverse=True)
    assert own.median == pytest.approx(times[followed <= 0.5][0], abs=5)
    assert own.median % 10 == 0


@pytest.mark.parametrize("seed", range(3))
def test_no_step_is_of_one_to_four_people_and_five_remain(seed):
    table, found = cohort(seed)
    assert found.pop("d") is None
    for name, own in found.items():
        rows, times = table[table["site"] == name], [time for time, _ in own.curve]
        events = [
            (rows["died"] & rows["days"].between(*ends, "right")).sum() for ends in pairwise([-1, *times])
        ]
        assert [count for count in events if 0 < count < 5] == []
        assert (rows["days"] >= times[-1]).sum() >= 5
    assert found["b"].risk is not None
