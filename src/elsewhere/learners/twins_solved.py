"""Twins for a linear encoder, which needs no gradient steps. This is our extension of the paper.

Rows vary between classes (A), between a class's domains (B), and within a class and domain (W). The encoder
that minimises the paper's eq. 14 has the leading generalised eigenvectors of A and W + μB, where μ is 1 for
partners from anywhere, and larger for partners from other domains. Those span the same space as a ridge
regression of the labels on rows whose B is scaled by μ, and that is how they are found here.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from elsewhere.core.inputs import as_matrix
from elsewhere.core.settings import like, setting
from elsewhere.core.types import Array
from elsewhere.features.examples import Examples, Problem
from elsewhere.learners import glm
from elsewhere.learners.baseline import Baseline
from elsewhere.learners.learner import Predictor
from elsewhere.learners.linear import FittedLinear
from elsewhere.targets import Classification, Regression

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
    takes_weights = True
    library = "sklearn.linear_model"

    alignment: float = setting(
        1000.0, "weight of the variation between domains (μ)", search=[1000.0, 1.0, 10.0, 0.0]
    )
    l2: float = setting(0.01, "weight of the L2 penalty", search=(0.01, 1e3), at_least=1e-12)

    @property
    def uses_domains(self) -> bool:
        """Return True, since it discounts what differs between the domains."""
        return True

    def adapted_to(self, problem: Problem) -> Baseline:
        """Return a variant for very many columns, where the problem has them."""
        return WideTwinsSolved(**self.given()) if problem.is_wide and type(self) is TwinsSolved else self

    def fit_all(self, trials: Sequence[Self], examples: Examples, seed: int) -> list[Predictor]:
        """Fit each trial's encoder and head. The trials share the split of the rows' variation."""
        from sklearn.linear_model import ridge_regression

        x, y = as_matrix(examples.x).astype(float), examples.target.encoded_numbers(examples.y)
        centre = np.average(x, 0, examples.weight)
        x -= centre
        are_classes = isinstance(examples.target, Classification)
        labels = np.eye(y.max() + 1)[y] if are_classes else np.column_stack([np.ones(len(y)), y])
        # Least squares on rows times the roots of their weights is weighted least squares.
        scaled_x, scaled_labels = examples.weighted(x, 0.5), examples.weighted(labels, 0.5)
        pooled = np.linalg.lstsq(scaled_labels, scaled_x, rcond=None)[0]
        steady, differences = _without_domains(scaled_x, scaled_labels, pooled, examples.domain)
        if len(between_partners := _between_partners(x - labels @ pooled, examples)):
            differences = between_partners
        centred = labels[:, 1:] - np.average(labels[:, 1:], 0, examples.weight)
        targets = np.pad(examples.weighted(centred, 0.5), ((0, len(differences)), (0, 0)))
        fitted: list[Predictor] = []
        for trial in trials:
            rows = np.vstack([steady, np.sqrt(trial.alignment) * differences])
            encoder = ridge_regression(rows, targets, trial.l2).reshape(-1, len(centre))
            weight, bias = _head(x @ encoder.T, labels, examples)
            fitted.append(FittedLinear(weight @ encoder, bias - weight @ encoder @ centre))
        return fitted


class WideTwinsSolved(TwinsSolved):
    """Linear Twins for very many columns, which need a strong penalty."""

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
    """Return how the mean of a group in each of its domains departs from the group's mean.

    Only groups that span several domains count, so there may be no rows.
    """
    group = np.full(len(residuals), -1) if examples.group is None else examples.group
    is_grouped, weight = group >= 0, examples.weighted(np.ones(len(residuals)))
    rows = pd.DataFrame(np.c_[examples.weighted(residuals), weight][is_grouped])
    sums = rows.groupby([group[is_grouped], examples.domain[is_grouped]]).sum()
    means = sums.iloc[:, :-1].div(sums.iloc[:, -1], axis=0)
    groups = means.groupby(level=0)
    departures: Array = (means - groups.transform("mean"))[groups.transform("size") > 1].to_numpy()
    return departures * math.sqrt(weight.sum() / max(len(departures), 1))  # to weigh as much as all rows do


def _head(z: Array, labels: Array, examples: Examples) -> tuple[Array, Array]:
    """Return the weight and bias on a centred z: by discriminant analysis, least squares or a GLM."""
    target, y = examples.target, examples.y
    if isinstance(target, Classification):
        return _discriminant(z, examples.weighted(labels), examples)
    if isinstance(target, Regression):
        weight = np.linalg.lstsq(examples.weighted(z, 0.5), examples.weighted(y, 0.5), rcond=None)[0]
        return weight[None], target.usual_outputs(y, examples.weight)
    return glm.solve(z, examples, LEAST_SPREAD * float((z**2).sum()) or 1.0, by_site=True)[:2]


def _discriminant(z: Array, members: Array, examples: Examples) -> tuple[Array, Array]:
    """Return linear discriminant analysis, given each row's weight in each class, `[rows, classes]`."""
    sizes = members.sum(0)
    means = members.T @ z / sizes[:, None]
    within, z = examples.weighted(z - means[examples.y], 0.5), examples.weighted(z, 0.5)
    weight = means @ np.linalg.pinv((within.T @ within + LEAST_SPREAD * z.T @ z) / sizes.sum(), 1e-12, True)
    bias = np.log(sizes / sizes.sum()) - (weight * means).sum(1) / 2
    return (weight, bias) if len(means) > 2 else (weight[1:] - weight[:1], bias[1:] - bias[:1])
