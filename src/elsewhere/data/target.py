"""A table's target column: whether it holds classes or amounts, and its cells as those."""

import re
import shlex
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing, unknown
from elsewhere.core.task import CLASSIFICATION, REGRESSION, TASKS, Task
from elsewhere.core.types import Array
from elsewhere.data.several_labels import refuse_several_labels
from elsewhere.data.whole_numbers import task_of
from elsewhere.io import cells, kinds
from elsewhere.io.codebooks import Codebook
from elsewhere.io.column import Column, NestedError
from elsewhere.io.numbers import POINT
from elsewhere.io.reader import Reader
from elsewhere.io.value_labels import STRAY_SHARE, is_numeral

MOST_NUMBERED_CATEGORIES = 20
# Among numbers, "-" is a missing one, and no class.
NO_NUMBER = sorted(cells.MISSING_NUMBER - cells.MISSING)


@dataclass(frozen=True)
class Target:
    """Holds a target's cells as classes or as amounts. `whole_numbers.task_of` decides for numbers.

    Attributes:
        cells: labels as they were written, or floats.
        is_numeric: whether they look like numbers, even if they are taken for classes.
    """

    cells: pd.Series
    is_classes: bool
    is_numeric: bool

    @classmethod
    def read(cls, reader: Reader, name: str, task: str | None) -> Self:
        """Read the target. A cell that is at fault is missing, until the reader is told to finish."""
        if task is not None and task not in TASKS:
            raise unknown("task", task, TASKS)
        column = reader.column(name)
        is_numeric = _is_numeric(column)
        codebook = reader.table.codebooks.get(name, Codebook())
        is_named = codebook.are_names or not is_numeric or _are_names(column)
        if task == CLASSIFICATION or (task is None and is_named):
            labels = reader.labels(name)
            if task is None:
                _require_one_label_each(cells.names(labels, column.marks), codebook)
            return cls(labels, True, is_numeric)
        values = _numbers(reader, name)
        if task is None and _is_labelled_scale(values, codebook):
            task = REGRESSION
        try:
            task = task or task_of(values.dropna().to_numpy(), name)
        except InputError:
            reader.finish([name])  # a cell that is no number is the first thing to mend
            raise
        if task == REGRESSION:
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
    """Return whether cells that look like numbers are classes, whatever their values."""
    if (
        isinstance(column.cells.dtype, pd.CategoricalDtype)
        and len(column.distinct) <= MOST_NUMBERED_CATEGORIES
    ):
        return True
    if kinds.has_leading_zeros(column):  # unless they hardly recur, and so are padded amounts
        return kinds.ROWS_PER_CODE * len(column.distinct) <= len(column.cells)
    if column.plain is not None:
        return False
    texts = set(column.texts) - {""}
    are_codes = kinds.kind_of(column) == kinds.CODES and all(re.search(r"\d", text) for text in texts)
    return are_codes or len(texts) <= 2  # 3a is a class, but "unknown" may well be none


def _is_labelled_scale(values: pd.Series, codebook: Codebook) -> bool:
    """Return whether a file has words for both ends of these numbers, such as "none" and "worst"."""
    worded = [
        float(code)
        for code, label in codebook.labels.items()
        if is_numeral(code) and not is_numeral(label) and code not in codebook.missing
    ]
    return (
        values.nunique() > 2 and bool(worded) and min(worded) <= values.min() and values.max() <= max(worded)
    )


def _require_one_label_each(keys: pd.Series, codebook: Codebook) -> None:
    """Refuse cells with several labels, and a rare code with none, which would become a class of its own."""
    refuse_several_labels(list(keys.cat.categories), keys.name)
    if not codebook.are_names:
        return
    shares, known = keys.value_counts(normalize=True), set(codebook.labels.values())
    strays = [code for code in shares.index[shares <= STRAY_SHARE] if is_numeral(code) and code not in known]
    if strays:
        marks = " ".join(f"--na {shlex.quote(f'{keys.name}={code}')}" for code in strays)
        raise InputError(
            f"The target {keys.name!r} has labelled codes, and a few rows with no label: {listing(strays)}. "
            f"Add {marks} if those are missing, or --task classification if they are classes."
        )


def _is_dressed(column: Column) -> bool:
    """Whether whole numbers are written like `1,0` or `$1`, which must be the same class as `1`."""
    if column.plain is not None:
        return column.plain.mark != POINT and not (np.nan_to_num(column.plain.values) % 1).any()
    exact = [amount for amount in column.amounts if amount and not amount.at_limit]
    return len(exact) == sum(map(bool, column.texts)) > 2 and any(
        a.unit or not a.digits.isdigit() for a in exact
    )
