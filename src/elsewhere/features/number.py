"""A column of numbers."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.data.outliers import TAIL, Extent, count_unusual, known_in_order
from elsewhere.features.base import Featurizer
from elsewhere.io import cells
from elsewhere.io.kinds import NUMBER

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph

MOST_LEVELS = 24
FARTHEST = 1e6  # standard deviations; keeps float32 finite
LARGEST_FLOAT = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class NumberFeaturizer(Featurizer):
    """Standardises a number. A missing or wild cell becomes the mean, with a flag if training had any.

    >>> dose = NumberFeaturizer("dose").fit(np.array([1.0, 3.0, np.nan]))
    >>> dose.transform(np.array([3.0, np.nan])).tolist()
    [[1.0, 0.0], [0.0, 1.0]]

    Attributes:
        levels: a few whole numbers may be amounts or codes, such as a type of pain. Each gets a flag as
            well, so that a learner can read them either way.
        flagged: whether there is a flag for missing cells.
        range: the lowest and highest of training's ordinary values, or nothing if they did not vary.
        margin: see `Extent`. With none, as in format 1, no value is wild.
    """

    mean: float = 0.0
    scale: float = 0.0
    levels: tuple[float, ...] = ()
    flagged: bool = False
    range: tuple[float, ...] = ()
    margin: float | None = None

    kind = NUMBER

    def fit(self, column: Array) -> Self:
        rising = known_in_order(column)
        if len(rising) == 0 or rising[0] == rising[-1] or rising.std() == 0:
            # Nothing was learnt of it, so it must stay silent.
            return type(self)(self.name, flagged=0 < len(rising) < len(column))
        extent = Extent.of(rising)
        rising = rising[~extent.is_wild(rising)].clip(*extent.bounds)
        distinct = rising[np.diff(rising, prepend=-np.inf) > 0]
        are_levels = 2 < len(distinct) <= MOST_LEVELS and not (distinct % 1).any()
        return type(self)(
            self.name,
            mean=float(rising.mean()),
            scale=1 / _spread(rising),
            levels=tuple(distinct.tolist()) if are_levels else (),
            flagged=len(rising) < len(column),
            range=(extent.low, extent.high),
            margin=extent.margin,
        )

    @property
    def is_used(self) -> bool:
        return bool(self.range)

    @property
    def had_gaps(self) -> bool:
        return self.flagged

    @property
    def extent(self) -> Extent | None:
        return None if self.margin is None else Extent(self.range[0], self.range[1], self.margin)

    def transform(self, column: Array) -> Array:
        values = bounded = column
        if extent := self.extent:
            values = np.where(extent.is_wild(values), np.nan, values)
            bounded = values.clip(*extent.bounds)
        is_missing = np.isnan(values)
        scaled = np.where(is_missing, 0, (bounded - self.mean) * self.scale).clip(-FARTHEST, FARTHEST)
        flags = [values == level for level in self.levels]
        return np.column_stack([scaled, *flags, is_missing] if self.flagged else [scaled, *flags])

    def raw(self, column: Array) -> Array:
        return column.clip(-LARGEST_FLOAT, LARGEST_FLOAT)[:, None]

    def strange(self, column: Array) -> tuple[Array, str]:
        """The cells that lie beyond training's range by more than half its width."""
        if not self.range:
            return super().strange(column)
        low, high = self.range
        what = f"far outside the {low:g} to {high:g} of training"
        far: Array = np.abs(column - (low + high) / 2) > high - low
        if far.any() and (extent := self.extent) and extent.is_wild(column[far]).all():
            what += ", and read as missing,"
        return far, what

    def dump(self, attachments: Attachments) -> Json:
        return {
            "name": self.name,
            "mean": self.mean,
            "scale": self.scale,
            "levels": list(self.levels),
            "flagged": self.flagged,
            "range": list(self.range),
            "margin": self.margin,
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        return cls(
            stored["name"],
            mean=stored["mean"],
            scale=stored["scale"],
            levels=tuple(stored["levels"]),
            flagged=stored["flagged"],
            range=tuple(stored["range"]),
            margin=stored["margin"],
        )

    def onnx_input(self, graph: "Graph", marks: list[str]) -> str:
        values = graph("Unsqueeze", graph.input(self.name, np.float64, "double [rows]; NaN if missing"), [1])
        for mark in marks:
            if re.fullmatch(cells.NUMBER, mark.lower()):
                values = graph("Where", graph("Equal", values, float(mark)), np.nan, values)
        return values

    def onnx_transform(self, graph: "Graph", column: str) -> str:
        values = bounded = column
        if extent := self.extent:
            lowest, highest = extent.limits
            is_wild = graph("Or", graph("Less", values, lowest), graph("Greater", values, highest))
            values, bounded = graph("Where", is_wild, np.nan, values), graph("Clip", values, *extent.bounds)
        is_missing = graph("Not", graph("Equal", values, values))
        scaled = graph("Where", is_missing, 0.0, graph("Mul", graph("Sub", bounded, self.mean), self.scale))
        blocks = [graph("Clip", scaled, -FARTHEST, FARTHEST)]
        if self.levels:
            blocks.append(graph("Equal", values, np.array(self.levels, float)))
        if self.flagged:
            blocks.append(is_missing)
        return graph("Concat", *(graph.cast(block, np.float32) for block in blocks), axis=1)

    def onnx_raw(self, graph: "Graph", column: str) -> str:
        return graph.cast(column, np.float32)


def _spread(rising: Array) -> float:
    """The standard deviation, or more for a sparse column, whose few other values it would magnify."""
    deviation, unusual = float(rising.std()), count_unusual(rising)
    if unusual > TAIL * len(rising):
        return deviation or 1.0
    return max(deviation, float((rising[-1] - rising[0]) / np.sqrt(unusual)))
