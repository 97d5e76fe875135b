"""How images of more than 8 bits become bytes: on one scale for a whole data set."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from elsewhere.core.types import Array, Json

USUAL_WHITES = (1, 255, 4095, 65535)  # floats may run to 1, and scanners keep 12 bits in 16
LEAST_SHARE = 0.2  # of a scale that the data must span, so that about 50 levels are left
NO_DATA, LARGEST = (-9999, -32768), 1e30  # what maps and satellites write for a missing pixel
FLAT_LEVELS = 4
OTHER_UNITS = 255 / FLAT_LEVELS  # a range this many times as wide as another would leave that one flat


class Extent(NamedTuple):
    """An image's least and greatest value, and between them the first and 99th percentile."""

    least: float
    low: float
    high: float
    most: float
    is_float: bool

    @classmethod
    def of(cls, values: Array) -> Self:
        is_float, values = values.dtype.kind == "f", _as_floats(values)
        known = values[(np.abs(values) < LARGEST) & ~np.isin(values, NO_DATA)]
        if len(known) == 0:
            return cls(0.0, 0.0, 0.0, 0.0, is_float)
        least, low, high, most = np.quantile(known, [0, 0.01, 0.99, 1], method="nearest").tolist()
        return cls(least, low, high, most, is_float)


@dataclass(frozen=True)
class Scale:
    """Maps the values of 16-bit and floating-point images to bytes, and clips those beyond its ends.

    Attributes:
        black, white: the values that become 0 and 255.
        of_floats: a second scale, where the floating-point images were in other units than the rest.
        beside_bytes: whether the data set had images of 8 bits too.
    """

    black: float
    white: float
    of_floats: "Scale | None" = None
    beside_bytes: bool = False

    def __str__(self) -> str:
        text = f"from {self.black:g} (black) to {self.white:g} (white)"
        return f"{text}, or for floating-point images {self.of_floats}" if self.of_floats else text

    @property
    def width(self) -> float:
        return self.white - self.black

    @property
    def is_usual(self) -> bool:
        """Whether an image saved in 8 bits would look as it does on this scale."""
        return self.black == 0 and self.white in USUAL_WHITES

    def dump(self) -> Json:
        """Its entry in a model's file."""
        return {
            "black": self.black,
            "white": self.white,
            "of_floats": self.of_floats.dump() if self.of_floats else None,
            "beside_bytes": self.beside_bytes,
        }

    @classmethod
    def restore(cls, stored: Json) -> Self:
        """From what `dump` gave."""
        return cls(
            black=stored["black"],
            white=stored["white"],
            of_floats=cls.restore(stored["of_floats"]) if stored["of_floats"] else None,
            beside_bytes=stored["beside_bytes"],
        )

    @classmethod
    def fitting(cls, extents: list[Extent]) -> Self:
        """One scale for all, unless floats, such as 0 to 1, are in other units than the whole numbers."""
        floats, whole = ([each for each in extents if each.is_float == kind] for kind in (True, False))
        if floats and whole:
            of_floats, of_whole = cls._spanning(floats), cls._spanning(whole)
            if not 1 / OTHER_UNITS < of_floats.width / of_whole.width < OTHER_UNITS:
                return replace(of_whole, of_floats=of_floats)
        return cls._spanning(extents)

    @classmethod
    def _spanning(cls, extents: list[Extent]) -> Self:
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
        """The usual scale that holds one image, for a model that has no scale of its own."""
        most = np.nan_to_num(values).max()
        return cls(0, next((white for white in USUAL_WHITES if most <= white), USUAL_WHITES[-1]))

    def for_type(self, is_float: bool) -> "Scale":
        """The scale that applies to a floating-point image, or to a whole-numbered one."""
        return self.of_floats if self.of_floats and is_float else self

    def as_bytes(self, values: Array) -> Array:
        """An image's values as `uint8`. NaN becomes black."""
        scale = self.for_type(values.dtype.kind == "f")
        inside = np.nan_to_num(_as_floats(values), nan=scale.black).clip(scale.black, scale.white)
        levels: Array = (inside - scale.black) * (255 / scale.width)
        return levels.round().clip(0, 255).astype(np.uint8)

    def instructions(self) -> str:
        """`as_bytes` in words, for those who serve an exported model."""
        steps = f"first map {self.black} to 0 and {self.white} to 255"
        if self.of_floats:
            steps += f" (if it holds floats, {self.of_floats.black} and {self.of_floats.white})"
        return f"In an image of more than 8 bits, {steps}, clip, and round. NaN is 0."

    def holds(self, extent: Extent) -> bool:
        """Whether no pixel at all is clipped."""
        scale = self.for_type(extent.is_float)
        return scale.black <= extent.least and extent.most <= scale.white

    def clips(self, extent: Extent) -> bool:
        """Whether more than stray pixels lie well outside the scale."""
        scale = self.for_type(extent.is_float)
        return extent.low < scale.black - scale.width / 10 or extent.high > scale.white + scale.width / 10

    def loses(self, extent: Extent) -> bool:
        """Return whether an image that shows something is left blank, or with most of its range clipped."""
        scale = self.for_type(extent.is_float)
        shown = min(extent.high, scale.white) - max(extent.low, scale.black)
        is_clipped = extent.low < extent.high and 4 * shown < extent.high - extent.low
        return is_clipped or 0 < 255 * (extent.most - extent.least) < scale.width

    def flattens(self, extent: Extent) -> bool:
        """Whether an image that shows something is left with hardly any levels."""
        return 0 < OTHER_UNITS * (extent.most - extent.least) < self.for_type(extent.is_float).width


def _as_floats(values: Array) -> Array:
    return values.astype(np.result_type(values.dtype, np.float32), copy=False)


def _range_without_strays(extents: list[Extent]) -> tuple[float, float]:
    """Strays are a few pixels, in a few images, that lie further from all the rest than the rest is wide."""
    least, low, high, most = _without_other_units(np.array(extents)[:, :4]).T
    bottom = min(low.min(), np.quantile(least, 0.1, method="higher"))
    top = max(high.max(), np.quantile(most, 0.9, method="lower"))
    reach = (top - bottom) or np.inf
    return (
        float(least.min(where=least >= bottom - reach, initial=bottom)),
        float(most.max(where=most <= top + reach, initial=top)),
    )


def _without_other_units(extents: Array) -> Array:
    """Leave out the few images, a tenth at most on each side, that would leave all the others flat."""
    least, low, high, most = extents.T
    bottom, top = np.quantile(least, 0.1, method="lower"), np.quantile(most, 0.9, method="higher")
    reach = OTHER_UNITS * (top - bottom) or np.inf
    return np.compress((low >= top - reach) & (high <= bottom + reach), extents, axis=0)
