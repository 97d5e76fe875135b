"""Twins for a linear encoder, which needs no gradient steps. This is our extension of the paper.

Rows vary between classes (A), between a class's domains (B), and within a class and domain (W). The encoder
that minimises the paper's eq. 14 has the leading generalised eigenvectors of A and W + μB, where μ is 1 for
partners from anywhere, and larger for partners from other domains. Those span the same space as a ridge
regression of the labels on rows whose B is scaled by μ, and that is how they are found here.
"""

import math
from collections.abc import Sequence
from importlib import import_module
from typing import Self

import numpy as np
import pandas as pd

from elsewhere.core.inputs import as_matrix
from elsewhere.core.settings import like, setting
from elsewhere.core.types import Array
from elsewhere.features.examples import Examples, Predictor, Problem
from elsewhere.learners.learner import Baseline
from elsewhere.learners.linear import FittedLinear

LEAST_SPREAD = 1e-9  # of z within a class, as a share of all its variance, so that the logits stay finite


class TwinsSolved(Baseline):
    """Twins with a linear encoder, solved in closed form: it ignores what differs between domains.

    It looks for the directions in which rows with the same target agree, whichever domain they come from.
    Where a group has rows in several domains, those are the rows that should agree. With `alignment=1` and no
    such groups, it is linear discriminant analysis, or least squares.

    >>> import elsewhere as ew
    >>> data = ew.benchmark("linear-2", rows=500)
    >>> ew.fit(data, "twins-solved", trials=1, jobs=1, progress=False).about["method"]
    'twins-solved'
    """

    name = "twins-solved"
    is_quick = True

    alignment: float = setting(
        1000.0, "weight of the variation between domains (μ)", search=[1000.0, 1.0, 10.0, 0.0]
    )
    l2: float = setting(0.01, "weight of the L2 penalty", search=(0.01, 1e3), at_least=1e-12)

    @property
    def uses_domains(self) -> bool:
        return True

    def adapted_to(self, problem: Problem) -> Baseline:
        return WideTwinsSolved(**self.given()) if problem.is_wide and type(self) is TwinsSolved else self

    def import_library(self) -> None:
        import_module("sklearn.linear_model")

    def fit_all(self, trials: Sequence[Self], examples: Examples, seed: int) -> list[Predictor]:
        from sklearn.linear_model import ridge_regression

        x, y = as_matrix(examples.x).astype(float), examples.y
        centre = x.mean(0)
        x -= centre
        labels = np.eye(y.max() + 1)[y] if examples.target.classes else np.column_stack([np.ones(len(y)), y])
        pooled = np.linalg.lstsq(labels, x, rcond=None)[0]
        steady, differences = _without_domains(x, labels, pooled, examples.domain)
        if len(between_partners := _between_partners(x - labels @ pooled, examples)):
            differences = between_partners
        targets = np.pad(labels[:, 1:] - labels[:, 1:].mean(0), ((0, len(differences)), (0, 0)))
        fitted: list[Predictor] = []
        for trial in trials:
            rows = np.vstack([steady, np.sqrt(trial.alignment) * differences])
            encoder = ridge_regression(rows, targets, trial.l2).reshape(-1, len(centre))
            weight, bias = _head(x @ encoder.T, labels, examples)
            fitted.append(FittedLinear(weight @ encoder, bias - weight @ encoder @ centre))
        return fitted


class WideTwinsSolved(TwinsSolved):
    l2: float = like(TwinsSolved.l2, 1000.0, search=(10, 1e4))


def _without_domains(x: Array, labels: Array, pooled: Array, domain: Array) -> tuple[Array, Array]:
    """Split off how each domain's mean row, given the target, departs from the `pooled` one.

    Returns the rows less those departures, and a few rows that have the departures' sums of squares.
    """
    steady, differences = x.copy(), []
    for each in range(domain.max() + 1):
        rows = domain == each
        departure = np.linalg.lstsq(labels[rows], x[rows], rcond=None)[0] - pooled
        steady[rows] -= labels[rows] @ departure
        differences.append(np.linalg.qr(labels[rows], mode="r") @ departure)
    return steady, np.vstack(differences)


def _between_partners(residuals: Array, examples: Examples) -> Array:
    """For groups that span domains, how their mean in each departs from the group's. Perhaps no rows."""
    group = np.full(len(residuals), -1) if examples.group is None else examples.group
    is_grouped = group >= 0
    cells = pd.DataFrame(residuals[is_grouped]).groupby([group[is_grouped], examples.domain[is_grouped]])
    means = cells.mean()
    groups = means.groupby(level=0)
    departures: Array = (means - groups.transform("mean"))[groups.transform("size") > 1].to_numpy()
    return departures * math.sqrt(len(residuals) / max(len(departures), 1))  # to weigh as much as all rows do


def _head(z: Array, labels: Array, examples: Examples) -> tuple[Array, Array]:
    """The weight and bias of least squares, or of linear discriminant analysis, on a centred z."""
    if not examples.target.classes:
        return np.linalg.lstsq(z, examples.y, rcond=None)[0][None], np.array([examples.y.mean(dtype=float)])
    means = labels.T @ z / labels.sum(0)[:, None]
    within = z - means[examples.y]
    weight = means @ np.linalg.pinv((within.T @ within + LEAST_SPREAD * z.T @ z) / len(z), 1e-12, True)
    bias = np.log(labels.mean(0)) - (weight * means).sum(1) / 2
    return (weight, bias) if len(means) > 2 else (weight[1:] - weight[:1], bias[1:] - bias[:1])
