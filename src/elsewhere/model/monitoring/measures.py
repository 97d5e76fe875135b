"""A few numbers that describe one column at one site, given what other sites have shown of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from elsewhere.core.privacy import FEWEST_PEOPLE, common_values, first_people, n_people, pooled_quantiles
from elsewhere.core.types import Array, Json
from elsewhere.data.tables.cells import days
from elsewhere.features import Featurizer
from elsewhere.features.numeric import DateFeaturizer, NumberFeaturizer

# Shares of all cells, and then of those that have a value.
MISSING, SAME, UNSEEN, OUTSIDE, FAR = "missing", "same", "unseen", "outside", "far"
MIX = "mix"  # the share of cells that would have to change for the codes to be as frequent as elsewhere
SIZE = "size"  # the mean logarithm of the values' magnitudes, without zeros and extremes
FRACTIONS = "fractions"  # the share of those values that are not whole numbers

MOST_CODES, ROWS_FOR_A_CODE = 12, 5  # of a column of numbers that is taken for codes
TRIMMED = 0.1
FAR_DAYS = 3653  # ten years; dates that are nearer to training's than this are only newer or older rows


@dataclass(frozen=True)
class Cells:
    """One column at one site, in the form that is measured.

    Attributes:
        values: those that are not missing, in rising order. A category is its code, or -1 if it has none.
            A date is its days since 1970.
        person: whose each of those values is.
    """

    rows: int
    values: Array
    person: Array
    are_dates: bool

    @classmethod
    def of(cls, featurizer: Featurizer, column: Any, person: Array) -> Self:
        """Return a column's cells in the measured form. `person` says whose each row is."""
        is_known = ~pd.isna(column).reshape(len(column), -1).any(1)  # a cell may hold several numbers
        values = as_values(featurizer, column[is_known])
        order = np.argsort(values)
        return cls(
            len(column), values[order], person[is_known][order], isinstance(featurizer, DateFeaturizer)
        )

    def are_many(self, is_counted: Array) -> bool:
        """Return whether the flagged values belong to enough people to be described."""
        return n_people(is_counted, self.person) >= FEWEST_PEOPLE

    def extremes(self) -> Array:
        """Return the places of the values of the few lowest and the few highest people."""
        places = np.arange(len(self.values))
        return np.union1d(first_people(places, self.person), first_people(places[::-1], self.person))


def as_values(featurizer: Featurizer, cells: Any) -> Array:
    """Return cells in single precision, so that 0.1 is one code however a file stores it.

    Kinds other than numbers, categories and dates are only counted.
    """
    if isinstance(featurizer, DateFeaturizer):
        return days(cells)
    if not (featurizer.gives_codes or isinstance(featurizer, NumberFeaturizer)):
        return np.zeros(len(cells))
    return np.asarray(np.nan_to_num(featurizer.raw(cells)[:][:, 0], nan=-1).astype(np.float32), float)


@dataclass(frozen=True)
class Known:
    """What some sites have shown of a column.

    Attributes:
        range: the mean number or date of the five lowest people, and of the five highest.
        codes, shares: its few values that five people have, and how frequent each is at the average site.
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
    """Return what all the sites show, and for each of them what the others do."""
    every = np.concatenate([site.values for site in sites])
    is_number, codes = isinstance(featurizer, NumberFeaturizer), every[:0]
    if featurizer.gives_codes or (
        is_number and len(np.unique(every)) <= min(MOST_CODES, len(every) / ROWS_FOR_A_CODE)
    ):
        codes = common_values(every, np.concatenate([site.person for site in sites]))
    present = np.flatnonzero([len(site.values) for site in sites])
    shares = np.array([shares_of(site.values, codes) for site in sites if len(site.values)])
    tails = [(site, site.extremes()) for site in sites if len(site.values)]

    def among(kept: Array) -> Known:
        if not kept.any():
            return Known()
        ends = _range_of(list(compress(tails, kept))) if is_number or sites[0].are_dates else ()
        return Known(ends, tuple(codes.tolist()), tuple(shares[kept].mean(0).tolist()))

    return among(present >= 0), [among(present != place) for place in range(len(sites))]


def _range_of(tails: Sequence[tuple[Cells, Array]]) -> tuple[float, ...]:
    """Return `Known.range` from each site's `extremes`, or nothing if too few people have a value."""
    values = np.concatenate([site.values[places] for site, places in tails])
    person = np.concatenate([site.person[places] for site, places in tails])
    if len(np.unique(person)) < FEWEST_PEOPLE:
        return ()
    return tuple(pooled_quantiles(values, [0, 1], person).tolist())


def measure(cells: Cells, known: Known) -> dict[str, float]:
    """Return the measures that suit the column, and that enough people have a value for."""
    values, found = cells.values, {MISSING: 1 - len(cells.values) / cells.rows}
    if not cells.are_many(np.ones(len(values), bool)):
        return found
    if known.codes:
        own, usual = shares_of(values, np.array(known.codes)), np.array(known.shares)
        found[MIX] = 1 - float(np.minimum(own, usual).sum())
        found[UNSEEN] = 1 - float(own[(usual > 0) & (bool(known.range) | (np.array(known.codes) >= 0))].sum())
    if known.range and cells.are_dates:
        low, high = known.range
        # The rows of one day share their date, and new rows are later. Only an old date can be a filler.
        counts = np.unique(values[values < high], return_counts=True)[1]
        found[SAME] = float(counts.max(initial=0) / len(values))
        found[FAR] = float(np.mean(np.maximum(low - values, values - high) > max((high - low) / 2, FAR_DAYS)))
    elif known.range:
        low, high = known.range
        if not known.codes:
            found[SAME] = float(np.unique(values, return_counts=True)[1].max() / len(values))
        beyond = np.maximum(low - values, values - high)
        found[OUTSIDE], found[FAR] = float(np.mean(beyond > 0)), float(np.mean(beyond > (high - low) / 2))
        if cells.are_many(values != 0):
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
