"""A table's target column: whether it holds classes or amounts, and its cells as those."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from elsewhere.core.errors import unknown
from elsewhere.core.task import TASKS, Task
from elsewhere.core.types import Array
from elsewhere.io import cells, kinds
from elsewhere.io.column import Column, NestedError
from elsewhere.io.numbers import POINT
from elsewhere.io.reader import Reader

MOST_NUMBERED_CLASSES = 20
# Among numbers, "-" is a missing one, and no class.
NO_NUMBER = sorted(cells.MISSING_NUMBER - cells.MISSING)


@dataclass(frozen=True)
class Target:
    """Text, two values, or up to twenty whole numbers are classes. Other numbers are a regression's.

    Attributes:
        cells: labels as they were written, or floats.
        is_numeric: whether they look like numbers, even if they are taken for classes.
    """

    cells: pd.Series
    is_classes: bool
    is_numeric: bool

    @classmethod
    def read(cls, reader: Reader, name: str, task: str | None) -> Self:
        """A cell that is at fault is missing, until the reader is told to finish."""
        if task is not None and task not in TASKS:
            raise unknown("task", task, TASKS)
        column = reader.column(name)
        is_numeric = _is_numeric(column)
        if task == "classification" or (task is None and (not is_numeric or _are_names(column))):
            return cls(reader.labels(name), True, is_numeric)
        values = _numbers(reader, name)
        if task == "regression" or not _are_few(values.to_numpy()):
            return cls(values, False, is_numeric)
        return cls(values.astype("Int64") if _is_dressed(column) else reader.labels(name), True, is_numeric)

    def present(self, marks: list[str]) -> Array:
        """Which rows have one."""
        return (cells.names(self.cells, marks) if self.is_classes else self.cells).notna().to_numpy()

    def take(self, kept: Array) -> Self:
        return replace(self, cells=self.cells[kept])


def read_as_trained(reader: Reader, name: str, task: Task) -> pd.Series:
    """The target of new rows, for a model of this task."""
    column, are_numbered = reader.column(name), all(type(label) is int for label in task.classes)
    if task.classes and not (are_numbered and _is_numeric(column) and _is_dressed(column)):
        return reader.labels(name)
    values = _numbers(reader, name)
    reader.finish()
    return values


def _numbers(reader: Reader, name: str) -> pd.Series:
    return pd.Series(reader.read(name, kinds.NUMBER), reader.table.index, name=name)


def _is_numeric(column: Column) -> bool:
    try:
        return kinds.is_numeric(column)
    except NestedError:
        return False


def _are_names(column: Column) -> bool:
    """Whether cells that look like numbers are classes, whatever their values."""
    if kinds.has_leading_zeros(column):  # unless they hardly recur, and so are padded amounts
        return kinds.ROWS_PER_CODE * len(column.distinct) <= len(column.cells)
    if column.plain is not None:
        return False
    texts = set(column.texts) - {""}
    are_codes = kinds.kind_of(column) == kinds.CODES and all(re.search(r"\d", text) for text in texts)
    return are_codes or len(texts) <= 2  # 3a is a class, but "unknown" may well be none


def _are_few(values: Array) -> bool:
    distinct = np.unique(values[~np.isnan(values)])
    return len(distinct) <= 2 or (len(distinct) <= MOST_NUMBERED_CLASSES and not (distinct % 1).any())


def _is_dressed(column: Column) -> bool:
    """Whether whole numbers are written like `1,0` or `$1`, which must be the same class as `1`."""
    if column.plain is not None:
        return column.plain.mark != POINT and not (np.nan_to_num(column.plain.values) % 1).any()
    exact = [amount for amount in column.amounts if amount and not amount.at_limit]
    return len(exact) == sum(map(bool, column.texts)) > 2 and any(
        a.unit or not a.digits.isdigit() for a in exact
    )
