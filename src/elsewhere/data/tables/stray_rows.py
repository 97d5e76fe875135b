"""Rows that are no data: a spreadsheet's totals, and headers below the first.

A row is left out only when its cells prove what it is. A row that merely looks like one of these is refused.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.phrasing import quoting
from elsewhere.core.types import Array
from elsewhere.data.tables import kinds
from elsewhere.data.tables.cells import DECIMAL_MARKS, Amount, Date, seconds_in
from elsewhere.data.tables.cells import names as categories_of
from elsewhere.data.tables.column import Column, NestedError
from elsewhere.data.tables.dialect import Part, name_key
from elsewhere.data.tables.layout import expected_in, shown
from elsewhere.data.tables.table import Table

TOTAL = re.compile(
    r"(?:(?:.*\W)?(?:(?:sub)?totals?|average)|(?:sub)?totals? (?:for|of) .*"
    r"|sum|mean|median|overall|gesamt|summe)\W*(?:\(.*\))?"
)
# These words may also be a diagnosis, a rating or a state.
STATISTIC = re.compile(r"(?:all(?: \w+)?|avg|s\.?d|std(?:\.? ?dev)?|min|max|minimum|maximum|count|n)\W*")
FIRST_ROWS, LAST_ROWS, FEWEST_ROWS = 3, 8, 6
FEWEST_TERMS = 6  # small whole numbers often add up by chance, but seldom this many
MOST_SUSPECTS, MOST_COLUMNS, NAMING_COLUMNS = 500, 20, 3
MOST_ROWS = 100_000  # a longer table was not made by hand


def without_strays(table: Table, target: str, domain: str | None) -> tuple[Table, list[str]]:
    """Return the table's rows of data, and notes that quote what was left out."""
    kept, notes = [], []
    for part in table.parts:
        rows, is_kept = _FileRows(part, target, domain), np.ones(len(part.cells), bool)
        for kind, find in (("headers", _headers), ("totals", _totals)):
            with suppress(NestedError):  # such a target or domain is refused when it is read
                if len(part.cells) >= FEWEST_ROWS and (found := find(rows)):
                    is_kept[found] = False
                    others = f", and {len(found) - 1:,} more" if len(found) > 1 else ""
                    told = f"Left out as {kind}: row {rows.quote(found[0])}{others}."
                    notes.append(quoting(told, stored=f"Rows left out as {kind}: {len(found):,}."))
        kept.append(is_kept)
    return table.take(np.concatenate(kept)), notes


def refuse_totals(domains: pd.Series) -> None:
    """Refuse a domain of one row that is called a total.

    This is for arrays, from which no row can be left out, since the caller pairs them by position.
    """
    for name, count in categories_of(domains).value_counts(sort=False).items():
        if count == 1 and len(domains) >= FEWEST_ROWS and TOTAL.fullmatch(name_key(name)):
            raise InputError(f"The one row of the domain {name!r} looks like a total. Remove it.")


class _FileRows:
    """Examines the rows of one file by their target, their domain and their first columns."""

    def __init__(self, part: Part, target: str, domain: str | None) -> None:
        self.cells, self.path, self.target_name, self.domain = part.cells, part.path, target, domain
        names = [target, *([domain] if domain else []), *self.cells.columns[:MOST_COLUMNS]]
        self.columns = {name: Column(self.cells[name]) for name in names}

    def quote(self, row: int) -> str:
        """Return a row's number, file and cells, for a message."""
        where = f" of {self.path.name}" if self.path else ""
        return f"{row + 1}{where} ({shown(self.cells.iloc[row].dropna().tolist())})"

    def text(self, row: int, name: str) -> str:
        """Return a cell in lower case, which is empty if the cell is missing."""
        cell = self.cells[name].iloc[row]
        return "" if pd.isna(cell) is True else name_key(cell)

    def is_alone(self, row: int, name: str) -> bool:
        """Tell whether no other row has the same cell in this column."""
        column = self.columns[name]
        return bool(column.codes[row] >= 0 and column.counts[column.codes[row]] == 1)

    def label(self, row: int) -> tuple[str, str]:
        """Return the column and the text that would name a total: the domain, or else the first word."""
        if self.domain and (text := self.text(row, self.domain)):
            return self.domain, text
        for name, cell in self.cells.iloc[row, :NAMING_COLUMNS].items():
            if isinstance(cell, str) and cell[:1].isalpha():
                return str(name), name_key(cell)
        return self.target_name, ""

    def stands_apart(self, row: int) -> bool:
        """Tell whether a row's label belongs to no other row, or its domain is blank."""
        if self.domain and not self.text(row, self.domain):
            return True
        return self.is_alone(row, self.label(row)[0])

    @cached_property
    def numbers(self) -> Array:
        """Return the examined cells as numbers `[rows, columns]`, with zero for any other cell."""
        return np.column_stack([_rough_numbers(column) for column in self.columns.values()])


