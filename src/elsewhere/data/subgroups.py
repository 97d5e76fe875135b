"""The subgroups that `--by` scores apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.data.dataset import Data
from elsewhere.data.schema import Schema
from elsewhere.io import cells
from elsewhere.io.dialect import find_column, split_names
from elsewhere.io.kinds import SCALARS
from elsewhere.io.reader import Reader
from elsewhere.io.tables import Table

MOST_NUMBERS, MOST_SUBGROUPS, QUARTERS = 10, 100, 4
MISSING = "(missing)"


def in_data(data: Data, by: Sequence[str]) -> list[pd.Series]:
    """Each row's subgroup by each of these columns, which are inputs or were left out."""
    inputs, unused = data.schema.columns_of(*SCALARS), data.unused
    names = [*inputs, *(unused.names if unused else ())]
    if not names:
        refuse(by)
    return [
        _read(unused, name, data.schema)
        if unused and name not in inputs
        else _subgroups(name, data.inputs[name])
        for name in _found(by, names)
    ]


def in_table(table: Table, by: Sequence[str], schema: Schema) -> list[pd.Series]:
    return [_read(table, name, schema) for name in _found(by, table.names)]


def refuse(by: Sequence[str]) -> None:
    """For data that is no table."""
    if by:
        raise InputError("Subgroups need a table's column, and this data has none.")


def _found(by: Sequence[str], names: list[str]) -> list[str]:
    return list(dict.fromkeys(find_column(name, names) for name in split_names(by, names)))


def _read(table: Table, name: str, schema: Schema) -> pd.Series:
    kind = schema.columns.get(name)
    reader = schema.reader(table, {name: name}) if kind in SCALARS else Reader(table, schema.marks_of)
    typed = reader.read(name, kind if kind in SCALARS else None)
    reader.finish([name])
    return _subgroups(name, typed)


def _subgroups(name: str, typed: Any) -> pd.Series:
    """A column's own values as categories, or the quarters of one with many numbers or dates."""
    column = pd.Series(typed, name=name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = pd.factorize(column, sort=True)
        names = list(distinct)
    else:
        values = (
            pd.qcut(column, QUARTERS, False, duplicates="drop") if column.nunique() > MOST_NUMBERS else column
        )
        codes = pd.factorize(values, sort=True)[0]
        ends = column[codes >= 0].groupby(codes[codes >= 0]).agg(["min", "max"])
        names = [" to ".join(dict.fromkeys(map(cells.key, pair))) for pair in ends.itertuples(index=False)]
    if len(names) > MOST_SUBGROUPS:
        raise InputError(
            f"{name!r} has {len(names):,} values, too many for subgroups: {MOST_SUBGROUPS} at most."
        )
    if (codes < 0).any():
        names = list(dict.fromkeys([*names, MISSING]))
        codes = np.where(codes < 0, names.index(MISSING), codes)
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(names)), name=name)
