"""What the tests of the stages share: made-up inner predictions, fitted models, and new sites."""

from functools import cache

import numpy as np
import pandas as pd
from problems import ONCE, shifted_sites

import elsewhere as ew
from elsewhere.model.stages import InnerPredictions
from elsewhere.targets import Classification, Regression
from elsewhere.targets.count import Count
from elsewhere.targets.rate import counted

TARGETS = ("cost", "ill", "grade")


def inner_of(outputs, y, domain, **more):
    """Whole numbers are classes."""
    target = Classification(tuple(range(outputs.shape[-1]))) if y.dtype.kind == "i" else Regression()
    return InnerPredictions(outputs, y, domain, target, False, np.arange(len(y)), **more)


def counts_at(rate, excess, rows=2000, seed=0):
    """True log rates, with exposures of 0.2 to 5 and counts whose variance is μ + `excess` μ²."""
    rng = np.random.default_rng(seed)
    x, exposure = rng.normal(size=(rows, 2)), 5 ** rng.uniform(-1, 1, rows)
    outputs = np.log(rate) + x[:, 0] / 2
    frailty = rng.gamma(1 / excess, excess, rows) if excess else 1
    y = counted(rng.poisson(np.exp(outputs) * exposure * frailty), exposure)
    return InnerPredictions(outputs, y, np.arange(rows) % 5, Count(), False, np.arange(rows), x)


def graded(table):
    grades = pd.cut(table["cost"], [-np.inf, 90, 115, np.inf], labels=["low", "mid", "high"])
    return table.assign(grade=grades)


@cache
def model_of(target, spread=1.0, threshold=None, positive=None):
    """A linear model of eight sites, whose intercepts differ by `spread`."""
    table = graded(shifted_sites(8, spread=spread)).drop(columns=set(TARGETS) - {target})
    return ew.fit(
        table, "linear", target=target, domain="site", positive=positive, threshold=threshold, **ONCE
    )


def new_site(shift, seed=1, dose=1.5):
    """Two thousand rows with an intercept and an effect of the dose of their own."""
    table, rng = shifted_sites(1, 2000, 0, seed), np.random.default_rng(seed + 99)
    score = dose * table["dose"] + (table["age"] - 55) / 25 + (table["ward"] == "east") + shift
    cost, is_ill = 100 + 10 * score + rng.normal(0, 5, 2000), score + rng.logistic(size=2000) > 0
    return graded(table.assign(site="new", cost=cost, ill=np.where(is_ill, "yes", "no")))


def changes_of(adapted):
    return adapted.about["adapted"]["changes"]
