"""Whether a target's whole numbers are amounts or the codes of classes.

No count of distinct values can tell, and a few rows change it. So this goes by the shape of the histogram.
Neighbouring amounts are about as frequent as each other, so their histogram rises and falls smoothly. That of
classes is level, or jagged. Between the two lie shapes that could be either, and there reading stops to ask.
So a few rows more or less lead to a question, and seldom to another task.
"""

import re
from typing import NamedTuple, Self

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.task import CLASSIFICATION, REGRESSION
from elsewhere.core.types import Array

FEW, SOME, MANY, MOST = 5, 10, 20, 100  # distinct values
RARE_ROWS, RARE_SHARE = 5, 0.02
MAYBE_SMOOTH, SMOOTH = 6, 12
CLASS_WORDS = re.compile(
    "activity|category|class|code|digit|gesture|id|intent|label|letter|species|topic|type"
)
LARGEST_WHOLE = 2**53  # beyond it, every float is whole
AMOUNT_WORDS = re.compile(
    "age|amount|count|days|duration|hours|minutes|months|score|total|visits|weeks|years"
)


class TaskInDoubtError(InputError):
    """Raised for a target whose whole numbers could be amounts or the codes of classes."""


class Histogram(NamedTuple):
    """Holds the distinct values in rising order, in units of their step, and how many rows each has."""

    values: Array
    counts: Array

    @classmethod
    def of(cls, numbers: Array) -> Self:
        """Count whole numbers. The codes 10, 20 and 30 are as 1, 2 and 3."""
        values, counts = np.unique(numbers.clip(-1e15, 1e15).astype(np.int64), return_counts=True)
        return cls(values // max(np.gcd.reduce(values), 1), counts)

    @property
    def is_dense(self) -> bool:
        """Return whether most of the numbers between the ends occur."""
        return bool(np.ptp(self.values) < 2 * len(self.values))

    @property
    def start(self) -> int:
        """Return how far the least value is from where codes begin, which is -1, 0, 1, 101 or the like."""
        least = int(self.values[0])
        return -1 - least if least < 0 else max(least % 100 - 1, 0)

    @property
    def is_complete(self) -> bool:
        """Return whether the values count up as codes do, with none left out."""
        return self.start == 0 and bool(np.ptp(self.values) < len(self.values))

    @property
    def is_level(self) -> bool:
        """Return whether every value recurs, and none has twice the rows of another, noise aside."""
        least, most = self.counts.min(), self.counts.max()
        return bool(least >= RARE_ROWS and most - 2 * least <= 3 * np.sqrt(most + 2 * least))

    @property
    def hardly_recurs(self) -> bool:
        """Return whether most values are in one or two rows."""
        return bool(np.median(self.counts) <= 2)

    @property
    def only_falls(self) -> bool:
        """Return whether the peak is at the start, as for a small count or for classes ranked by size."""
        return bool(self.counts.argmax() <= 1)

    @property
    def smoothness(self) -> float:
        """Return the F statistic of a smooth curve through the counts, against a level line.

        The curve is a parabola in the logarithms, which is a bell or a slope. Errors are measured on square
        roots, where chance gives each count the same variance of a quarter.
        """
        places, roots = (self.values - self.values[0]) / np.ptp(self.values), np.sqrt(self.counts)
        curve = np.exp(np.polyval(np.polyfit(places, np.log(roots), 2, w=roots), places))
        level, smooth = (4 * np.sum((roots - fitted) ** 2) for fitted in (roots.mean(), curve))
        return float((level - smooth) / 2 / max(smooth / (len(roots) - 3), 1))


def task_of(numbers: Array, name: str) -> str:
    """Return the task of a target of numbers, none of them missing. Raise an error if it could be either.

    >>> task_of(np.repeat([1, 2, 3], [50, 30, 20]), "outcome")
    'classification'
    >>> task_of(np.repeat(range(7), [110, 110, 55, 18, 5, 1, 1]), "outcome")
    'regression'
    """
    if len(distinct := np.unique(numbers)) <= 2:
        return CLASSIFICATION
    last_word = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", f"a {name}")[-1].lower()
    if np.abs(distinct).max() > LARGEST_WHOLE or (distinct % 1).any() or AMOUNT_WORDS.fullmatch(last_word):
        return REGRESSION
    histogram = Histogram.of(numbers)
    task, could_be_codes = _by_shape(histogram), histogram.is_complete and not histogram.hardly_recurs
    if CLASS_WORDS.fullmatch(last_word):
        if task is None or (task == REGRESSION and could_be_codes and histogram.smoothness < MAYBE_SMOOTH):
            task = CLASSIFICATION
        elif task == REGRESSION and len(distinct) <= MANY:
            task = None
    if task is None:
        raise TaskInDoubtError(
            f"The target {name!r} has {len(distinct)} whole numbers from {distinct[0]:g} to "
            f"{distinct[-1]:g}, which could be amounts or the codes of classes. "
            "Add --task regression or --task classification, or task= in Python."
        )
    return task


def _by_shape(histogram: Histogram) -> str | None:
    """Return the task that a histogram of three or more values shows, or None if it could be either."""
    counts, size = histogram.counts, len(histogram.counts)
    if SOME < size <= MOST and histogram.is_complete and histogram.is_level:
        is_scale = histogram.values[-1] == SOME  # from 0 to 10
        return (
            CLASSIFICATION if size <= MANY and not is_scale and histogram.smoothness < MAYBE_SMOOTH else None
        )
    if size > MANY:
        return REGRESSION
    if size <= FEW:
        return None if _could_be_amounts(histogram) else CLASSIFICATION
    if not histogram.is_dense:
        return REGRESSION if histogram.hardly_recurs else CLASSIFICATION if size <= SOME else None
    smoothness = histogram.smoothness
    if histogram.start > 1 or (size > SOME and histogram.hardly_recurs):
        return REGRESSION
    if smoothness >= SMOOTH:
        # A count has a tail that ends in a few rows. Six values must show it without the last, too.
        has_tail = counts[-1] < 2 * RARE_ROWS and counts[-1] < RARE_SHARE * counts.sum()
        is_clear = size > FEW + 1 or counts[-2] < RARE_SHARE * counts.sum()
        return REGRESSION if is_clear and (has_tail or not histogram.only_falls) else None
    return CLASSIFICATION if smoothness < MAYBE_SMOOTH and size <= SOME and histogram.start == 0 else None


def _could_be_amounts(histogram: Histogram) -> bool:
    """Return whether three to five values could be all that a sample shows of a count or of a wider scale."""
    counts, size = histogram.counts, len(histogram.counts)
    if size == FEW and histogram.is_dense and histogram.start:
        return True
    falls = histogram.only_falls and (np.diff(counts[1:]) <= 0).all() and 2 * counts[-2] < counts.max()
    return bool(falls and counts[-1] < RARE_SHARE * counts.sum() and (size > 3 or counts[-1] < RARE_ROWS))
