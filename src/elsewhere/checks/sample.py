"""Enough rows to examine, with every column as numbers, and the limits that all checks share."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from elsewhere.core.reproducibility import generator
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.tables import cells
from elsewhere.data.tables.kinds import CATEGORY, DATE, SCALARS

# Findings of these kinds are faults, which the user should act on. The other kinds describe the data.
FAULTS = ("leak", "disguised-missing", "wild-value")
MOST_ROWS = 20_000
MOST_SHOWN = 6  # columns in one finding
FEWEST_IN_A_DOMAIN = 30  # rows, for the domain to be scored well or compared with others


class OutcomePart(NamedTuple):
    """Holds one plain column of an outcome, such as the time or the event.

    Attributes:
        name: what a message calls it.
        values: numbers, or the indices of its classes.
        n_classes: the number of those classes, or 0 for numbers.
    """

    name: str
    values: Array
    n_classes: int = 0


def parts_of(data: Data, y: Array) -> list[OutcomePart]:
    """Return the plain columns of some of the data's outcomes. The first is the target's own column."""
    schema, target = data.schema, data.target
    if target.classes:
        return [OutcomePart(schema.target, y, target.width)]
    parts = [OutcomePart(schema.target, target.labels(y))]
    if schema.event:
        parts.append(OutcomePart(schema.event, y["event"].astype(int), 2))
    if schema.exposure:
        parts.append(OutcomePart(f"{schema.target} per {schema.exposure}", target.numbers(y)))
    return parts


@dataclass(frozen=True)
class Sample:
    """Shuffled rows from every domain. Categories are codes, dates are days, and missing cells are NaN.

    Attributes:
        whole: the columns in all of the data's rows, in their own order.
        columns, y, domain: the inputs, outcomes and domains of the sampled rows.
    """

    data: Data
    whole: dict[str, Array]
    columns: dict[str, Array]
    y: Array
    domain: Array

    @classmethod
    def of(cls, data: Data) -> Self:
        """Return a sample in which no domain has more than an equal share of `MOST_ROWS`, or 100 rows."""
        shuffled = generator(0, "check").permutation(len(data))
        place = pd.Series(shuffled).groupby(data.domain[shuffled]).cumcount().to_numpy()
        rows = shuffled[place < max(MOST_ROWS // len(data.domains), 100)]
        kinds = data.schema.columns
        whole = {
            name: _as_numbers(data.inputs[name], kinds[name]) for name in data.schema.columns_of(*SCALARS)
        }
        return cls(data, whole, {name: x[rows] for name, x in whole.items()}, data.y[rows], data.domain[rows])

    def without(self, names: set[str]) -> Self:
        """Return the sample without some of its columns."""
        return replace(self, columns={name: x for name, x in self.columns.items() if name not in names})

    def whole_of(self, *kinds: str) -> dict[str, Array]:
        """Return all the rows of the columns of these kinds."""
        return {name: self.whole[name] for name in self.columns if self.data.schema.columns[name] in kinds}

    def is_category(self, name: str) -> bool:
        """Return whether a column holds the codes of categories."""
        return self.data.schema.columns[name] == CATEGORY


def _as_numbers(column: Any, kind: str) -> Array:
    if kind == CATEGORY:
        return np.where(column.isna(), np.nan, column.codes)
    return cells.days(column) if kind == DATE else np.asarray(column)
