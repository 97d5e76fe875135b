"""The natural bounds of a regression's target, such as zero for a cost."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.privacy import FEWEST_PEOPLE, n_people
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.data.outliers import tamed
from elsewhere.model.stages.stage import InnerPredictions, Stage
from elsewhere.targets import Target

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph

# How many targets must be missing beyond a bound. Zero is the commonest bound by far, and needs the fewest.
MISSING_AT_ZERO, MISSING_ELSEWHERE = 1, 3
MOST_STEPS = 11  # of a rating scale
PILE = 3  # times the rows of a neighbouring value


@dataclass(frozen=True)
class Bounds(Stage):
    """Clips predictions to bounds that the target cannot cross.

    That no training target crossed a value does not make it a bound: a colder site has temperatures below
    zero. So the model's errors must also show that some targets would have crossed it, had they been free to.
    """

    low: float = -math.inf
    high: float = math.inf

    kind = "bounds"

    def suits(self, task: Target) -> bool:
        """Return whether the task is a regression."""
        return not task.classes

    def fit(self, inner: InnerPredictions) -> Self:
        """Return the tightest bound on each side for which there is evidence."""
        if len(inner.y) < FEWEST_PEOPLE or not np.isfinite(inner.outputs).all():
            return type(self)()
        least, most = inner.extremes or (inner.y.min(), inner.y.max())
        errors = tamed(inner.y - inner.outputs)
        offsets = (np.bincount(inner.domain, errors) / np.bincount(inner.domain).clip(1))[inner.domain]
        centres, distances = inner.outputs + offsets, np.sort(np.abs(errors - offsets))

        def is_borne_out(bound: float, side: int) -> bool:
            """Return whether enough targets would lie beyond the bound, if errors went either way alike."""
            shares = 1 - np.searchsorted(distances, side * (bound - centres)) / len(distances)
            return bool(shares.sum() / 2 >= (MISSING_ELSEWHERE if bound else MISSING_AT_ZERO))

        floors, ceilings = list(_scale_ends(inner, least)), list(_scale_ends(inner, most))
        floors += [0.0] if least >= 0 else [-1.0] if least >= -1 and most <= 1 else []
        ceilings += [
            top
            for bottom, top in [(-math.inf, 0.0), (-1, 1.0), (0, 100.0)]
            if bottom <= least and most <= top
        ]
        is_share = least >= 0 and most <= 1 and most - least > 0.5  # a free quantity would hardly fit so well
        return type(self)(
            next((each for each in floors if is_borne_out(each, -1)), 0.0 if is_share else -math.inf),
            next((each for each in ceilings if is_borne_out(each, 1)), 1.0 if is_share else math.inf),
        )

    def admitting(self, y: Array) -> Self:
        """Return the stage without any bound that a site's own targets have crossed."""
        return type(self)(
            -math.inf if (y < self.low).any() else self.low, math.inf if (y > self.high).any() else self.high
        )

    def apply(self, outputs: Array, x: Array | None = None) -> Array:
        """Return the values, clipped to the bounds."""
        return outputs.clip(self.low, self.high)

    def onnx(self, graph: "Graph", outputs: str, x: str | None = None) -> str:
        """Add `apply` to the graph."""
        return graph("Clip", outputs, self.low, self.high)

    def dump(self, attachments: Attachments) -> Json:
        """Return the bounds, with None for an open side, since JSON has no infinity."""
        sides = {"low": self.low, "high": self.high}
        return {side: bound if math.isfinite(bound) else None for side, bound in sides.items()}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        """Return the stage that `dump` described."""
        return cls(**{side: stored[side] for side in ("low", "high") if stored[side] is not None})


def _scale_ends(inner: InnerPredictions, extreme: float) -> Iterator[float]:
    """Yield the target's least or greatest value if it ends a short scale, or if rows pile up at it."""
    if n_people(inner.y == extreme, inner.subject) < FEWEST_PEOPLE:
        return
    values, counts = np.unique(inner.y, return_counts=True)
    inwards = counts if values[0] == extreme else counts[::-1]
    if len(values) > 1 and (len(values) <= MOST_STEPS or inwards[0] >= PILE * inwards[1:4].mean()):
        yield float(extreme)
