"""Predictions as files, in which no label becomes a formula."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from elsewhere.core.errors import InputError
from elsewhere.core.files import as_path, atomically
from elsewhere.core.text import for_spreadsheets, printable
from elsewhere.io.formats import Dialect, read_blocks

SHEET_ROWS = 2**20


def require_replaceable(out: Path, sources: Sequence[str]) -> None:
    """Predictions may replace earlier predictions, and nothing else."""
    if not out.exists():
        return
    if any(path.exists() and out.samefile(path) for path in map(as_path, sources)):
        raise InputError(f"--out {out} would overwrite the input. Choose another file.")
    with suppress(InputError):
        if out.is_file() and (
            out.stat().st_size == 0 or "prediction" in next(read_blocks(out, Dialect())).cells
        ):
            return
    raise InputError(f"--out {out} holds something other than predictions. Name a new file.")


def write_predictions(blocks: Iterable[pd.DataFrame], out: Path | TextIO) -> int:
    """As CSV, or by a file's ending as Parquet or xlsx. Returns the number of rows."""
    sizes = []

    def counted() -> Iterator[pd.DataFrame]:
        for block in blocks:
            sizes.append(len(block))
            yield block

    if isinstance(out, Path):
        with atomically(out) as draft:
            if writer := {".parquet": _write_parquet, ".xlsx": _write_workbook}.get(out.suffix):
                writer(counted(), draft)
            else:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    _write_text(counted(), file)
    else:
        _write_text(counted(), out)
    return sum(sizes)


def _write_text(blocks: Iterable[pd.DataFrame], out: TextIO) -> None:
    for number, block in enumerate(blocks):
        text = _without_formulas(block).to_csv(index=False, header=not number, lineterminator="\n")
        out.write(printable(text) if out.isatty() else text)


def _write_parquet(blocks: Iterator[pd.DataFrame], path: Path) -> None:
    tables = (pa.Table.from_pandas(block, preserve_index=False) for block in blocks)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            try:
                writer.write_table(table.rename_columns(first.column_names).cast(first.schema))
            except pa.ArrowException as error:
                raise InputError(f"A column to --keep changes its type: {error}. Write .csv.") from error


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


def _write_workbook(blocks: Iterator[pd.DataFrame], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    table = next(blocks)
    while len(table) < SHEET_ROWS and (block := next(blocks, None)) is not None:
        table = pd.concat([table, block.set_axis(table.columns, axis="columns")])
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
