"""The natural bounds of a regression's target, such as zero for a cost."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.privacy import FEWEST_PEOPLE, n_people
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.data.outliers import tamed
from elsewhere.model.stages.stage import Adapted, InnerPredictions, Rules, Site, Stage
from elsewhere.targets import Regression, Target

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph

# How many targets must be missing beyond a bound. Zero is the commonest bound by far, and needs the fewest.
MISSING_AT_ZERO, MISSING_ELSEWHERE = 1, 3
MOST_STEPS = 11  # of a rating scale
PILE = 3  # how many times more rows than its neighbours a value must have for rows to pile up at it
# Round numbers that may be a ceiling, each with the least target that it goes with.
CEILINGS = {0.0: -math.inf, 1.0: -1, 100.0: 0}


@dataclass(frozen=True)
class Bounds(Stage):
    """Clips predictions to bounds that the target cannot cross.

    That no training target crossed a value does not make it a bound: a colder site has temperatures below
    zero. So the residuals must also show that some targets would have crossed it, had they been free to.
    That is a question of which values occur, so the rows' weights play no part.
    """

    low: float = -math.inf
    high: float = math.inf

    kind = "bounds"

    def suits(self, target: Target) -> bool:
        """Return whether the outcome is a real number. Other links keep to their range by themselves."""
        return isinstance(target, Regression)

    def fit(self, inner: InnerPredictions) -> Self:
        """Return the tightest bound on each side for which there is evidence."""
        if len(inner.y) < FEWEST_PEOPLE or not np.isfinite(inner.outputs).all():
            return type(self)()
        least, most = inner.extremes or (inner.y.min(), inner.y.max())
        residuals = tamed(inner.y - inner.outputs)
        offsets = (np.bincount(inner.domain, residuals) / np.bincount(inner.domain).clip(1))[inner.domain]
        centres, distances = inner.outputs + offsets, np.sort(np.abs(residuals - offsets))

        def is_borne_out(bound: float, side: int) -> bool:
            """Return whether enough targets would lie beyond the bound, if residuals were symmetric."""
            shares = 1 - np.searchsorted(distances, side * (bound - centres)) / len(distances)
            return bool(shares.sum() / 2 >= (MISSING_ELSEWHERE if bound else MISSING_AT_ZERO))

        floors, ceilings = list(_scale_ends(inner, least)), list(_scale_ends(inner, most))
        floors += [0.0] if least >= 0 else [-1.0] if least >= -1 and most <= 1 else []
        ceilings += [top for top, bottom in CEILINGS.items() if bottom <= least and most <= top]
        is_share = least >= 0 and most <= 1 and most - least > 0.5  # a free quantity would hardly fit so well
        return type(self)(
            next((each for each in floors if is_borne_out(each, -1)), 0.0 if is_share else -math.inf),
            next((each for each in ceilings if is_borne_out(each, 1)), 1.0 if is_share else math.inf),
        )

    def apply(self, outputs: Array, x: Array | None = None) -> Array:
        """Return the values, clipped to the bounds."""
        return outputs.clip(self.low, self.high)

    def onnx(self, graph: "Graph", outputs: str, x: str | None = None) -> str:
        """Add the clipping to the graph."""
        return graph("Clip", outputs, self.low, self.high)

    def add_to(self, rules: Rules) -> Rules:
        """Return the rules with these bounds, which intervals keep to as well."""
        return replace(rules, bounds=(self.low, self.high))

    def adapt(self, site: Site) -> Adapted:
        """Drop a bound that the site's labels cross, once another stage has found that they are not wild."""
        if site.lesson is None or (wider := self.admitting(*site.lesson.extremes)) == self:
            return Adapted((self,))
        change = (
            f"Bounds: {site.target_name} goes beyond its bounds of training here, so predictions may too."
        )
        return Adapted((wider,), [change])

    def admitting(self, least: float, most: float) -> Self:
        """Return the stage without any bound that these targets cross."""
        return type(self)(
            -math.inf if least < self.low else self.low, math.inf if most > self.high else self.high
        )

    def dump(self, attachments: Attachments) -> Json:
        """Return the bounds, with None for an open side, since JSON has no infinity."""
        sides = {"low": self.low, "high": self.high}
        return {side: bound if math.isfinite(bound) else None for side, bound in sides.items()}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        """Return the stage with the stored bounds."""
        return cls(**{side: stored[side] for side in ("low", "high") if stored[side] is not None})


def _scale_ends(inner: InnerPredictions, extreme: float) -> Iterator[float]:
    """Yield the target's least or greatest value if it ends a short scale, or if rows pile up at it."""
    if n_people(inner.y == extreme, inner.subject) < FEWEST_PEOPLE:
        return
    values, counts = np.unique(inner.y, return_counts=True)
    inwards = counts if values[0] == extreme else counts[::-1]
    if len(values) > 1 and (len(values) <= MOST_STEPS or inwards[0] >= PILE * inwards[1:4].mean()):
        yield float(extreme)
