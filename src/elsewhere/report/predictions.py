"""Predictions as files, in which no label becomes a formula."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.files import as_path, atomically
from elsewhere.core.text import for_spreadsheets, printable
from elsewhere.data.tables import read_table

SHEET_ROWS = 2**20


def require_replaceable(out: Path, sources: Sequence[str]) -> None:
    """Predictions may replace earlier predictions, and nothing else."""
    if not out.exists():
        return
    if any(path.exists() and out.samefile(path) for path in map(as_path, sources)):
        raise InputError(f"--out {out} would overwrite the input. Choose another file.")
    with suppress(InputError):
        if out.is_file() and (out.stat().st_size == 0 or "prediction" in read_table(out)):
            return
    raise InputError(f"--out {out} holds something other than predictions. Name a new file.")


def write_predictions(predictions: pd.DataFrame, out: Path | TextIO) -> None:
    """As CSV, or by a file's ending as Parquet or xlsx."""
    if not isinstance(out, Path):
        text = _without_formulas(predictions).to_csv(index=False, lineterminator="\n")
        out.write(printable(text) if out.isatty() else text)
        return
    with atomically(out) as draft:
        if out.suffix == ".parquet":
            predictions.to_parquet(draft, index=False)
        elif out.suffix == ".xlsx":
            _write_workbook(predictions, draft)
        else:
            _without_formulas(predictions).to_csv(draft, index=False)


def _without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    def guarded(cell: object) -> object:
        return for_spreadsheets(cell) if isinstance(cell, str) else cell

    safe = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = table[name].astype(object).map(guarded)
        if (
            (safe[name].astype(str) != table[name].astype(object).astype(str))
            .fillna(False)[table[name].notna()]
            .any()
        ):
            message = (
                f"Cells of {name} that a spreadsheet would run now start with '. Parquet and xlsx keep them."
            )
            warnings.warn(message, stacklevel=2)
    return safe.rename(columns=for_spreadsheets)


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(table) >= SHEET_ROWS:
        raise InputError(f"A sheet holds {SHEET_ROWS:,} rows at most. Write .csv or .parquet.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> object:
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        text = WriteOnlyCell(sheet, printable(value))
        text.data_type = "s"  # or one that starts with = would be a formula
        return text

    for row in chain([tuple(table.columns)], map(tuple, table.itertuples(index=False))):
        sheet.append([cell(value) for value in row])
    book.save(path)
