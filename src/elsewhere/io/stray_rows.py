"""Rows that are no data: a spreadsheet's totals, and headers below the first."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.types import Array
from elsewhere.io import kinds
from elsewhere.io.cells import names as categories_of
from elsewhere.io.column import Column, NestedError
from elsewhere.io.dialect import name_key
from elsewhere.io.layout import expected_in, shown
from elsewhere.io.numbers import DECIMAL_MARKS
from elsewhere.io.tables import Table

TOTAL = re.compile(
    r"(?:.*\W)?(?:sub)?totals?(?:\W.*)?|(?:sum|mean|median|overall|gesamt|summe)\W*(?:\(.*\))?"
)
# These may as well be a diagnosis or a rating.
STATISTIC = re.compile(
    r"(?:all(?: \w+)?|average|avg|s\.?d|std(?:\.? ?dev)?|min|max|minimum|maximum|count|n)\W*"
)
LAST_ROWS, FEWEST_ROWS, MOST_SUSPECTS, MOST_COLUMNS, NAMING_COLUMNS = 8, 6, 500, 20, 3
MOST_ROWS = 100_000  # no longer table is made by hand


def without_strays(table: Table, target: str, domain: str | None) -> tuple[Table, list[str]]:
    """The table's other rows, and notes that quote what was left out."""
    kept, notes = [], []
    for part in table.parts:
        cells, where = part.cells, f" of {part.path.name}" if part.path else ""
        found = {"headers": _headers(cells, target, where), "totals": _totals(cells, domain)}
        kept.append(~(found["headers"] | found["totals"]))
        for kind, is_stray in found.items():
            if len(rows := np.flatnonzero(is_stray)):
                others = f", and {len(rows) - 1:,} more" if len(rows) > 1 else ""
                quoted = shown(cells.iloc[rows[0]].dropna().tolist())
                notes.append(f"Left out as {kind}: row {rows[0] + 1}{where} ({quoted}){others}.")
    return table.take(np.concatenate(kept)), notes


def refuse_totals(domains: pd.Series) -> None:
    """For rows that come apart from their domains, and of which none can be left out unasked."""
    for name, count in categories_of(domains).value_counts(sort=False).items():
        if count == 1 and len(domains) >= FEWEST_ROWS and TOTAL.fullmatch(name_key(name)):
            raise InputError(f"The one row of the domain {name!r} looks like a total. Remove it.")


def _headers(cells: pd.DataFrame, target: str, where: str) -> Array:
    """Rows that hold names of columns, in the target's place too. In another order, they are refused."""
    is_header, names, column = np.zeros(len(cells), bool), list(cells.columns), Column(cells[target])
    try:
        keys = set(map(name_key, names))
        is_name = is_header if column.plain else column.by_row([text in keys for text in column.texts], False)
    except NestedError:
        return is_header
    rows = np.flatnonzero(is_name)
    for row in rows if len(rows) <= min(MOST_SUSPECTS, len(cells) / 3) else ():
        written = cells.iloc[row].tolist()
        count = expected_in(written, names)
        in_place = sum(name_key(cell) == name_key(name) for cell, name in zip(written, names, strict=True))
        if count > in_place and count > max(len(names) - 2, 2):
            raise InputError(
                f"Row {row + 1}{where} is a header with the columns in another order: {shown(written)}. "
                "Give its table as a file of its own."
            )
        is_header[row] = in_place > 1
    return is_header


def _totals(cells: pd.DataFrame, domain: str | None) -> Array:
    """A total is called one, or sums its columns. And it belongs to none of the domains."""
    is_total = np.zeros(len(cells), bool)
    if len(cells) < FEWEST_ROWS:
        return is_total
    edges = [0, *range(max(len(cells) - LAST_ROWS, 1), len(cells))]
    has_no_domain = _has_no_domain(cells, domain)
    suspects = edges if has_no_domain is None else np.flatnonzero(has_no_domain).tolist()
    if len(suspects) > MOST_SUSPECTS:
        suspects = [row for row in edges if row in suspects]
    for row in suspects:
        is_total[row] = _is_called_a_total(cells, row, domain, is_doubtful=has_no_domain is None)
    if len(cells) <= MOST_ROWS:
        is_total |= _sums(cells, edges)
    return is_total


