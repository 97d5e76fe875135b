"""The risks of a linear model in several groups of rows, for many trials' weights w `[trials, d]`.

`values` gives `[groups, trials]`. `derivatives` gives, each as `[groups, trials, d]`, the gradient and, where
asked for, the Hessian times w (`scale`) and its column for the bias (`offset`). An empty group gives zeros.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from elsewhere.core.types import Array

Groups: TypeAlias = Sequence[tuple[Array, Array]]
Derivatives: TypeAlias = tuple[Array, Array | None, Array | None]


class SquaredError:
    """From sufficient statistics, so a step costs the same for any number of rows."""

    def __init__(self, groups: Groups) -> None:
        self.hessian = np.stack([2 * x.T @ x / max(len(y), 1) for x, y in groups])
        self.pull = np.stack([2 * (y @ x) / max(len(y), 1) for x, y in groups])[:, None]
        self.at_zero = np.array([np.square(y, dtype=float).sum() / max(len(y), 1) for _, y in groups])

    def values(self, w: Array) -> Array:
        risks: Array = ((w @ self.hessian / 2 - self.pull) * w).sum(2) + self.at_zero[:, None]
        return risks

    def derivatives(self, w: Array, scale: bool, offset: bool) -> Derivatives:
        by_scale = w @ self.hessian
        return by_scale - self.pull, by_scale, self.hessian[:, -1:] if offset else None


class Logistic:
    """Each row is stored as u = ±x, so that its loss is softplus(u · w) whatever its label."""

    def __init__(self, groups: Groups) -> None:
        from elsewhere.learners.neural import logistic_kernel  # Numba is slow to import

        self.kernel = logistic_kernel
        self.sizes = np.array([max(len(y), 1) for _, y in groups])
        self.signed = [x * (1 - 2 * y[:, None]) for x, y in groups]
        self.blocks = [logistic_kernel.in_blocks(rows) for rows in self.signed]

    def values(self, w: Array) -> Array:
        sums = np.array([np.logaddexp(0, w @ rows.T).sum(1) for rows in self.signed])
        risks: Array = sums / self.sizes[:, None]
        return risks

    def derivatives(self, w: Array, scale: bool, offset: bool) -> Derivatives:
        weights, columns, count = self.kernel.padded(w), w.shape[1], 1 + scale + offset
        sums = np.array(
            [self.kernel.weighted_sums(each, weights, columns - 1, count) for each in self.blocks]
        )
        means = sums[..., :columns] / self.sizes[:, None, None, None]
        return means[:, 0], means[:, 1] if scale else None, means[:, 2] if offset else None
