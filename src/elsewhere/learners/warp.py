"""Bending each column so that its tails cannot sway a smooth model."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from elsewhere.core.streams import spaced
from elsewhere.core.types import Array

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph

NONE, CLIP, RANKS = WARPS = ("none", "clip", "ranks")
CLIPPED_AT = 2.5  # standard deviations
KNOTS, SAMPLE_ROWS = 25, 20_000


@dataclass(frozen=True)
class Warp:
    """For each column, a rising line through some points, which is flat beyond its ends.

    >>> x = np.array([[0.0], [1.0], [2.0], [1000.0]])
    >>> Warp.fit(x, "ranks")(x).round(1).ravel().tolist()
    [-1.2, -0.3, 0.3, 1.2]

    Attributes:
        knots, levels: the points, `[columns, points]` each. With no points, nothing is changed.
    """

    knots: Array
    levels: Array

    @classmethod
    def fit(cls, x: Array, how: str) -> "Warp":
        """`clip` bounds each column, and `ranks` makes it about normal. One of two values stays as it is."""
        if how == NONE:
            return UNWARPED
        rising = np.sort(spaced(x, SAMPLE_ROWS).T.astype(float), axis=1)
        ends = rising[:, [0, -1]]
        is_binary = ((rising == ends[:, :1]) | (rising == ends[:, 1:])).all(1, keepdims=True)
        if how == CLIP:
            reach = CLIPPED_AT * rising.std(1, keepdims=True) * [-1, 1]
            knots = np.where(
                is_binary, ends, (rising.mean(1, keepdims=True) + reach).clip(ends[:, :1], ends[:, 1:])
            )
            return cls(knots, knots)
        count, normal = rising.shape[1], NormalDist()
        shares = np.array([0, *map(normal.cdf, np.linspace(-CLIPPED_AT, CLIPPED_AT, KNOTS - 2)), 1])
        knots = rising[:, np.round(shares * (count - 1)).astype(int)]
        ranks = [
            sum(np.searchsorted(column, at, side) for side in ("left", "right")) / (2 * count)
            for column, at in zip(rising, knots, strict=True)
        ]
        levels = np.vectorize(normal.inv_cdf)(ranks).clip(-CLIPPED_AT, CLIPPED_AT)
        return cls(knots, np.where(is_binary, knots, levels))

    def __call__(self, x: Array, precision: type[np.floating] = np.float64) -> Array:
        """The warped rows in that `precision`. With no points, it is `x` itself."""
        if self.knots.size == 0:
            return x
        warped = np.empty(x.shape, precision)
        if self.knots.shape[1] == 2:
            return x.clip(self.knots[:, 0], self.knots[:, 1], warped)
        for place, column in enumerate(x.T):
            warped[:, place] = np.interp(column, self.knots[place], self.levels[place])
        return warped

    def onnx(self, graph: "Graph", x: str) -> str:
        """From doubles to doubles, as a sum of ramps."""
        if self.knots.size == 0:
            return x
        widths = np.diff(self.knots)
        along = graph(
            "Div",
            graph("Sub", graph("Unsqueeze", x, [2]), self.knots[:, :-1]),
            np.where(widths > 0, widths, 1),
        )
        rises = graph("Mul", graph("Clip", along, 0.0, 1.0), np.diff(self.levels))
        return graph("Add", graph("ReduceSum", rises, [2], keepdims=0), self.levels[:, 0])

    def arrays(self) -> dict[str, Array]:
        return {"knots": self.knots, "levels": self.levels}

    @classmethod
    def of_arrays(cls, arrays: dict[str, Array]) -> "Warp":
        """A model of format 1 has none."""
        return cls(arrays["knots"], arrays["levels"]) if "knots" in arrays else UNWARPED


UNWARPED = Warp(np.zeros((0, 0)), np.zeros((0, 0)))