def _has_no_domain(cells: pd.DataFrame, domain: str | None) -> Array | None:
    """The rows whose domain is blank or their own alone. None if the table does not tell."""
    if domain is None:
        return None
    column = Column(cells[domain], encoding=None)
    try:
        return column.by_row(
            [cell == "" or count == 1 for cell, count in zip(column.distinct, column.counts, strict=True)],
            True,
        )
    except NestedError:
        return None


def _is_called_a_total(cells: pd.DataFrame, row: int, domain: str | None, is_doubtful: bool) -> bool:
    """By its first word or its domain, which is no usual value of that column."""
    written = cells.iloc[row, :MOST_COLUMNS]
    words = [str(name) for name, cell in written.items() if isinstance(cell, str) and cell[:1].isalpha()]
    # Where no domain speaks for it, a row must at least lack the words that the others have.
    is_suspect = not is_doubtful or (words == [cells.columns[0]] and _has_other_texts(cells))
    for name in [*words[:1], domain] if domain else words[:1]:
        text = name_key(cell := cells[name].iloc[row])
        is_bare_total = TOTAL.fullmatch(text) and " " not in text.removeprefix("grand ")
        is_called_so = is_bare_total or (is_suspect and (TOTAL.fullmatch(text) or STATISTIC.fullmatch(text)))
        if is_called_so and (cells[name].astype(str) == cell).sum() == 1:
            return True
    return False


def _has_other_texts(cells: pd.DataFrame) -> bool:
    """Whether a usual row has words beyond the first column, which a total would leave blank."""
    usual = cells.iloc[len(cells) // 2, 1:MOST_COLUMNS]
    return any(isinstance(cell, str) and cell[:1].isalpha() for cell in usual)


def _sums(cells: pd.DataFrame, edges: list[int]) -> Array:
    """Subtotals, which are called totals and sum the rows since the last, and edge rows that sum the rest."""
    values = np.column_stack(
        [_rough_numbers(Column(column)) for _, column in cells.iloc[:, :MOST_COLUMNS].items()]
    )
    is_total, start = np.zeros(len(cells), bool), 0
    for row in _rows_that_say_total(cells)[:MOST_SUSPECTS]:
        above = values[start:row]
        if _sums_in(values[row], above, 2) > 1 or _sums_in(values[row], above, FEWEST_ROWS):
            is_total[row], values[row], start = True, 0, row + 1
    for row in edges:
        is_total[row] |= _sums_in(values[row], values[:row] if row else values[1:], FEWEST_ROWS - 1) > 1
    return is_total


def _sums_in(row: Array, others: Array, fewest_terms: int) -> int:
    """How many of a row's numbers are sums. They must stand out, or the likes of ±1 would match by chance."""
    with np.errstate(all="ignore"):
        is_sum = np.isclose(others.sum(0), row, rtol=1e-4, atol=0) & (
            np.abs(row) > np.abs(others).max(0, initial=0)
        )
    return int(np.count_nonzero(is_sum & (np.count_nonzero(others, axis=0) >= fewest_terms)))


def _rows_that_say_total(cells: pd.DataFrame) -> Array:
    says = np.zeros(len(cells), bool)
    for _, written in cells.iloc[:, :NAMING_COLUMNS].items():
        with suppress(NestedError):
            if (column := Column(written)).plain is None:
                says |= column.by_row(["total" in text for text in column.texts], False)
    return np.flatnonzero(says)


def _rough_numbers(column: Column) -> Array:
    """With zero for what is no number, and the decimal mark that fits the most cells."""
    try:
        if column.plain is not None or not kinds.is_numeric(column):
            return np.nan_to_num(column.plain.values) if column.plain else np.zeros(len(column.cells))
    except NestedError:
        return np.zeros(len(column.cells))
    readings = ([amount and amount.value(mark) for amount in column.amounts] for mark in DECIMAL_MARKS)
    return np.nan_to_num(column.by_row(min(readings, key=lambda values: values.count(None)), None, float))
