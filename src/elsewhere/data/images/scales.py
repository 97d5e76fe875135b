"""Turns images of more than 8 bits into bytes, on one scale for a whole data set.

If each image were scaled by its own range, a dim image would look like a bright one.
"""

from dataclasses import asdict, dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from elsewhere.core.types import Array, Json

USUAL_WHITES = (1, 255, 4095, 65535)  # floats may run to 1, and scanners keep 12 bits in 16
LEAST_SHARE = 0.2  # of a scale that the data must span, so that about 50 levels are left
NO_DATA, LARGEST = (-9999, -32768), 1e30  # what maps and satellites write for a missing pixel
FLAT_LEVELS = 4  # an image with fewer grey levels shows nothing
OTHER_UNITS = 255 / FLAT_LEVELS  # a range this many times as wide as another would leave that one flat


class PixelRange(NamedTuple):
    """An image's least value, its 1st and 99th percentile, and its greatest value."""

    least: float
    low: float
    high: float
    most: float
    is_float: bool

    @classmethod
    def of(cls, values: Array) -> Self:
        """Return the range of an image's values, leaving out NaN, infinity and marks for missing pixels."""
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
        """Return the distance from black to white."""
        return self.white - self.black

    @property
    def is_usual(self) -> bool:
        """Return whether an image that was saved in 8 bits would look as it does on this scale."""
        return self.black == 0 and self.white in USUAL_WHITES

    def dump(self) -> Json:
        """Return the entry in a model's file, which has the fields under their own names."""
        return asdict(self)

    @classmethod
    def restore(cls, stored: Json) -> Self:
        """Return the scale that `dump` described."""
        of_floats = cls.restore(stored["of_floats"]) if stored["of_floats"] else None
        return cls(stored["black"], stored["white"], of_floats, stored["beside_bytes"])

    @classmethod
    def fitting(cls, spans: list[PixelRange]) -> Self:
        """Return the scale for a data set's images. Floats in other units get a second scale inside it."""
        floats, whole = ([each for each in spans if each.is_float == kind] for kind in (True, False))
        if floats and whole:
            of_floats, of_whole = cls._spanning(floats), cls._spanning(whole)
            if not 1 / OTHER_UNITS < of_floats.width / of_whole.width < OTHER_UNITS:
                return replace(of_whole, of_floats=of_floats)
        return cls._spanning(spans)

    @classmethod
    def _spanning(cls, spans: list[PixelRange]) -> Self:
        """Return a usual scale if the images fill enough of it, and else their own range."""
        least, most = _range_without_strays(spans)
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
        """Return the smallest usual scale that holds one image, for a model that has no scale."""
        most = np.nan_to_num(values).max()
        return cls(0, next((white for white in USUAL_WHITES if most <= white), USUAL_WHITES[-1]))

    def for_type(self, is_float: bool) -> "Scale":
        """Return the scale that applies to an image of floats, or to an image of whole numbers."""
        return self.of_floats if self.of_floats and is_float else self

    def as_bytes(self, values: Array) -> Array:
        """Return an image's values as `uint8`. NaN becomes black."""
        scale = self.for_type(values.dtype.kind == "f")
        inside = np.nan_to_num(_as_floats(values), nan=scale.black).clip(scale.black, scale.white)
        levels: Array = (inside - scale.black) * (255 / scale.width)
        return levels.round().clip(0, 255).astype(np.uint8)

    def instructions(self) -> str:
        """Return what `as_bytes` does in words, for those who serve an exported model."""
        steps = f"first map {self.black} to 0 and {self.white} to 255"
        if self.of_floats:
            steps += f" (if it holds floats, {self.of_floats.black} and {self.of_floats.white})"
        return f"In an image of more than 8 bits, {steps}, clip, and round. NaN is 0."

    def holds(self, span: PixelRange) -> bool:
        """Return whether no pixel of an image is clipped."""
        scale = self.for_type(span.is_float)
        return scale.black <= span.least and span.most <= scale.white

    def clips(self, span: PixelRange) -> bool:
        """Return whether more than stray pixels of an image lie well outside the scale."""
        scale = self.for_type(span.is_float)
        return span.low < scale.black - scale.width / 10 or span.high > scale.white + scale.width / 10

    def loses(self, span: PixelRange) -> bool:
        """Return whether an image that shows something is left blank, or with most of its range clipped."""
        scale = self.for_type(span.is_float)
        shown = min(span.high, scale.white) - max(span.low, scale.black)
        is_clipped = span.low < span.high and 4 * shown < span.high - span.low
        return is_clipped or 0 < 255 * (span.most - span.least) < scale.width

    def flattens(self, span: PixelRange) -> bool:
        """Return whether an image that shows something is left with hardly any grey levels."""
        return 0 < OTHER_UNITS * (span.most - span.least) < self.for_type(span.is_float).width


def _as_floats(values: Array) -> Array:
    return values.astype(np.result_type(values.dtype, np.float32), copy=False)


def _range_without_strays(spans: list[PixelRange]) -> tuple[float, float]:
    """Return the least and greatest value of all images, leaving out stray pixels.

    Strays are a few pixels, in a few images, that lie further from the rest than the rest is wide.
    """
    least, low, high, most = _without_other_units(np.array(spans)[:, :4]).T
    bottom = min(low.min(), np.quantile(least, 0.1, method="higher"))
    top = max(high.max(), np.quantile(most, 0.9, method="lower"))
    reach = (top - bottom) or np.inf
    return (
        float(least.min(where=least >= bottom - reach, initial=bottom)),
        float(most.max(where=most <= top + reach, initial=top)),
    )


def _without_other_units(spans: Array) -> Array:
    """Leave out the few images, a tenth at most on each side, that would leave all the others flat."""
    least, low, high, most = spans.T
    bottom, top = np.quantile(least, 0.1, method="lower"), np.quantile(most, 0.9, method="higher")
    reach = OTHER_UNITS * (top - bottom) or np.inf
    return np.compress((low >= top - reach) & (high <= bottom + reach), spans, axis=0)
