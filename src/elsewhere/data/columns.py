"""Each kind of column as a learner's numbers."""

import re
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from heapq import nsmallest
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from elsewhere.core.types import Array, Json
from elsewhere.data.outliers import TAIL, Extent, count_unusual, known_in_order
from elsewhere.data.schema import CATEGORY, DATE, NUMBER
from elsewhere.io import cells

MOST_CATEGORIES = 100
MOST_RARER = 10_000
MOST_LEVELS = 24
FARTHEST = 1e6  # standard deviations; keeps float32 finite
YEAR_DAYS = 365.2425


@dataclass(frozen=True)
class NumberColumn:
    """Standardised. A missing or wild cell becomes the mean, with a flag if training had any.

    A few whole numbers may be amounts or codes, such as a type of pain. They get a flag for each of their
    `levels` as well, so that a learner can read them either way.

    Attributes:
        range: the lowest and highest of training's ordinary values.
        margin: see `Extent`. With none, as in format 1, no value is wild.
    """

    name: str
    mean: float
    scale: float
    levels: list[float]
    flagged: bool
    range: list[float]
    margin: float | None = None

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> Self:
        values = column.to_numpy()
        rising = known_in_order(values)
        if len(rising) == 0 or rising[0] == rising[-1] or rising.std() == 0:
            # Nothing was learnt of it, so it must stay silent.
            return cls(name, 0.0, 0.0, [], 0 < len(rising) < len(values), [])
        extent = Extent.of(rising)
        rising = rising[~extent.is_wild(rising)].clip(*extent.bounds)
        distinct = rising[np.diff(rising, prepend=-np.inf) > 0]
        levels = distinct.tolist() if 2 < len(distinct) <= MOST_LEVELS and not (distinct % 1).any() else []
        mean, scale, flagged = float(rising.mean()), 1 / _spread(rising), len(rising) < len(values)
        return cls(name, mean, scale, levels, flagged, [extent.low, extent.high], extent.margin)

    @property
    def width(self) -> int:
        return 1 + len(self.levels) + self.flagged

    @property
    def is_used(self) -> bool:
        return bool(self.range)

    @property
    def extent(self) -> Extent | None:
        return None if self.margin is None else Extent(self.range[0], self.range[1], self.margin)

    def encode(self, column: pd.Series) -> Array:
        values = bounded = column.to_numpy()
        if extent := self.extent:
            values = np.where(extent.is_wild(values), np.nan, values)
            bounded = values.clip(*extent.bounds)
        scaled = np.nan_to_num((bounded - self.mean) * self.scale).clip(-FARTHEST, FARTHEST)
        flags = [values == level for level in self.levels] + ([np.isnan(values)] if self.flagged else [])
        return np.column_stack([scaled, *flags])

    def strange(self, column: pd.Series) -> tuple[Array, str]:
        """The cells that lie beyond training's range by more than half its width."""
        if not self.range:
            return np.zeros(len(column), bool), ""
        low, high = self.range
        values, what = column.to_numpy(), f"far outside the {low:g} to {high:g} of training"
        far: Array = np.abs(values - (low + high) / 2) > high - low
        if far.any() and (extent := self.extent) and extent.is_wild(values[far]).all():
            what += ", and read as missing,"
        return far, what


def _spread(rising: Array) -> float:
    """The standard deviation, or more for a sparse column, whose few other values it would magnify."""
    deviation, unusual = float(rising.std()), count_unusual(rising)
    if unusual > TAIL * len(rising):
        return deviation or 1.0
    return max(deviation, float((rising[-1] - rising[0]) / np.sqrt(unusual)))


@dataclass(frozen=True)
class DateColumn:
    """The days since 1970, the place in the year as a sine and cosine, the weekday and the hour."""

    name: str
    parts: list[NumberColumn]

    @staticmethod
    def split(column: pd.Series) -> list[pd.Series]:
        days = cells.days(column)
        turn, seconds = 2 * np.pi * days / YEAR_DAYS, np.round(days * 86400)
        parts = days, np.sin(turn), np.cos(turn), np.floor(seconds / 86400) % 7, np.floor(seconds / 3600) % 24
        return [pd.Series(part) for part in parts]

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> Self:
        return cls(name, [NumberColumn.fit(name, part) for part in cls.split(column)])

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def is_used(self) -> bool:
        return self.parts[0].is_used

    @property
    def flagged(self) -> bool:
        return self.parts[0].flagged

    def encode(self, column: pd.Series) -> Array:
        return np.hstack([own.encode(part) for own, part in zip(self.parts, self.split(column), strict=True)])

    def strange(self, column: pd.Series) -> tuple[Array, str]:
        return self.parts[0].strange(self.split(column)[0])[0], "far from the dates of training"


