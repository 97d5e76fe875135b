"""A column of dates and times."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.features.base import Featurizer
from elsewhere.features.number import NumberFeaturizer
from elsewhere.io import cells
from elsewhere.io.kinds import DATE

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph

YEAR_DAYS = 365.2425


@dataclass(frozen=True)
class DateFeaturizer(Featurizer):
    """Takes a time apart into numbers, each of which has a featurizer of its own.

    Attributes:
        parts: for the days since 1970, the place in the year as a sine and cosine, the weekday and the hour.
    """

    parts: tuple[NumberFeaturizer, ...] = ()

    kind = DATE

    def fit(self, column: Array, person: Array | None = None) -> Self:
        """Return a copy with a fitted featurizer for each part of the times."""
        part = NumberFeaturizer(self.name)
        return replace(self, parts=tuple(part.fit(values, person) for values in _taken_apart(column)))

    @property
    def is_used(self) -> bool:
        return self.parts[0].is_used

    @property
    def had_gaps(self) -> bool:
        return self.parts[0].had_gaps

    def for_training(self, column: Array, person: Array | None) -> Array:
        """Return the times with the wild ones missing, unless enough people have one to learn from."""
        days = self.parts[0].for_training(cells.days(column), person)
        return np.where(np.isnan(days), np.datetime64("NaT"), column)

    def transform(self, column: Array) -> Array:
        pairs = zip(self.parts, _taken_apart(column), strict=True)
        return np.hstack([part.transform(values) for part, values in pairs])

    def raw(self, column: Array) -> Array:
        return np.column_stack(_taken_apart(column))

    def strange(self, column: Array) -> tuple[Array, str]:
        return self.parts[0].strange(cells.days(column))[0], "far from the dates of training"

    def dump(self, attachments: Attachments) -> Json:
        return {"name": self.name, "parts": [part.dump(attachments) for part in self.parts]}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        return cls(stored["name"], tuple(NumberFeaturizer.restore(p, attachments) for p in stored["parts"]))

    def onnx_input(self, graph: "Graph", marks: list[str]) -> str:
        about = "double [rows]: days since 1970-01-01, with fractions, by the local clock; NaN if missing"
        return graph("Unsqueeze", graph.input(self.name, np.float64, about), [1])

    def onnx_transform(self, graph: "Graph", column: str) -> str:
        pairs = zip(self.parts, _onnx_taken_apart(graph, column), strict=True)
        return graph("Concat", *(part.onnx_transform(graph, values) for part, values in pairs), axis=1)

    def onnx_raw(self, graph: "Graph", column: str) -> str:
        return graph.cast(graph("Concat", *_onnx_taken_apart(graph, column), axis=1), np.float32)


def _taken_apart(times: Array) -> list[Array]:
    days = cells.days(times)
    turn, seconds = 2 * np.pi * days / YEAR_DAYS, np.round(days * 86400)
    return [days, np.sin(turn), np.cos(turn), np.floor(seconds / 86400) % 7, np.floor(seconds / 3600) % 24]


def _onnx_taken_apart(graph: "Graph", days: str) -> list[str]:
    def floor(value: str, divisor: float) -> str:
        return graph("Floor", graph("Div", value, float(divisor)))

    def cycle(unit: int, length: int) -> str:
        count = floor(seconds, unit)
        return graph("Sub", count, graph("Mul", floor(count, length), float(length)))

    seconds, years = graph("Round", graph("Mul", days, 86400.0)), graph("Div", days, YEAR_DAYS)
    # Runtimes have the cosine in single precision only, so whole years go first.
    turn = graph.cast(graph("Mul", graph("Sub", years, graph("Floor", years)), 2 * np.pi), np.float32)
    sine, cosine = (graph.cast(graph(name, turn), np.float64) for name in ("Sin", "Cos"))
    return [days, sine, cosine, cycle(86400, 7), cycle(3600, 24)]
