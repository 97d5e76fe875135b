"""Enough rows to examine, with every column as numbers.

Which findings are faults, and phrases that the checks share.
"""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from elsewhere.core.errors import row_listing
from elsewhere.core.seeds import generator
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.outliers import known_in_order
from elsewhere.data.tables import cells
from elsewhere.data.tables.kinds import CATEGORY, DATE, SCALARS

MOST_SHOWN = 6
# These are faults, which the user should act on. The other kinds describe the data.
FAULTS = ("leak", "disguised-missing", "wild-value")


def drop(names: Iterable[str]) -> str:
    """The `--drop` option that leaves these columns out, quoted for a shell."""
    return f"--drop {shlex.quote(','.join(names))}"


def source_rows(data: Data, places: Array) -> str:
    """Rows as their source numbers them, which counts those that were left out."""
    return row_listing(data.row_numbers[places])


MOST_ROWS = 20_000
SIGNIFICANT = 1e-3


@dataclass(frozen=True)
class Sample:
    """The rows are shuffled. Categories are codes, dates are days, and missing cells are NaN.

    Attributes:
        whole: the columns in all of the data's rows, in their own order.
    """

    data: Data
    whole: dict[str, Array]
    columns: dict[str, Array]
    y: Array
    domain: Array

    @classmethod
    def of(cls, data: Data) -> Self:
        shuffled = generator(0, "check").permutation(len(data))
        place = pd.Series(shuffled).groupby(data.domain[shuffled]).cumcount().to_numpy()
        rows = shuffled[place < max(MOST_ROWS // len(data.domains), 100)]
        kinds = data.schema.columns
        whole = {
            name: _as_numbers(data.inputs[name], kinds[name]) for name in data.schema.columns_of(*SCALARS)
        }
        return cls(data, whole, {name: x[rows] for name, x in whole.items()}, data.y[rows], data.domain[rows])

    def without(self, names: set[str]) -> Self:
        return replace(self, columns={name: x for name, x in self.columns.items() if name not in names})

    def whole_of(self, *kinds: str) -> dict[str, Array]:
        """All the rows of the columns of these kinds."""
        return {name: self.whole[name] for name in self.columns if self.data.schema.columns[name] in kinds}

    def is_category(self, name: str) -> bool:
        return self.data.schema.columns[name] == CATEGORY


def _as_numbers(column: Any, kind: str) -> Array:
    if kind == CATEGORY:
        return np.where(column.isna(), np.nan, column.codes)
    return cells.days(column) if kind == DATE else np.asarray(column)


def binned(x: Array, bins: int) -> Array:
    """Each value's own number if there are few, or else its quantile's. Missing cells have one too."""
    rising = known_in_order(x)
    edges = np.unique(rising)
    if len(edges) > bins:
        edges = np.unique(rising[np.arange(bins) * (len(rising) - 1) // bins])
    return np.where(np.isnan(x), 0, np.searchsorted(edges, x, side="right"))
