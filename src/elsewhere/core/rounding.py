"""Figures that describe a column, such as counts and quantiles, without giving one person's cell away."""

import math

import numpy as np

from elsewhere.core.people import FEWEST_PEOPLE, count_people
from elsewhere.core.types import Array


def counts_to_show(cell: Array, is_counted: Array, person: Array | None, n_cells: int) -> list[int | None]:
    """Return how many rows of each cell are counted, or None if one to four people are, or are not.

    >>> counts_to_show(np.arange(30) // 10, np.arange(30) > 14, None, 3)
    [0, 5, 10]
    >>> counts_to_show(np.zeros(30, int), np.arange(30) > 1, None, 1)
    [None]
    """
    people = count_people(2 * cell + is_counted, person, 2 * n_cells).reshape(-1, 2)
    is_hidden = np.count_nonzero((people > 0) & (people < FEWEST_PEOPLE), axis=1)
    counts = np.bincount(cell[is_counted], minlength=n_cells).tolist()
    return [None if hidden else count for count, hidden in zip(counts, is_hidden, strict=True)]


def common_values(values: Array, person: Array | None) -> Array:
    """Return, in rising order, the numbers that at least `FEWEST_PEOPLE` have. No value may be missing."""
    distinct, codes = np.unique(values, return_inverse=True)
    common: Array = distinct[count_people(codes, person) >= FEWEST_PEOPLE]
    return common


def rounded(figures: Array, values: Array, person: Array | None) -> Array:
    """Return figures of a column to two digits of its spread. A value that many people have stays exact.

    >>> rounded(np.array([52_317.0]), np.arange(30_000.0, 90_000), None).tolist()
    [52000.0]
    """
    low, high = np.quantile(np.unique(values), [0.25, 0.75])
    spread = float(high - low) or abs(float(high)) or 1
    decimals = 1 - math.floor(math.log10(spread))
    coarse = [round(figure, decimals) for figure in figures.tolist()]
    return np.where(np.isin(figures, common_values(values, person)), figures, coarse)


def from_days(days: Array) -> Array:
    """Return days since 1970 as times, rounded to the second."""
    times: Array = (days * 86_400).round().astype("datetime64[s]")
    return times
