"""The risks of a linear model in several groups of rows, for many trials' weights w `[trials, d]`.

`values` gives `[groups, trials]`. `derivatives` gives, each as `[groups, trials, d]`, the gradient and, where
asked for, the Hessian times w (`scale`) and its column for the bias (`offset`). An empty group gives zeros.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import torch

from elsewhere.core.types import Array

Groups: TypeAlias = Sequence[tuple[Array, Array]]
Derivatives: TypeAlias = tuple[Array, Array | None, Array | None]

BLOCK_ROWS = 10_000  # so that a block's logits stay in the processor's cache between operations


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
    """In one pass over the rows, a block at a time.

    Each row is stored as u = ±x, so that its loss is softplus(u · w) whatever its label.
    """

    def __init__(self, groups: Groups) -> None:
        self.sizes = np.array([max(len(y), 1) for _, y in groups])
        self.blocks = []
        for group, (x, y) in enumerate(groups):
            signed = (x * (1 - 2 * y[:, None])).astype(np.float32)
            for start in range(0, len(y), BLOCK_ROWS):
                u = signed[start : start + BLOCK_ROWS]
                self.blocks.append((group, u, np.ascontiguousarray(u.T)))

    def values(self, w: Array) -> Array:
        sums = np.zeros((len(self.sizes), len(w)))
        for group, _, columns in self.blocks:
            margins = torch.from_numpy(w.astype(np.float32) @ columns)
            sums[group] += torch.nn.functional.softplus(margins).sum(1).numpy()
        sums /= self.sizes[:, None]
        return sums

    def derivatives(self, w: Array, scale: bool, offset: bool) -> Derivatives:
        w, count = w.astype(np.float32), 1 + int(scale) + int(offset)
        sums = np.zeros((len(self.sizes), count * len(w), w.shape[1]))
        space = np.empty(count * len(w) * BLOCK_ROWS, np.float32)
        for group, u, columns in self.blocks:
            # For each row, its weights in the three sums: p = σ(margin), p(1 − p) · margin, and ±p(1 − p).
            factors = space[: count * len(w) * len(u)].reshape(count, len(w), len(u))
            margins = np.matmul(w, columns, out=factors[int(scale)])
            p = torch.sigmoid(torch.from_numpy(margins), out=torch.from_numpy(factors[0]))
            if scale:
                slope = torch.addcmul(p, p, p, value=-1).numpy()
                margins *= slope
                if offset:
                    np.multiply(slope, columns[-1], out=factors[2])
            sums[group] += factors.reshape(-1, len(u)) @ u
        means = (sums / self.sizes[:, None, None]).reshape(len(sums), count, *w.shape)
        return means[:, 0], means[:, 1] if scale else None, means[:, 2] if offset else None