@dataclass(frozen=True)
class CategoryColumn:
    """One-hot in any letter case, less each category's share. Missing is the category "".

    An unseen category is all zeros, the average of the seen ones. So a column that names a site's own
    equipment does not throw the model off at a site with other equipment.

    Attributes:
        spellings: how training wrote the categories.
        rarer: checksums of training's other categories, which tell them from unseen ones without spelling
            them out. None if there were too many, and in format 1.
    """

    name: str
    categories: list[str]
    shares: list[float]
    spellings: list[str]
    rarer: list[int] | None = None

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> Self:
        counts = np.bincount(column.cat.codes.to_numpy(np.int64) + 1)
        used = np.flatnonzero(counts)
        keys = np.array(["", *column.cat.categories.tolist()], object)[used].tolist()
        folded, totals = list(map(cells.casefold_key, keys)), Counter[str]()
        for category, count in zip(folded, counts[used].tolist(), strict=True):
            totals[category] += count
        frequent = set(nsmallest(MOST_CATEGORIES, totals, key=lambda category: (-totals[category], category)))
        categories, others = sorted(frequent), totals.keys() - frequent
        shares = [totals[category] / len(column) for category in categories]
        spellings = sorted(key for key, category in zip(keys, folded, strict=True) if category in frequent)
        rarer = sorted(map(_checksum, others)) if len(others) <= MOST_RARER else None
        return cls(name, categories, shares, spellings, rarer)

    @property
    def width(self) -> int:
        return len(self.categories)

    @property
    def is_used(self) -> bool:
        return len(self.categories) > 1

    @property
    def flagged(self) -> bool:
        return "" in self.categories

    def codes(self, column: pd.Series) -> Array:
        """Each cell's place among the categories, or -1."""
        places = {name: place for place, name in enumerate(self.categories)}
        # A spreadsheet or pandas makes 1 of 01. That is still the code, if no other could be meant.
        bare = {name: str(int(name)) for name in places if re.fullmatch(r"0[0-9]{1,17}", name)}
        counts = Counter(bare.values())
        places = {short: places[name] for name, short in bare.items() if counts[short] == 1} | places
        return _by_category(column, lambda category: places.get(category, -1))

    def encode(self, column: pd.Series) -> Array:
        codes = self.codes(column)[:, None]
        encoded: Array = ((codes == np.arange(len(self.shares))) - np.array(self.shares, np.float32)) * (
            codes >= 0
        )
        return encoded

    def strange(self, column: pd.Series) -> tuple[Array, str]:
        """The cells whose category training did not have, as far as that is known."""
        unseen = (self.codes(column) < 0) & column.notna().to_numpy()
        if self.rarer is None and len(self.categories) >= MOST_CATEGORIES:
            return unseen, f"none of the {len(self.categories)} categories that the model uses"
        if unseen.any() and (rarer := set(self.rarer or ())):
            unseen &= _by_category(column, lambda category: _checksum(category) not in rarer)
        return unseen, "a category that training never saw"


def _by_category(column: pd.Series, value_of: Callable[[str], int]) -> Array:
    """A value for each cell, worked out once for each category."""
    keys = [*column.cat.categories.tolist(), ""]  # a missing cell has the code -1
    values: Array = np.array([value_of(cells.casefold_key(key)) for key in keys])[column.cat.codes.to_numpy()]
    return values


def _checksum(category: str) -> int:
    return zlib.crc32(category.encode(errors="backslashreplace"))


Column: TypeAlias = NumberColumn | DateColumn | CategoryColumn
KINDS: dict[str, type[Column]] = {NUMBER: NumberColumn, DATE: DateColumn, CATEGORY: CategoryColumn}


def column_from_json(stored: Json) -> Column:
    if "parts" in stored:
        return DateColumn(stored["name"], [NumberColumn(**part) for part in stored["parts"]])
    return (CategoryColumn if "categories" in stored else NumberColumn)(**stored)
