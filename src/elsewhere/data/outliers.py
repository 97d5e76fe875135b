"""The search for wild numbers in a column, which lie too far from the others to be taken at face value."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from elsewhere.core.privacy import likely_extremes, pooled_quantiles
from elsewhere.core.types import Array

TAIL = 0.05  # the share of the values that can be wild
FEWEST_VALUES = 10  # among fewer, none is wild
WILD = 3  # margins
LIGHT_TAILS = 2  # a large normal sample's range, over that of its middle 95%
HEAVIEST = 4
FEWEST_TO_LEARN = 5  # rows


@dataclass(frozen=True)
class Extent:
    """Holds the range of a column's ordinary values, and the margin by which a value may plausibly exceed it.

    The margin is the range's width, or up to four times that where the tails are heavy. A value is wild
    if it lies more than three margins outside of the range.

    >>> Extent.of(np.array([*range(30), 1e6]))
    Extent(low=0.0, high=29.0, margin=29.0)
    """

    low: float
    high: float
    margin: float

    @classmethod
    def of(cls, rising: Array) -> Self:
        """Return the extent of sorted values that are not all equal.

        It grows from the middle, up to a wide gap.
        """
        first, last = _middle(rising)
        width = rising[last] - rising[first]
        high = _last_ordinary(rising[last:], rising[first], width)
        low = _last_ordinary(rising[first::-1], high, width)
        return cls(low, high, float(_margin(np.array(high - low), width)))

    @classmethod
    def pooled(cls, values: Array, person: Array | None) -> Self:
        """Return an extent that may be stored or shown, since its ends are each a mean of five people.

        >>> Extent.pooled(np.array([*range(30), 1e6]), None)
        Extent(low=2.0, high=27.0, margin=35.0)
        """
        rising = known_in_order(values)
        exact, (first, last) = cls.of(rising), _middle(rising)
        is_ordinary = (values >= exact.low) & (values <= exact.high)
        ordinary, owners = values[is_ordinary], None if person is None else person[is_ordinary]
        low, high = pooled_quantiles(ordinary, [0, 1], owners)
        margin = _margin(np.ptp(likely_extremes(ordinary, owners)), rising[last] - rising[first])
        # Among very few people the two ends are nearly the same mean.
        return cls(float(low), float(high), float(max(margin, 2 * ordinary.std())))

    @property
    def bounds(self) -> tuple[float, float]:
        """Return the lowest and highest value that a model sees. Values beyond them are clipped."""
        return self.low - self.margin, self.high + self.margin

    @property
    def limits(self) -> tuple[float, float]:
        """Return the lowest and highest value that is not wild."""
        return self.low - WILD * self.margin, self.high + WILD * self.margin

    def is_wild(self, values: Array) -> Array:
        """Return which of the values lie beyond the limits."""
        lowest, highest = self.limits
        wild: Array = (values < lowest) | (values > highest)
        return wild


def known_in_order(values: Array) -> Array:
    """Return the values that are not missing, sorted."""
    return np.sort(values[~np.isnan(values)])


def count_unusual(rising: Array) -> int:
    """Return how many of the sorted values differ from their median."""
    return int(np.count_nonzero(rising != rising[len(rising) // 2]))


def tamed(targets: Array) -> Array:
    """Return a regression's targets, with the wild values moved to the ends of the others' range.

    Where there are enough wild values to learn from, they may be just what is to be predicted, and they stay.
    """
    if targets.min() == targets.max():
        return targets
    extent = Extent.of(np.sort(targets))
    is_wild = extent.is_wild(targets)
    if is_wild.sum() >= FEWEST_TO_LEARN:
        return targets
    return np.where(is_wild, targets.clip(extent.low, extent.high), targets)


def _middle(rising: Array) -> tuple[int, int]:
    """Return the first and last position of the 95% of the sorted values that are nearest to the median.

    Copies of the median do not count, or a column of mostly zeros would have nothing else that is ordinary.
    """
    if len(rising) < FEWEST_VALUES:
        return 0, len(rising) - 1
    distances = np.abs(rising - rising[len(rising) // 2])
    others = distances[distances > 0]
    place = int((1 - TAIL) * (len(others) - 1))
    near = np.flatnonzero(distances <= np.partition(others, place)[place])
    return near[0], near[-1]


def _margin(width: Array, middle: float) -> Array:
    """Return the margin of a range of this width. `middle` is the width of the middle 95% of the values."""
    margin: Array = width * np.minimum(np.maximum(width / (LIGHT_TAILS * middle), 1), HEAVIEST)
    return margin


def _last_ordinary(outwards: Array, other_end: float, middle: float) -> float:
    """Return the last value, going outwards from the middle, before a gap that is wider than the margin."""
    is_gap = np.abs(np.diff(outwards)) > _margin(np.abs(outwards[:-1] - other_end), middle)
    return float(outwards[is_gap.argmax() if is_gap.any() else -1])
