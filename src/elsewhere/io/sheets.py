"""Workbooks: xlsx, xls and ods. Their cells keep their own types."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time
from pathlib import Path

import pandas as pd
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from elsewhere.core.errors import InputError, listing, unknown
from elsewhere.core.limits import MOST_LOOSE_CELLS, require_cells
from elsewhere.io.dialect import Dialect, Part, named_frame
from elsewhere.io.files import File
from elsewhere.io.layout import HEAD_ROWS, SAMPLE_ROWS, Layout, expected_in, is_repeat
from elsewhere.io.sheet_markup import survey

NO_VALUE = "=…"  # stands for a formula that was never calculated


def read_workbook(file: File, dialect: Dialect) -> Part:
    """The values that the chosen sheet last showed. By default it is the one that has the columns."""
    path, content = file.path, file.read()
    with _explained(path):
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if dialect.sheet is None:
            chosen = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        elif dialect.sheet in (chosen := [sheet.name for sheet in sheets]):
            chosen = [dialect.sheet]
        else:
            raise unknown("sheet", dialect.sheet, chosen)
        grids = {name: _rows(book, content, name, path) for name in chosen}
    filled = {name: rows for name, rows in grids.items() if any(row.count("") < len(row) for row in rows)}
    if len(filled) <= 1:
        return _table_in(next(iter(filled.values()), []), path, dialect)
    holding = [name for name, rows in filled.items() if _has_header(rows, dialect.expected)]
    if len(holding) != 1:
        raise InputError(f"{path} has several sheets: {listing(filled)}. Choose one with --sheet.")
    part = _table_in(filled.pop(holding[0]), path, dialect)
    part.notes.append(
        f"Read the sheet {holding[0]} of {path.name}. The others lack the columns: {listing(filled)}."
    )
    return part


def _has_header(rows: list[list[object]], expected: Sequence[str]) -> bool:
    """A sheet that only describes the columns has no row with two of their names."""
    return any(expected_in(row, expected) >= min(2, max(len(expected), 1)) for row in rows[:SAMPLE_ROWS])


def _rows(book: CalamineWorkbook, content: bytes, name: str, path: Path) -> list[list[object]]:
    """Cells that were merged down the rows hold their value in each."""
    markup = survey(content, name)
    require_cells(markup.height, markup.width, path, MOST_LOOSE_CELLS)
    sheet = book.get_sheet_by_name(name, load_merged_cells=markup.merged is None)
    rows = [[_plain(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    width = max(markup.width, len(rows[0]) if rows else 0)
    rows = [row + [""] * (width - len(row)) for row in rows + [[]] * (markup.height - len(rows))]
    for row, column in markup.uncalculated:
        rows[row][column] = NO_VALUE
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if markup.merged is None else markup.merged:
        for below in rows[top + 1 : bottom + 1] if left < width else ():
            if below[left] != "":  # pandas merges too many rows of an ods
                break
            below[left] = rows[top][left]
    return rows


def _plain(cell: object) -> object:
    """A workbook does not tell whole numbers from others, nor days from times."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    return datetime.combine(cell, time()) if type(cell) is date else cell


def _table_in(rows: list[list[object]], path: Path, dialect: Dialect) -> Part:
    """Return the table among a sheet's rows."""
    layout = Layout.of(rows[:HEAD_ROWS], path, dialect)
    body = rows[layout.start :]
    while body and not any(cell != "" for cell in body[-1]):
        body.pop()
    headers = layout.repeated if len(layout.header) > 1 else ()
    kept = [row for row in body if not any(is_repeat(header, row) for header in headers)]
    if not kept:
        raise InputError(f"{path} has no rows.")
    for number, row in enumerate(kept, 1):
        layout.require_regular(row, number)
    late = {p: f"column {p + 1}" for p in layout.unnamed if any(row[p] != "" for row in kept)}
    positions, names = zip(*sorted((layout.names | late).items()), strict=True)
    cells = [[None if row[p] == "" else row[p] for p in positions] for row in kept]
    frame = named_frame(pd.DataFrame(cells, columns=names, dtype=object), path)
    return Part(
        frame,
        path,
        notes=[*layout.notes, *layout.repeats_note(len(body) - len(kept))],
        uncalculated=list(frame.columns[(frame.to_numpy() == NO_VALUE).any(0)]),
    )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a damaged workbook can fail anywhere, and Rust's panic is no Exception
        raise InputError(f"{path} is not a readable xlsx, xls or ods workbook: {error}") from error
