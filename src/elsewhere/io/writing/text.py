"""CSV, TSV and JSON. In the first two, no cell becomes a spreadsheet's formula."""

import csv
import json
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

import pandas as pd

from elsewhere.core.text import for_spreadsheets, printable
from elsewhere.io.writing.values import as_json, as_text, values_of


def write_delimited(blocks: Iterable[pd.DataFrame], out: IO[str], delimiter: str = ",") -> None:
    writer, guarded = csv.writer(_Lines(out, out.isatty()), delimiter=delimiter), set[str]()
    for number, block in enumerate(blocks):
        columns = [_cells(block[name], guarded) for name in block.columns]
        if number == 0:
            writer.writerow(map(for_spreadsheets, block.columns))
        writer.writerows(zip(*columns, strict=True))
    for name in sorted(guarded):
        message = f"Cells of {name} that a spreadsheet would run now start with '."
        warnings.warn(f"{message} Parquet, xlsx and JSON keep them.", stacklevel=2)


def write_json_lines(blocks: Iterable[pd.DataFrame], out: IO[str]) -> None:
    out.writelines(f"{record}\n" for record in _records(blocks))


def write_json(blocks: Iterable[pd.DataFrame], out: IO[str]) -> None:
    out.write("[")
    for number, record in enumerate(_records(blocks)):
        out.write(f",\n{record}" if number else f"\n{record}")
    out.write("\n]\n")


@dataclass(frozen=True)
class _Lines:
    """Ends rows with a line feed. Told to do so itself, `csv` would no longer quote a carriage return."""

    out: IO[str]
    is_terminal: bool

    def write(self, row: str) -> None:
        line = row.removesuffix("\r\n") + "\n"
        self.out.write(printable(line) if self.is_terminal else line)


def _cells(column: pd.Series, guarded: set[str]) -> list[object]:
    """Adds the column's name to `guarded` if a cell had to be kept from running."""
    values = values_of(column)
    if column.dtype.kind in "biuf":
        return values
    cells: list[object] = []
    for value in values:
        text = as_text(value)
        cells.append(for_spreadsheets(text) if isinstance(value, str | bytes) else text)
        if cells[-1] != text:
            guarded.add(str(column.name))
    return cells


def _records(blocks: Iterable[pd.DataFrame]) -> Iterator[str]:
    for block in blocks:
        names = list(block.columns)
        for row in zip(*(values_of(block[name]) for name in names), strict=True):
            yield json.dumps(dict(zip(names, map(as_json, row), strict=True)), ensure_ascii=False)