def _headers(rows: _FileRows) -> list[int]:
    """Return the rows that describe the columns: those at the top, and repeats of the columns' names."""
    names, target = list(rows.cells.columns), rows.columns[rows.target_name]
    if target.plain is not None:  # a header has a word in the target's place
        return []
    keys = set(map(name_key, names))
    named = np.flatnonzero(target.by_row([text in keys for text in target.texts], False)).tolist()
    if len(named) > min(MOST_SUSPECTS, len(rows.cells) / 3):
        named = []
    named = [row for row in named if expected_in(rows.cells.iloc[row].tolist(), names) > 1]

    found = []
    for row in range(FIRST_ROWS):
        alike = np.flatnonzero(target.codes == target.codes[row]).tolist()
        amounts, categories = (
            _foreign_cells(rows, row, alike) if len(alike) <= len(target.codes) / 3 else (0, 0)
        )
        is_clear = amounts > 0 and amounts + categories > 2
        if not is_clear and (len(alike) > 1 or amounts + categories < 2):
            break
        if not is_clear or len(alike) > 1:
            raise InputError(
                f"Row {rows.quote(row)} looks like a second header, since its cells are unlike those of the "
                "data. Remove it, and any repeats of it."
            )
        found.append(row)
    for row in (row for row in named if row not in found):
        is_repeat = all(rows.text(row, name) in ("", name_key(name)) for name in rows.columns)
        if is_repeat and any(_fits(column, row, named) is False for column in rows.columns.values()):
            found.append(row)
        elif sum(_foreign_cells(rows, row, named)) > 1:
            raise InputError(
                f"Row {rows.quote(row)} is a header with the columns in another order, or with other names. "
                "Remove it, or give its table as a file of its own."
            )
    return found


def _foreign_cells(rows: _FileRows, row: int, suspects: list[int]) -> tuple[int, int]:
    """Count a row's cells that are unlike the data, as those of a header would be.

    Returns:
        The number of its words among numbers or dates, and the number of its categories that only the
        `suspects` have. Both are zero if any cell of the row could be data, or if its target could.
    """
    amounts = categories = 0
    for name, column in rows.columns.items():
        fits = _fits(column, row, suspects)
        if fits or (fits is None and name == rows.target_name):
            return 0, 0
        if fits is False:
            amounts += _holds_amounts(column)
            categories += not _holds_amounts(column)
    return amounts, categories


def _fits(column: Column, row: int, suspects: list[int]) -> bool | None:
    """Tell whether a cell is like those of the rows that are not `suspects`.

    The answer is None for a blank cell and for free text, which show nothing either way.
    """
    if column.plain is not None:
        return None if np.isnan(column.plain.values[row]) else True
    try:
        code = column.codes[row]
    except NestedError:
        return None
    if code < 0 or not (text := column.texts[code]):
        return None
    if column.counts[code] > np.count_nonzero(column.codes[suspects] == code):
        return True
    if Amount.of(text) or Date.of(text) or seconds_in(text) is not None:
        return True
    # Where many cells occur once, one more says nothing.
    is_varied = np.count_nonzero(column.counts == 1) > FIRST_ROWS
    return None if is_varied and not _holds_amounts(column) else False


def _holds_amounts(column: Column) -> bool:
    """Tell whether most cells are numbers or dates."""
    return kinds.is_numeric(column) or kinds.is_dates(column)


def _totals(rows: _FileRows) -> list[int]:
    """Return the rows whose numbers summarise other rows, and refuse any that is only called a total."""
    count = len(rows.cells)
    edges = [0, *range(max(count - LAST_ROWS, 1), count)]
    saying = _rows_that_say_total(rows)
    subtotals = _subtotals(rows, saying) if count <= MOST_ROWS else []
    found = list(subtotals)
    for row in (row for row in edges if row not in found):
        label = rows.label(row)[1]
        is_called = bool(TOTAL.fullmatch(label) or STATISTIC.fullmatch(label)) and rows.stands_apart(row)
        is_under_a_total = row > 1 and row - 1 in found
        if (is_called and is_under_a_total) or (count <= MOST_ROWS and _summarises(rows, row, found)):
            found.append(row)
    labels = {saying[row] for row in subtotals}
    for row in sorted({*edges, *list(saying)[:MOST_SUSPECTS]} - {*found}):
        is_suspect = saying.get(row) in labels or _looks_like_a_total(rows, row, found, row in edges)
        if is_suspect and rows.text(row, rows.target_name):
            raise InputError(
                f"Row {rows.quote(row)} looks like a row of totals, but its numbers are not the sums of the "
                "others. Remove it, or rename it if it is data."
            )
    return sorted(found)


