"""Rows that sum up the others, as a spreadsheet often ends with. They are no data."""

import re

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from elsewhere.core.types import Array
from elsewhere.io.column import Column
from elsewhere.io.layout import shown
from elsewhere.io.tables import Table

SUMMARY = re.compile(r"(?:(?:grand |sub-? ?)?totals?|sum|mean|average|median|overall|all|gesamt|summe) ?:?")
SUBTOTAL = re.compile(r"sub-? ?total:?|(?P<of>.+?)[ :-]+(?:sub-? ?)?total|(?:sub-? ?)?total[ :-]+(?P<for>.+)")
LAST_ROWS, FEWEST_ROWS, MOST_ROWS, MOST_COLUMNS = 4, 6, 100_000, 20


def without_totals(table: Table) -> tuple[Table, list[str]]:
    """The table's other rows, and notes that quote what was left out."""
    kept, notes = [], []
    for part in table.parts:
        is_total = _totals(part.cells)
        kept.append(~is_total)
        if is_total.any():
            rows, where = np.flatnonzero(is_total), f" of {part.path.name}" if part.path else ""
            cells = part.cells.iloc[rows[0]].dropna().tolist()
            others = f", and {len(rows) - 1:,} more" if len(rows) > 1 else ""
            notes.append(f"Left out as totals: row {rows[0] + 1}{where} ({shown(cells)}){others}.")
    return table.take(np.concatenate(kept)), notes


def _totals(cells: pd.DataFrame) -> Array:
    is_total = np.zeros(len(cells), bool)
    if len(cells) < FEWEST_ROWS:
        return is_total
    for row in range(len(cells) - 1, len(cells) - 1 - LAST_ROWS, -1):
        filled = [
            (position, cell) for position, cell in enumerate(cells.iloc[row, :MOST_COLUMNS]) if _has(cell)
        ]
        if filled and not _is_summary(cells, *filled[0]):
            break
        is_total[row] = bool(filled)
    if len(cells) <= MOST_ROWS:  # none longer is made by hand
        is_total |= _subtotals(cells.iloc[:, 0])
        is_total[-1] |= _ends_with_sums(cells)
    return is_total


def _has(cell: object) -> bool:
    return bool(cell) if isinstance(cell, str) else np.ndim(cell) > 0 or not pd.isna(cell)  # type: ignore[arg-type]


def _is_summary(cells: pd.DataFrame, position: int, cell: object) -> bool:
    """A word such as Total that starts a last row, and is no usual value of its column."""
    if not (isinstance(cell, str) and SUMMARY.fullmatch(cell.strip().lower())):
        return False
    return bool((cells.iloc[:, position].astype(str) == cell).sum() == 1)


def _subtotals(first: pd.Series) -> Array:
    """Rows such as "north Total", each of which comes once and right after the rows that it names."""
    found = np.zeros(len(first), bool)
    if infer_dtype(first) in ("string", "mixed", "mixed-integer"):
        texts = [cell.strip().lower() if isinstance(cell, str) else str(cell) for cell in first.tolist()]
        for row, text in enumerate(texts):
            if row > 1 and "total" in text and (match := SUBTOTAL.fullmatch(text)):
                named = match["of"] or match["for"]
                found[row] = not named or (
                    named == texts[row - 1] == texts[row - 2] and texts.count(text) == 1
                )
    return found


def _ends_with_sums(cells: pd.DataFrame) -> bool:
    """Whether two or more numbers in the last row are the sums of their columns, whatever it is called."""
    sums = 0
    for _, column in cells.iloc[:, :MOST_COLUMNS].items():
        if (plain := Column(column).plain) is not None:
            values = np.nan_to_num(plain.values)
            with np.errstate(all="ignore"):
                is_sum = np.isclose(values[:-1].sum(), values[-1], rtol=1e-4, atol=0)
            stands_out = abs(values[-1]) > np.abs(values[:-1]).max()  # sums of ±1 often match by chance
            sums += bool(is_sum and stands_out and np.count_nonzero(values) >= FEWEST_ROWS)
    return sums > 1
