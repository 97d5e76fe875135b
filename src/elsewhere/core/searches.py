"""The values that a search may give a setting."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from elsewhere.core.seeds import generator

Value: TypeAlias = bool | int | float | str


@dataclass(frozen=True)
class Between:
    """A range to search. Draws are log-uniform, or uniform if it starts at 0."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:.12g}..{self.high:.12g}"

    def first(self, default: Value) -> Value:
        return self._clipped(float(default))

    def draw(self, seed: int, name: str, trial: int) -> Value:
        rng, ends = generator(seed, name, trial), (self.low, self.high)
        value = math.exp(rng.uniform(*np.log(ends))) if self.low else rng.uniform(*ends)
        return self._clipped(float(f"{value:.3g}"))

    def _clipped(self, value: float) -> float:
        return min(max(value, self.low), self.high)


@dataclass(frozen=True)
class From(Between):
    """A range whose first trial is `start`, which may lie outside it.

    Attributes:
        drawn_as: another setting's name. With that setting's range, it then has the same draws.
    """

    start: float
    drawn_as: str = ""

    def first(self, default: Value) -> Value:
        return float(self.start)

    def draw(self, seed: int, name: str, trial: int) -> Value:
        return super().draw(seed, self.drawn_as or name, trial)


@dataclass(frozen=True)
class OneOf:
    """Options to search. Each is tried once before any twice: first as listed, and then shuffled."""

    options: tuple[Value, ...]

    def __str__(self) -> str:
        return ",".join(map(str, self.options))

    def first(self, default: Value) -> Value:
        return self.options[0]

    def draw(self, seed: int, name: str, trial: int) -> Value:
        lap, place = divmod(trial, len(self.options))
        return self.options[
            generator(seed, name, lap).permutation(len(self.options))[place] if lap else place
        ]


Search: TypeAlias = Between | OneOf