def _rows_that_say_total(rows: _FileRows) -> dict[int, str]:
    """Return the rows that have a word for a total in their domain or first columns, each with that cell."""
    saying = {}
    for name in [*rows.cells.columns[:NAMING_COLUMNS], *([rows.domain] if rows.domain else [])]:
        with suppress(NestedError):
            if (column := rows.columns[name]).plain is None:
                says = ["total" in text or bool(TOTAL.fullmatch(text)) for text in column.texts]
                for row in np.flatnonzero(column.by_row(says, False)).tolist():
                    saying[row] = column.texts[column.codes[row]]
    return dict(sorted(saying.items()))


def _subtotals(rows: _FileRows, saying: dict[int, str]) -> list[int]:
    """Return the rows that are called totals, and sum the rows since the last of them or all rows above."""
    found: dict[int, int] = {}  # with the number of terms in each row's sums
    for row in list(saying)[:MOST_SUSPECTS]:
        for start in (max(found, default=-1) + 1, 0):
            above = rows.numbers[np.setdiff1d(np.arange(start, row), list(found))]
            terms, others = _sums(rows.numbers[row], above)
            if terms and len(terms) >= others:
                found[row] = sum(terms)
                break
    # A word that mostly stands in rows of data, as in "total hip replacement", has matched by chance.
    said, proven = Counter(saying.values()), Counter(saying[row] for row in found)
    totals = [row for row in found if 2 * proven[saying[row]] > said[saying[row]]]
    return totals if sum(found[row] for row in totals) >= FEWEST_TERMS else []


def _summarises(rows: _FileRows, row: int, totals: list[int]) -> bool:
    """Tell whether a first or last row holds the sums or means of the rows beside it, less their `totals`."""
    beside = np.setdiff1d(np.arange(row) if row else np.arange(1, len(rows.cells)), totals)
    numbers, data = rows.numbers[row], rows.numbers[beside]
    terms, others = _sums(numbers, data)
    long_sums = sum(count >= FEWEST_TERMS - 1 for count in terms)
    if not rows.stands_apart(row):
        return long_sums > 1 and not others
    if TOTAL.fullmatch(rows.label(row)[1]):
        return long_sums + int(_are_means(numbers, data).sum()) > others
    return long_sums > max(others, 1)


def _sums(row: Array, data: Array) -> tuple[list[int], int]:
    """Compare a row with the sums of the `data`, column by column.

    Returns:
        The number of terms in each sum that matches, and how many numbers are neither sums nor means.
    """
    with np.errstate(all="ignore"):
        stands_out = np.abs(row) > np.abs(data).max(0, initial=0)  # or the likes of ±1 would match by chance
        is_sum = np.isclose(data.sum(0), row, rtol=1e-4, atol=0) & stands_out
    others = (row != 0) & ~is_sum & ~_are_means(row, data)
    return np.count_nonzero(data[:, is_sum], axis=0).tolist(), int(others.sum())


def _are_means(row: Array, data: Array) -> Array:
    """Tell which of a row's numbers are their columns' means, to three digits or so."""
    with np.errstate(all="ignore"):
        # A zero may be a blank cell, which a spreadsheet's mean leaves out.
        means = data.sum(0) / np.array([np.full(len(row), len(data)), np.count_nonzero(data, axis=0)])
        is_near = np.isclose(means, row, rtol=5e-3, atol=0).any(0)
    return np.asarray(is_near & (data != row).any(0) & (row % 1 != 0))  # whole numbers match by chance


def _looks_like_a_total(rows: _FileRows, row: int, totals: list[int], is_at_an_edge: bool) -> bool:
    """Tell whether a row is called a total, and nothing shows that it belongs among the others."""
    name, label = rows.label(row)
    if STATISTIC.fullmatch(label):
        return is_at_an_edge and row + 1 in totals and rows.stands_apart(row)
    if not TOTAL.fullmatch(label):
        return False
    if rows.domain:  # a blank domain gets a refusal of its own
        return name == rows.domain and rows.is_alone(row, name)
    return is_at_an_edge and rows.is_alone(row, name) and any(_odd_gaps(rows, row))


def _odd_gaps(rows: _FileRows, row: int) -> Iterator[bool]:
    """Tell for each column whether this row alone leaves it blank, or alone has a word among its numbers."""
    for name, column in rows.columns.items():
        with suppress(NestedError):
            if rows.text(row, name):
                yield _fits(column, row, [row]) is False and _holds_amounts(column)
            else:
                yield column.by_row([not text for text in column.texts], True).sum() <= FIRST_ROWS


def _rough_numbers(column: Column) -> Array:
    """Return a column's numbers by the decimal mark that fits the most cells, with zero for other cells."""
    try:
        if column.plain is not None or not kinds.is_numeric(column):
            return np.nan_to_num(column.plain.values) if column.plain else np.zeros(len(column.cells))
    except NestedError:
        return np.zeros(len(column.cells))
    readings = ([amount and amount.value(mark) for amount in column.amounts] for mark in DECIMAL_MARKS)
    return np.nan_to_num(column.by_row(min(readings, key=lambda values: values.count(None)), None, float))
