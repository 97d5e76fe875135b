"""Sites that differ in their inputs, so that their unlabelled rows are worth adapting to."""

from functools import cache

import numpy as np
import pandas as pd
from problems import ONCE

import elsewhere as ew

SENSORS = 6


def wearers(count=6, rows=120, classes=3, shift=2.0, seed=0):
    """Each site shifts all its sensors. `gesture` is a class, `force` a number, and a take has three rows."""
    rng, n = np.random.default_rng(seed), count * rows
    site, gesture, force = np.arange(n) // rows, rng.integers(classes, size=n), rng.normal(size=n)
    x = 2.5 * np.eye(classes, SENSORS)[gesture] + rng.normal(0, 0.7, (n, SENSORS))
    x[:, -1] = force + rng.normal(0, 0.1, n)
    x += shift * rng.normal(size=(count, SENSORS))[site]
    table = pd.DataFrame(x.round(3)).add_prefix("sensor")
    return table.assign(
        site=[f"s{seed}{each}" for each in site],
        gesture=np.array(list("abcdef"))[gesture],
        force=force.round(3),
        take=np.arange(n) // 3,
    )


def read_wearers(table, target="gesture", group=None):
    others = {"gesture", "force", "take"} - {target, group}
    table, positive = table.drop(columns=list(others)), "b" if table[target].nunique() == 2 else None
    return ew.read(table, target=target, domain="site", group=group, positive=positive)


@cache
def model_of_wearers(target="gesture", group=None, classes=3, **options):
    return ew.fit(read_wearers(wearers(classes=classes), target, group), "linear", **ONCE, **options)


def newcomer(rows=240, classes=3):
    """A site whose first sensor and last sensor read far too high."""
    table = wearers(1, rows, classes, shift=0, seed=1)
    return table.assign(
        sensor0=table["sensor0"] + 3, sensor1=table["sensor1"] - 2, sensor5=table["sensor5"] + 3
    )


def inputs_of(table):
    return table.filter(like="sensor")
