"""Workbooks in the formats xlsx, xls and ods. Their cells keep their own types.

Calamine reads the cells. What it does not tell, such as which formulas have no value, comes from the XML.
"""

import io
import posixpath
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime, time
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import pandas as pd

from elsewhere.core.errors import InputError, listing, unknown
from elsewhere.core.limits import MOST_LOOSE_CELLS, require_cells
from elsewhere.core.phrasing import option
from elsewhere.data.tables.dialect import Dialect, Part, named_frame
from elsewhere.data.tables.layout import HEAD_ROWS, SAMPLE_ROWS, Layout, expected_in, is_repeat
from elsewhere.data.tables.packed_files import ZIP, File

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

Place = tuple[int, int]  # a row and a column, from zero
NO_VALUE = "=…"  # stands for a formula that was never calculated


def read_workbook(file: File, dialect: Dialect) -> Part:
    """Return the values that a sheet last showed.

    The sheet is the one that the user named, or else the only visible one that has the expected columns.
    """
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    path, content = file.path, file.read()
    with _explained(path):
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if dialect.sheet not in (None, *(names := [sheet.name for sheet in sheets])):
            raise unknown("sheet", dialect.sheet, names)
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        chosen = visible if dialect.sheet is None else [dialect.sheet]
        grids = {name: _rows(book, content, name, path) for name in chosen}
    filled = {name: rows for name, rows in grids.items() if any(row.count("") < len(row) for row in rows)}
    if len(filled) <= 1:
        return _table_in(next(iter(filled.values()), []), path, dialect)
    holding = [name for name, rows in filled.items() if _has_header(rows, dialect.expected)]
    if len(holding) != 1:
        raise InputError(f"{path} has several sheets: {listing(filled)}. Choose one with {option('sheet')}.")
    part = _table_in(filled.pop(holding[0]), path, dialect)
    part.notes.append(
        f"Read the sheet {holding[0]} of {path.name}. The others lack the columns: {listing(filled)}."
    )
    return part


def _has_header(rows: list[list[object]], expected: Sequence[str]) -> bool:
    """Tell whether a row has two of the expected names, which a sheet that describes them has not."""
    return any(expected_in(row, expected) >= min(2, max(len(expected), 1)) for row in rows[:SAMPLE_ROWS])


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
    positions, names = layout.columns(lambda position: any(row[position] != "" for row in kept))
    cells = [[None if row[p] == "" else row[p] for p in positions] for row in kept]
    frame = named_frame(pd.DataFrame(cells, columns=names, dtype=object), path)
    return Part(
        frame,
        path,
        notes=[*layout.notes, *layout.repeats_note(len(body) - len(kept))],
        uncalculated=list(frame.columns[(frame.to_numpy() == NO_VALUE).any(0)]),
    )


def _rows(book: "CalamineWorkbook", content: bytes, name: str, path: Path) -> list[list[object]]:
    """Return a sheet's rows. Cells that were merged down the rows hold their value in each row."""
    markup = _markup(content, name)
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
    """Return a cell without spaces around it, a whole float as an integer, and a day as its midnight."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    return datetime.combine(cell, time()) if type(cell) is date else cell


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Turn any failure to read a workbook into an `InputError`."""
    try:
        yield
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a damaged workbook can fail anywhere, and Rust's panic is no Exception
        raise InputError(f"{path} is not a readable xlsx, xls or ods workbook: {error}") from error


@dataclass
class _Markup:
    """Holds what a sheet's XML tells of it.

    Attributes:
        height, width: its size, which must be checked before Calamine claims the memory for it.
        uncalculated: the places of the formulas that have no value.
        merged: the corners of an ods sheet's merged cells. It is None where Calamine finds them itself.
    """

    height: int = 0
    width: int = 0
    uncalculated: list[Place] = field(default_factory=list)
    merged: list[tuple[Place, Place]] | None = None

    def reach(self, row: int, column: int) -> None:
        """Grow the size to include a cell."""
        self.height, self.width = max(self.height, row + 1), max(self.width, column + 1)


def _markup(content: bytes, sheet: str) -> _Markup:
    """Return the markup of a workbook's sheet."""
    if not content.startswith(ZIP):  # xls, which is small and always has its values
        return _Markup()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return (
            _ods_markup(archive, sheet)
            if "content.xml" in archive.namelist()
            else _xlsx_markup(archive, sheet)
        )


def _xlsx_markup(archive: zipfile.ZipFile, sheet: str) -> _Markup:
    """Return the markup of an xlsx sheet, whose XML is streamed a row at a time."""
    from openpyxl.utils import coordinate_to_tuple  # slow to import

    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    link = next(_attribute(each, "id") for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet)
    member = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    markup, formulas, row = _Markup(), {}, -1
    with archive.open(posixpath.join("xl", member).lstrip("/")) as stream:
        for _, element in ElementTree.iterparse(stream):
            if element.tag.rpartition("}")[2] != "row":
                continue
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                column = coordinate_to_tuple(cell.attrib["r"])[1] - 1 if "r" in cell.attrib else column + 1
                if len(cell):
                    markup.reach(row, column)
                    if cell[0].tag.rpartition("}")[2] == "f":
                        formulas[row, column] = cell.findtext("{*}v") or (
                            "" if cell.get("t") == "str" else None
                        )
            element.clear()
    # Some libraries write 0 for every formula, and ask the spreadsheet to work it out.
    asks = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    no_value = (None, "0") if asks and set(formulas.values()) == {"0"} else (None,)
    markup.uncalculated = [place for place, value in formulas.items() if value in no_value]
    return markup


def _ods_markup(archive: zipfile.ZipFile, sheet: str) -> _Markup:
    """Return the markup of an ods sheet."""
    tables = ElementTree.fromstring(archive.read("content.xml")).iterfind(".//{*}table")
    merged: list[tuple[Place, Place]] = []
    markup, row = _Markup(merged=merged), 0
    for element in next(t for t in tables if _attribute(t, "name") == sheet).iterfind(".//{*}table-row"):
        column = 0
        for cell in element:
            if span := _attribute(cell, "number-rows-spanned"):
                merged.append(((row, column), (row + int(span) - 1, column)))
            if _attribute(cell, "formula") and not (_attribute(cell, "value-type") or len(cell)):
                markup.reach(row, column)
                markup.uncalculated.append((row, column))
            column += int(_attribute(cell, "number-columns-repeated") or 1)
        row += int(_attribute(element, "number-rows-repeated") or 1)
    return markup


def _attribute(element: Element, name: str) -> str | None:
    """Return an element's attribute, in whichever namespace it is."""
    return next((value for key, value in element.items() if key.endswith(f"}}{name}")), None)
