"""How images of more than 8 bits become bytes: on one scale for a whole data set."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from elsewhere.core.types import Array

USUAL_WHITES = (1, 255, 4095, 65535)  # floats may run to 1, and scanners keep 12 bits in 16
LEAST_SHARE = 0.2  # of a scale that the data must span, so that about 50 levels are left
NO_DATA, LARGEST = (-9999, -32768), 1e30  # what maps and satellites write for a missing pixel
FLAT_LEVELS = 4


class Extent(NamedTuple):
    """An image's least and greatest value, and between them the first and 99th percentile."""

    least: float
    low: float
    high: float
    most: float

    @classmethod
    def of(cls, values: Array) -> Self:
        known = values[(np.abs(values) < LARGEST) & ~np.isin(values, NO_DATA)]
        if len(known) == 0:
            return cls(0.0, 0.0, 0.0, 0.0)
        return cls(*np.quantile(known, [0, 0.01, 0.99, 1], method="nearest").tolist())


@dataclass(frozen=True)
class Scale:
    """The values that become 0 and 255. Those beyond them are clipped."""

    black: float
    white: float

    def __str__(self) -> str:
        return f"from {self.black:g} (black) to {self.white:g} (white)"

    @classmethod
    def fitting(cls, extents: list[Extent]) -> Self:
        """A usual scale if the images fill enough of one, and else their own range."""
        least, most = _range_without_strays(extents)
        white = next((white for white in USUAL_WHITES if most <= white), most)
        if least == most:
            return cls(min(least, 0), white)
        if least >= 0 and most - least >= LEAST_SHARE * white:
            return cls(0, white)
        if least >= 0 and most - least >= LEAST_SHARE * most:
            return cls(0, most)
        return cls(least, most)

    @classmethod
    def guessed(cls, values: Array) -> Self:
        """For one image alone, where a model has no scale of its own."""
        most = np.nan_to_num(values).max()
        return cls(0, next((white for white in USUAL_WHITES if most <= white), USUAL_WHITES[-1]))

    def as_bytes(self, values: Array) -> Array:
        inside = np.nan_to_num(values, nan=self.black).clip(self.black, self.white)
        levels: Array = (inside - self.black) * (255 / (self.white - self.black))
        return levels.round().clip(0, 255).astype(np.uint8)

    def instructions(self) -> str:
        """`as_bytes` in words, for those who serve an exported model."""
        return (
            f"In an image of more than 8 bits, first map {self.black} to 0 and {self.white} to 255, "
            "clip, and round. NaN is 0."
        )

    def clips(self, extent: Extent) -> bool:
        """Whether more than stray pixels lie well outside the scale."""
        margin = (self.white - self.black) / 10
        return extent.low < self.black - margin or extent.high > self.white + margin

    def flattens(self, extent: Extent) -> bool:
        """Whether an image that shows something is left with hardly any levels."""
        return 0 < 255 * (extent.most - extent.least) < FLAT_LEVELS * (self.white - self.black)


def _range_without_strays(extents: list[Extent]) -> tuple[float, float]:
    """Strays are a few pixels, in a few images, that lie further from all the rest than the rest is wide."""
    least, low, high, most = np.transpose(extents)
    bottom = min(low.min(), np.quantile(least, 0.1, method="higher"))
    top = max(high.max(), np.quantile(most, 0.9, method="lower"))
    reach = (top - bottom) or np.inf
    return (
        float(least.min(where=least >= bottom - reach, initial=bottom)),
        float(most.max(where=most <= top + reach, initial=top)),
    )
