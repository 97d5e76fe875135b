"""Delimited text and sheets as grids of cells, and the table within a grid."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from elsewhere.core.errors import InputError, listing, unknown
from elsewhere.core.limits import MOST_LOOSE_CELLS, require_cells, require_columns
from elsewhere.core.types import Array

DELIMITERS = ",;\t|"
DECLARED = r'"?sep=(.)"?[\r\n]+'  # Excel's own hint
SPACED_QUOTE = r'[,;|\t] +"(?!"[^,;|\t\r\n])'  # but not a doubled one within a cell
SAMPLE_CHARACTERS, SAMPLE_ROWS = 2**20, 50


def delimited(path: Path, text: str) -> tuple[pd.DataFrame, str]:
    """The cells as text, with None beyond the end of a short row, and the delimiter."""
    delimiter, width = layout(path, text)
    if declared := re.match(DECLARED, text):
        text = text[declared.end() :]
    with suppress(pa.ArrowInvalid):  # PyArrow is far faster, but only takes regular files
        if suits_pyarrow(text):
            table = pyarrow.csv.read_csv(pa.BufferReader(text.encode()), *pyarrow_options(delimiter, width))
            return stripped(table), delimiter
    with _explained(path):
        rows = [[cell.strip() for cell in row] for row in _rows(text, delimiter) if row]
    return _padded(rows, path), delimiter


def layout(path: Path, text: str) -> tuple[str, int]:
    """The delimiter, and how many cells the first line has."""
    head = text[:SAMPLE_CHARACTERS]
    if declared := re.match(DECLARED, head):
        head = head[declared.end() :]
    with _explained(path):
        delimiter = declared[1] if declared else max(DELIMITERS, key=lambda each: _evenness(head, each))
        width = len(next(_rows(head, delimiter), [""]))
    require_columns(width, path)
    return delimiter, width


def suits_pyarrow(text: str) -> bool:
    """It takes a quotation mark after a space for part of the cell."""
    return not (re.match(DECLARED, text) or re.search(SPACED_QUOTE, text[:SAMPLE_CHARACTERS]))


def pyarrow_options(delimiter: str, width: int, **reading: object) -> tuple[object, object, object]:
    positions = [str(position) for position in range(width)]
    return (
        pyarrow.csv.ReadOptions(column_names=positions, use_threads=False, **reading),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=width > 1),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
    )


def stripped(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    columns = [pyarrow.compute.utf8_trim_whitespace(column) for column in table.columns]
    grid: pd.DataFrame = pa.table(columns, names=table.column_names).to_pandas()
    return grid


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except csv.Error as error:
        raise InputError(f"{path} is not a regular table: {error}. Is a quotation mark left open?") from error


def _padded(rows: Sequence[Sequence[object]], path: Path) -> pd.DataFrame:
    width = max(map(len, rows), default=0)
    require_cells(len(rows), width, path, MOST_LOOSE_CELLS)
    return pd.DataFrame([[*row, *[None] * (width - len(row))] for row in rows], dtype=object)


def _rows(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _evenness(text: str, delimiter: str) -> tuple[bool, int, bool, int]:
    """How many of the first lines have the usual number of cells. A comma may also be a decimal one."""
    rows, widths = (row for row in _rows(text, delimiter) if row and row[0][:1] != "#"), Counter[int]()
    with suppress(csv.Error):  # with the wrong delimiter, a wide table's line is too long for one cell
        for row in islice(rows, SAMPLE_ROWS):
            widths[len(row)] += 1
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    return width > 1, count, delimiter != ",", width


def sheet(path: Path, content: bytes, name: str | None) -> pd.DataFrame:
    """The values that the workbook last showed, with their own types."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = {}
            for each in book.worksheets:
                if each.title == name or (name is None and each.sheet_state == "visible"):
                    each.reset_dimensions()  # some programs state them wrongly
                    sheets[each.title] = _padded(list(each.values), path)
    except InputError:
        raise
    except Exception as error:  # a damaged workbook can fail anywhere in its XML
        raise InputError(f"{path} is not a readable xlsx workbook: {error}") from error
    if name is not None and name not in sheets:
        raise unknown("sheet", name, book.sheetnames)
    filled = {title: grid for title, grid in sheets.items() if grid.notna().any(axis=None)}
    if len(filled) > 1:
        raise InputError(f"{path} has several sheets: {listing(filled)}. Choose one with --sheet.")
    grid = next(iter(filled.values()), pd.DataFrame())
    return grid.map(lambda cell: cell.strip() if isinstance(cell, str) else "" if pd.isna(cell) else cell)


def table_in(grid: pd.DataFrame, path: Path, columns: Sequence[str] | None) -> tuple[pd.DataFrame, list[str]]:
    """Without titles, empty edges and repeated headers. Empty rows inside stay, to line predictions up."""
    present = grid.notna().to_numpy(bool)
    filled = present & (grid != "").to_numpy(bool, na_value=False)
    used = np.flatnonzero(filled.any(1))
    if len(used) == 0:
        return pd.DataFrame(), []
    first = used[_header_among(filled[used].sum(1), present[used].sum(1), has_one=columns is None)]
    notes = [f"Skipped above the table in {path.name}: {_shown(grid, row)}." for row in used[used < first]]
    kept = filled[first:].any(0)
    if columns is not None:
        kept[: len(columns)] = True
        if kept.sum() != len(columns):
            raise InputError(f"--columns names {len(columns)} columns, but {path} has {kept.sum()}.")
    body, width = np.arange(first, used[-1] + 1), np.flatnonzero(kept)[-1] + 1
    ragged = body[filled[body].any(1) & (present[body].sum(1) < width)]
    if len(ragged):
        expected = present[first].sum()
        row = ragged[0] if ragged[0] != first else body[np.argmax(filled[body, expected:].any(1))]
        raise InputError(
            f"{path} is not a regular table: every row must have as many cells as the header's {expected}, "
            f"but row {row - first} has {present[row].sum()}: {_shown(grid, row)}. Mend or remove it."
        )
    cells = grid.iloc[body, np.flatnonzero(kept)].fillna("")
    names = list(columns or (str(name) or f"column {n}" for n, name in enumerate(cells.iloc[0], 1)))
    is_header = equal_to(list(columns or cells.iloc[0]), cells)
    is_header[1:] &= len(names) > 1
    notes += repeats_note(int(is_header[1:].sum()), path)
    return cells[~is_header].set_axis(names, axis="columns"), notes


def equal_to(header: Sequence[object], cells: pd.DataFrame) -> Array:
    """Which rows are the header, in any letter case."""
    found = np.ones(len(cells), bool)
    for position, name in enumerate(header):
        if len(rows := np.flatnonzero(found)):
            found[rows] = cells.iloc[rows, position].astype(str).str.lower() == str(name).lower()
    return found


def repeats_note(count: int, path: Path) -> list[str]:
    return [f"Skipped {count:,} repeats of the header in {path.name}."] if count else []


def _header_among(filled: Array, lengths: Array, has_one: bool) -> int:
    """A title has far fewer cells than the rows below it. With no header, a first row may lack many too."""
    below = np.flatnonzero(filled > 1)[:SAMPLE_ROWS]
    if len(below) == 0:
        return 0
    usual = np.median(filled[below])
    is_short = (lengths < np.median(lengths[below])) & (filled < usual)
    return int(np.argmax((filled > max(usual / 2 * has_one, 1)) & ~is_short))


def _shown(grid: pd.DataFrame, row: int) -> str:
    return repr(", ".join(str(cell) for cell in grid.iloc[row].dropna() if cell != "")[:80])
