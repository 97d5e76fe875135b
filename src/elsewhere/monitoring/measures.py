"""A few numbers that describe one column at one site, given what other sites have shown of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from elsewhere.core.types import Array, Json
from elsewhere.features import Featurizer
from elsewhere.features.number import NumberFeaturizer

# Shares of all cells, and then of those that have a value.
MISSING, SAME, UNSEEN, OUTSIDE, FAR = "missing", "same", "unseen", "outside", "far"
MIX = "mix"  # the share of cells that would have to change for the codes to be as frequent as elsewhere
SIZE = "size"  # the mean logarithm of the values' magnitudes, without zeros and extremes
FRACTIONS = "fractions"  # the share of those values that are not whole numbers

MOST_CODES, ROWS_FOR_A_CODE = 12, 5  # of a column of numbers that is taken for codes
FEWEST_VALUES, TRIMMED = 5, 0.1


@dataclass(frozen=True)
class Cells:
    """One column at one site, in the form that is measured.

    Attributes:
        values: those that are not missing, in rising order. A category is its code, or -1 if it has none.
    """

    rows: int
    values: Array

    @classmethod
    def of(cls, featurizer: Featurizer, column: Any) -> Self:
        return cls(len(column), np.sort(as_values(featurizer, column[~pd.isna(column)])))


def as_values(featurizer: Featurizer, cells: Any) -> Array:
    """In single precision, so that 0.1 is one code however a file stores it. Other kinds are only counted."""
    if not (featurizer.gives_codes or isinstance(featurizer, NumberFeaturizer)):
        return np.zeros(len(cells))
    return np.asarray(np.nan_to_num(featurizer.raw(cells)[:][:, 0], nan=-1).astype(np.float32), float)


@dataclass(frozen=True)
class Known:
    """What some sites have shown of a column.

    Attributes:
        range: the lowest and highest number.
        codes, shares: its few distinct values, and how frequent each is at the average site.
    """

    range: tuple[float, ...] = ()
    codes: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()

    def dump(self) -> Json:
        return {"range": list(self.range), "codes": list(self.codes), "shares": list(self.shares)}

    @classmethod
    def restore(cls, stored: Json) -> Self:
        return cls(*(tuple(stored[key]) for key in ("range", "codes", "shares")))


def known_of(featurizer: Featurizer, sites: Sequence[Cells]) -> tuple[Known, list[Known]]:
    """What all the sites show, and for each of them what the others do."""
    every = np.concatenate([site.values for site in sites])
    codes, is_number = np.unique(every), isinstance(featurizer, NumberFeaturizer)
    if not (
        featurizer.gives_codes or (is_number and len(codes) <= min(MOST_CODES, len(every) / ROWS_FOR_A_CODE))
    ):
        codes = codes[:0]
    present = np.flatnonzero([len(site.values) for site in sites])
    shares = np.array([shares_of(site.values, codes) for site in sites if len(site.values)])
    ends = np.array([site.values[[0, -1]] for site in sites if len(site.values)])

    def among(kept: Array) -> Known:
        if not kept.any():
            return Known()
        extremes = (float(ends[kept].min()), float(ends[kept].max())) if is_number else ()
        return Known(extremes, tuple(codes.tolist()), tuple(shares[kept].mean(0).tolist()))

    return among(present >= 0), [among(present != place) for place in range(len(sites))]


def measure(cells: Cells, known: Known) -> dict[str, float]:
    """Those of the measures that suit the column, and that it has values enough for."""
    values, found = cells.values, {MISSING: 1 - len(cells.values) / cells.rows}
    if len(values) < FEWEST_VALUES:
        return found
    if known.codes:
        own, usual = shares_of(values, np.array(known.codes)), np.array(known.shares)
        found[MIX] = 1 - float(np.minimum(own, usual).sum())
        found[UNSEEN] = 1 - float(own[(usual > 0) & (bool(known.range) | (np.array(known.codes) >= 0))].sum())
    if known.range:
        low, high = known.range
        if not known.codes:
            found[SAME] = float(np.unique(values, return_counts=True)[1].max() / len(values))
        beyond = np.maximum(low - values, values - high)
        found[OUTSIDE], found[FAR] = float(np.mean(beyond > 0)), float(np.mean(beyond > (high - low) / 2))
        if np.count_nonzero(values) >= FEWEST_VALUES:
            found[SIZE] = float(log_sizes(values).mean())
            found[FRACTIONS] = float(np.mean(values[values != 0] % 1 != 0))
    return found


def log_sizes(values: Array) -> Array:
    rising = np.sort(np.abs(values[values != 0]))
    cut = int(TRIMMED * len(rising))
    return np.asarray(np.log(rising[cut : len(rising) - cut]))


def shares_of(rising: Array, codes: Array) -> Array:
    return np.asarray(
        (np.searchsorted(rising, codes, "right") - np.searchsorted(rising, codes)) / len(rising)
    )
