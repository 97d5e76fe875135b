"""Intervals and paired tests. Student's t, since a bootstrap over a few domains covers too little."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

from scipy.special import ndtr, stdtr, stdtrit

LEVEL = 0.05
# Each fold trains on the others' test rows, which can double the variance of a mean over folds.
SHARED_ROWS = math.sqrt(2)


def interval(
    values: Sequence[float], bounds: tuple[float, float] = (-math.inf, math.inf)
) -> list[float] | None:
    """The 95% interval of the mean, cut to the values that it can take."""
    if len(values) < 2:
        return None
    half = float(stdtrit(len(values) - 1, 1 - LEVEL / 2)) * standard_error(values)
    return [max(fmean(values) - half, bounds[0]), min(fmean(values) + half, bounds[1])]


def standard_error(values: Sequence[float]) -> float:
    return stdev(values) / math.sqrt(len(values)) if len(values) > 1 else 0.0


def p_value(differences: Sequence[float]) -> float:
    """Of the two-sided paired t-test. Differences with no spread at all give it nothing to go on."""
    if standard_error(differences) == 0:
        return 1.0
    t = fmean(differences) / standard_error(differences)
    return float(2 * stdtr(len(differences) - 1, -abs(t)))


def p_value_of_rows(difference: float, error: float) -> float:
    """The chance of such a difference from the luck of the scored rows, whose standard `error` is given.

    Repeats score the same rows again, and a few domains can agree by chance. Neither makes this smaller.
    """
    return float(2 * ndtr(-abs(difference) / (SHARED_ROWS * error))) if error else 0.0


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Holm's correction for making several tests."""
    adjusted, largest = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        largest = max(largest, min(1.0, (len(p_values) - rank) * p_values[name]))
        adjusted[name] = largest
    return adjusted
