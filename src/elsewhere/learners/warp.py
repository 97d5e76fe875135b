"""Bending each column so that its tails cannot sway a smooth model."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from elsewhere.core.inputs import spaced
from elsewhere.core.privacy import FEWEST_PEOPLE, likely_extremes, pooled_quantiles
from elsewhere.core.types import Array

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph

NONE, CLIP, RANKS = WARPS = ("none", "clip", "ranks")
CLIPPED_AT = 2.5  # standard deviations
KNOTS, SAMPLE_ROWS = 25, 20_000
FEWEST_FOR_QUANTILES = 4 * FEWEST_PEOPLE


@dataclass(frozen=True)
class Warp:
    """For each column, a rising line through some points, which is flat beyond its ends.

    >>> x = np.arange(100.0)[:, None] ** 3
    >>> Warp.fit(x, "ranks")(x[[0, 16, 50, 99]]).round(1).ravel().tolist()
    [-1.9, -1.0, 0.0, 2.2]

    Attributes:
        knots, levels: the points, `[columns, points]` each. With no points, nothing is changed.
    """

    knots: Array
    levels: Array

    @classmethod
    def fit(cls, x: Array, how: str, person: Array | None = None) -> "Warp":
        """Return a warp that bounds each column (`clip`) or makes it about normal (`ranks`).

        A column of two values stays as it is. Each knot is a mean of five or more people's values.
        """
        if how == NONE:
            return UNWARPED
        sample = spaced(x, SAMPLE_ROWS).astype(float)
        person = None if person is None else spaced(person, SAMPLE_ROWS)
        bounds = sample.mean(0)[:, None] + CLIPPED_AT * sample.std(0)[:, None] * [-1, 1]
        if len(sample if person is None else np.unique(person)) < FEWEST_FOR_QUANTILES:
            return cls(bounds, bounds)
        is_binary = ((sample == sample.min(0)) | (sample == sample.max(0))).all(0)[:, None]
        ends = likely_extremes(sample, person).T
        if how == CLIP:
            knots = np.where(is_binary, ends, bounds.clip(ends[:, :1], ends[:, 1:]))
            return cls(knots, knots)
        rising, count, normal = np.sort(sample.T), len(sample), NormalDist()
        shares = list(map(normal.cdf, np.linspace(-CLIPPED_AT, CLIPPED_AT, KNOTS - 2)))
        knots = np.c_[ends[:, 0], pooled_quantiles(sample, shares, person).T, ends[:, 1]]
        ranks = [
            sum(np.searchsorted(column, at, side) for side in ("left", "right")) / (2 * count)
            for column, at in zip(rising, knots, strict=True)
        ]
        quantiles = np.vectorize(normal.inv_cdf)(np.clip(ranks, 0.5 / count, 1 - 0.5 / count))
        return cls(knots, np.where(is_binary, knots, quantiles.clip(-CLIPPED_AT, CLIPPED_AT)))

    def __call__(self, x: Array, precision: type[np.floating] = np.float64) -> Array:
        """Return the warped rows in some `precision`. A warp without points returns `x` itself."""
        if self.knots.size == 0:
            return x
        warped = np.empty(x.shape, precision)
        if self.knots.shape[1] == 2:
            return x.clip(self.knots[:, 0], self.knots[:, 1], warped)
        for place, column in enumerate(x.T):
            warped[:, place] = np.interp(column, self.knots[place], self.levels[place])
        return warped

    def onnx(self, graph: "Graph", x: str) -> str:
        """Add the warp to an ONNX graph as a sum of ramps, from doubles to doubles."""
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
        """Return the arrays to store, by name."""
        return {"knots": self.knots, "levels": self.levels}

    @classmethod
    def of_arrays(cls, arrays: dict[str, Array]) -> "Warp":
        """Return the warp among some stored arrays. A model of format 1 has no warp."""
        return cls(arrays["knots"], arrays["levels"]) if "knots" in arrays else UNWARPED


UNWARPED = Warp(np.zeros((0, 0)), np.zeros((0, 0)))
