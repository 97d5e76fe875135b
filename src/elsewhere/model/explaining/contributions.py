"""Outputs as a baseline plus a term for each column, and how they stay so through a further function."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from elsewhere.core.types import Array

STEPS = 8  # in which several outputs move from the baseline to the row, taking turns
NUDGE = 1e-7  # the least move, relative to the output, from which a slope is measured


class Contributions(NamedTuple):
    """Some rows' outputs, which are the `baseline` `[rows, k]` plus the `terms` `[rows, columns, k]`."""

    baseline: Array
    terms: Array

    @classmethod
    def around(cls, baseline: Array, terms: Array) -> "Contributions":
        """Return the terms with one baseline `[k]` for all the rows."""
        return cls(np.tile(baseline.astype(float), (len(terms), 1)), terms)

    @property
    def total(self) -> Array:
        """Return the outputs `[rows, k]`."""
        return np.asarray(self.baseline + self.terms.sum(1))

    def without_rounding(self, outputs: Array) -> "Contributions":
        """Return terms that add up to the outputs in every digit. Each takes its share of the error."""
        sizes = np.abs(self.terms)
        shares = sizes / sizes.sum(1, keepdims=True).clip(np.finfo(float).tiny)
        return self._replace(terms=self.terms + shares * (outputs - self.total)[:, None])

    def through(self, function: Callable[[Array], Array]) -> "Contributions":
        """Return the contributions to a function of each row's outputs, such as a link or a stage.

        The terms are multiplied by the function's mean slopes on the way from the baseline to the outputs.
        That is exact for a linear function. For any other it scales the terms so that they still add up.

        >>> doses = Contributions.around(np.zeros(1), np.array([[[3.0], [1.0]]]))
        >>> doses.through(lambda outputs: outputs.clip(max=2)).terms.ravel().tolist()
        [1.5, 0.5]
        """

        def at(outputs: Array) -> Array:
            return np.array(function(outputs), float).reshape(len(outputs), -1)

        start, now = self.baseline, self.baseline.copy()
        least, moves = NUDGE * np.maximum(np.abs(finite(start)), 1), self.terms.sum(1)
        moves = np.where(np.abs(moves) < least, least, moves)
        places, steps = np.flatnonzero(np.isfinite(start[0])), STEPS if start.shape[1] > 1 else 1
        last = baseline = at(now)
        changes = np.zeros((*moves.shape, baseline.shape[1]))
        for step in range(1, steps + 1):
            for place in places if step % 2 else places[::-1]:
                now[:, place] = start[:, place] + moves[:, place] * (step / steps)
                last, before = at(now), last
                changes[:, place] += finite(last) - finite(before)
        return Contributions(baseline, self.terms @ (changes / moves[:, :, None]))


def finite(outputs: Array) -> Array:
    """Return the outputs with zero for the logit -inf of a class that training lacked, which never moves."""
    return np.where(np.isneginf(outputs), 0.0, outputs)
