"""What Calamine does not tell of a sheet, from the XML of an xlsx or ods workbook."""

import io
import posixpath
import zipfile
from dataclasses import dataclass, field
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from elsewhere.io.files import ZIP

Place = tuple[int, int]  # a row and a column, from zero


@dataclass
class Markup:
    """A sheet's size, which is known before its memory is claimed, and its formulas that have no value.

    Attributes:
        merged: the corners of merged cells in an ods workbook, and None in those where Calamine finds them.
    """

    height: int = 0
    width: int = 0
    uncalculated: list[Place] = field(default_factory=list)
    merged: list[tuple[Place, Place]] | None = None

    def reach(self, row: int, column: int) -> None:
        self.height, self.width = max(self.height, row + 1), max(self.width, column + 1)


def survey(content: bytes, sheet: str) -> Markup:
    if not content.startswith(ZIP):  # xls, which is small and always has its values
        return Markup()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return _of_ods(archive, sheet) if "content.xml" in archive.namelist() else _of_xlsx(archive, sheet)


def _of_xlsx(archive: zipfile.ZipFile, sheet: str) -> Markup:
    from openpyxl.utils import coordinate_to_tuple  # slow to import

    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    link = next(_attribute(each, "id") for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet)
    member = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    markup, formulas, row = Markup(), {}, -1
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


def _of_ods(archive: zipfile.ZipFile, sheet: str) -> Markup:
    tables = ElementTree.fromstring(archive.read("content.xml")).iterfind(".//{*}table")
    merged: list[tuple[Place, Place]] = []
    markup, row = Markup(merged=merged), 0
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
    """In whichever namespace."""
    return next((value for key, value in element.items() if key.endswith(f"}}{name}")), None)
