"""A column of categories."""

import re
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from heapq import nsmallest
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from elsewhere.core.limits import MOST_CATEGORIES
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.features.base import Featurizer
from elsewhere.io import cells
from elsewhere.io.kinds import CATEGORY

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph

MOST_RARER = 10_000


@dataclass(frozen=True)
class CategoryFeaturizer(Featurizer):
    """One-hot in any letter case, less each category's share. Missing is the category "".

    An unseen category is all zeros, the average of the seen ones. So a column that names a site's own
    equipment does not throw the model off at a site with other equipment.

    >>> ward = CategoryFeaturizer("ward").fit(pd.Categorical(["East", "west"]))
    >>> ward.transform(pd.Categorical(["east", "annex"])).tolist()
    [[0.5, -0.5], [0.0, 0.0]]

    Attributes:
        spellings: how training wrote the categories.
        rarer: checksums of training's other categories, which tell them from unseen ones without spelling
            them out. None if there were too many, and in format 1.
    """

    categories: tuple[str, ...] = ()
    shares: tuple[float, ...] = ()
    spellings: tuple[str, ...] = ()
    rarer: tuple[int, ...] | None = None

    kind = CATEGORY
    gives_codes = True

    def fit(self, column: pd.Categorical) -> Self:
        counts = np.bincount(column.codes.astype(np.int64) + 1)
        used = np.flatnonzero(counts)
        keys = np.array(["", *column.categories.tolist()], object)[used].tolist()
        folded, totals = list(map(cells.casefold_key, keys)), Counter[str]()
        for category, count in zip(folded, counts[used].tolist(), strict=True):
            totals[category] += count
        frequent = set(nsmallest(MOST_CATEGORIES, totals, key=lambda category: (-totals[category], category)))
        categories, others = tuple(sorted(frequent)), totals.keys() - frequent
        return type(self)(
            self.name,
            categories,
            shares=tuple(totals[category] / len(column) for category in categories),
            spellings=tuple(sorted(key for key, fold in zip(keys, folded, strict=True) if fold in frequent)),
            rarer=tuple(sorted(map(_checksum, others))) if len(others) <= MOST_RARER else None,
        )

    @property
    def is_used(self) -> bool:
        return len(self.categories) > 1

    @property
    def had_gaps(self) -> bool:
        return "" in self.categories

    def transform(self, column: pd.Categorical) -> Array:
        encoded: Array = self._one_hot[self._codes(column)]
        return encoded

    def raw(self, column: pd.Categorical) -> Array:
        codes = self._codes(column)[:, None]
        return np.where(codes < 0, np.nan, codes)

    def strange(self, column: pd.Categorical) -> tuple[Array, str]:
        """The cells whose category training did not have, as far as that is known."""
        unseen = (self._codes(column) < 0) & ~column.isna()
        if self.rarer is None and len(self.categories) >= MOST_CATEGORIES:
            return unseen, f"none of the {len(self.categories)} categories that the model uses"
        if unseen.any() and (rarer := set(self.rarer or ())):
            unseen &= _by_category(column, lambda category: _checksum(category) not in rarer)
        return unseen, "a category that training never saw"

    def spelling(self, code: int) -> str:
        """How training wrote the category that `raw` gives this code."""
        return next(each for each in self.spellings if cells.casefold_key(each) == self.categories[code])

    def dump(self, attachments: Attachments) -> Json:
        return {
            "name": self.name,
            "categories": list(self.categories),
            "shares": list(self.shares),
            "spellings": list(self.spellings),
            "rarer": None if self.rarer is None else list(self.rarer),
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        return cls(
            stored["name"],
            categories=tuple(stored["categories"]),
            shares=tuple(stored["shares"]),
            spellings=tuple(stored["spellings"]),
            rarer=None if stored["rarer"] is None else tuple(stored["rarer"]),
        )

    def onnx_input(self, graph: "Graph", marks: list[str]) -> str:
        """The cells' codes. ONNX cannot fold case, so the usual spellings are listed."""
        places = {name: place for place, name in enumerate(self.categories)}
        absent = [*cells.MISSING, *marks] if self.had_gaps else []
        codes = {}
        for name in sorted({*self.spellings, *self.categories, *absent}):
            for spelling in (name, name.upper(), name.title(), name.capitalize(), name.lower()):
                if (key := "" if name in absent else cells.casefold_key(cells.key(spelling))) in places:
                    codes[spelling] = places[key]
        about = "string [rows], without spaces around it, and whole numbers without .0; empty if missing"
        return graph.ml(
            "LabelEncoder",
            graph.input(self.name, object, about),
            keys_strings=list(codes),
            values_int64s=list(codes.values()),
            default_int64=len(places),
        )

    def onnx_transform(self, graph: "Graph", column: str) -> str:
        return graph("Gather", self._one_hot, column)

    def onnx_raw(self, graph: "Graph", column: str) -> str:
        return graph("Gather", np.array([*range(len(self.categories)), np.nan], np.float32)[:, None], column)

    @property
    def _one_hot(self) -> Array:
        """A row for each category, and a last one for those that are unseen."""
        centred = np.eye(len(self.shares), dtype=np.float32) - np.array(self.shares, np.float32)
        return np.vstack([centred, np.zeros_like(centred[:1])])

    @cached_property
    def _places(self) -> dict[str, int]:
        places = {name: place for place, name in enumerate(self.categories)}
        # A spreadsheet or pandas makes 1 of 01. That is still the code, if no other could be meant.
        bare = {name: str(int(name)) for name in places if re.fullmatch(r"0[0-9]{1,17}", name)}
        counts = Counter(bare.values())
        return {short: places[name] for name, short in bare.items() if counts[short] == 1} | places

    def _codes(self, column: pd.Categorical) -> Array:
        """Each cell's place among the categories, or -1."""
        return _by_category(column, lambda category: self._places.get(category, -1))


def _by_category(column: pd.Categorical, value_of: Callable[[str], int]) -> Array:
    """A value for each cell, worked out once for each category."""
    keys = [*column.categories.tolist(), ""]  # a missing cell has the code -1
    values: Array = np.array([value_of(cells.casefold_key(key)) for key in keys])[column.codes]
    return values


def _checksum(category: str) -> int:
    return zlib.crc32(category.encode(errors="backslashreplace"))
