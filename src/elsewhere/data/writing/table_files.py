"""A workbook. What Excel would round, shift or run is written as text. What it would cut is refused.

CSV, TSV and JSON. In the first two, no cell becomes a spreadsheet's formula.

A table written block by block, in the format that its file's name asks for, with its cells unchanged.

Parquet, in which each column keeps its type.

A column's cells as Python's own values, and as the text that says exactly what they are.
"""

import bz2
import csv
import gzip
import json
import lzma
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from elsewhere.core.errors import InputError
from elsewhere.core.phrasing import for_spreadsheets, printable


def values_of(column: pd.Series) -> list[Any]:
    """With None for a missing cell."""
    kind = getattr(column.dtype, "pyarrow_dtype", None)
    if column.dtype.kind == "f" and getattr(column.dtype, "itemsize", 8) == 4:
        # Widened as it is, a single-precision 0.1 would be written 0.10000000149011612.
        narrow = column.to_numpy(np.float32, na_value=np.nan)
        column = pd.Series(narrow.astype(str).astype(float))
    elif kind is not None and pa.types.is_nested(kind):
        return list(pa.array(column).to_pylist())
    values: list[Any] = column.astype(object).tolist()
    for row in np.flatnonzero(column.isna()):
        values[row] = None
    return values


def as_text(value: object) -> str:
    """
    >>> [as_text(value) for value in (None, 2**63 + 1, b"ok", [1, None, "é"])]
    ['', '9223372036854775809', 'ok', '[1, null, "é"]']
    """
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise InputError(f"The bytes {value[:20]!r} are no text. Write .parquet to keep them.") from None
    if isinstance(value, list | tuple | dict | np.ndarray):
        return json.dumps(as_json(value), ensure_ascii=False)
    return "" if value is None else str(value)


def as_json(value: object) -> object:
    """What JSON has no form for, such as a date or infinity, becomes text."""
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, Mapping):
        return {as_text(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [as_json(item) for item in value]
    if isinstance(value, float) and not math.isinf(value):
        return None if math.isnan(value) else value
    return value if value is None or isinstance(value, int) else as_text(value)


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


NO_ONE_TYPE = (pa.ArrowException, OverflowError, UnicodeError, TypeError)


def write_parquet(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    """The first block settles the names and types."""
    arrays = ({name: _array(block[name]) for name in block.columns} for block in blocks)
    first = next(arrays)
    # A column that is empty so far may yet hold anything.
    kinds = [pa.large_string() if pa.types.is_null(array.type) else array.type for array in first.values()]
    schema = pa.schema(zip(first, kinds, strict=True))
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for block in chain([first], arrays):
            writer.write_table(pa.table(list(map(_as_field, block.values(), schema)), schema=schema))


def _array(column: pd.Series) -> pa.Array:
    """Cells that share no type are written as text, where Arrow would refuse or convert them."""
    if column.dtype != object and column.dtype != "category":
        return pa.array(column, from_pandas=True)
    values = values_of(column)
    if len({type(value) for value in values if value is not None}) <= 1:
        with suppress(*NO_ONE_TYPE):
            return pa.array(values)
    warnings.warn(f"The cells of {column.name} have no one type, so they are written as text.", stacklevel=2)
    texts = (None if value is None else as_text(value).encode(errors="backslashreplace") for value in values)
    return pa.array(texts, pa.string())


def _as_field(array: pa.Array, field: pa.Field) -> pa.Array:
    """A later block's column in the first block's type, if nothing is lost by that."""
    if array.type == field.type:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), field.type)
    with suppress(pa.ArrowException):
        if (cast := array.cast(field.type)).cast(array.type).equals(array):
            return cast
    raise InputError(f"The column {field.name} changes from {field.type} to {array.type}. Write .csv.")


MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS, MOST_DIGITS = 2**20, 2**14, 2**15 - 1, 15
FIRST_YEAR = 1901  # Excel takes 1900 for a leap year, and knows none before
OTHER_FORMATS = "Write .csv or .parquet."
# The format writes as _x001B_ what XML cannot hold, and so too the start of text that looks like that.
TO_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_workbook(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    columns = _columns(blocks)
    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> object:
        if not isinstance(value, str | float):
            return value
        # Left to itself, openpyxl makes a formula of text that starts with =, and drops a float's last digit.
        typed = WriteOnlyCell(sheet, str(value))
        typed.data_type = "s" if isinstance(value, str) else "n"
        return typed

    with closing(sheet):  # left open by a full disk, it would print tracebacks when the program ends
        for row in zip(*columns, strict=True):
            sheet.append([cell(value) for value in row])
    book.save(path)


def _columns(blocks: Iterable[pd.DataFrame]) -> list[list[object]]:
    """Each column's name and values, once all are known to fit."""
    columns: list[list[object]] = []
    for block in blocks:
        columns = columns or [[_escaped(name, name[:20])] for name in block.columns]
        if len(columns) > MOST_COLUMNS:
            raise InputError(f"A sheet holds {MOST_COLUMNS:,} columns at most. {OTHER_FORMATS}")
        if len(columns[0]) + len(block) > MOST_ROWS:
            raise InputError(f"A sheet holds {MOST_ROWS:,} rows at most. {OTHER_FORMATS}")
        for column, (name, cells) in zip(columns, block.items(), strict=True):
            column += [v if _is_held(v) else _escaped(as_text(v), name) for v in values_of(cells)]
    return columns


def _is_held(value: object) -> bool:
    """Whether Excel holds it exactly, as a number, a truth value or a time."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int | Decimal):
        return Decimal(value).is_finite() and len(Decimal(value).as_tuple().digits) <= MOST_DIGITS
    if isinstance(value, datetime | time) and (
        value.tzinfo or value.microsecond % 1000 or getattr(value, "nanosecond", 0)
    ):
        return False
    return value.year >= FIRST_YEAR if isinstance(value, date) else value is None or isinstance(value, time)


def _escaped(text: str, column: object) -> str:
    escaped = TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
    if len(escaped.encode("utf-16-le")) > 2 * MOST_CHARACTERS:  # Excel counts an emoji twice
        raise InputError(
            f"A sheet's cell holds {MOST_CHARACTERS:,} characters at most, and one of {column} has more. "
            + OTHER_FORMATS
        )
    return escaped


__all__ = ["write_delimited", "writer_for"]

Writer: TypeAlias = Callable[[Iterable[pd.DataFrame], Path], None]
TextWriter: TypeAlias = Callable[[Iterable[pd.DataFrame], IO[str]], None]

BINARY: dict[str, Writer] = {".parquet": write_parquet, ".pq": write_parquet, ".xlsx": write_workbook}
TEXT: dict[str, TextWriter] = {
    **dict.fromkeys([".tsv", ".tab"], partial(write_delimited, delimiter="\t")),
    **dict.fromkeys([".jsonl", ".ndjson"], write_json_lines),
    ".json": write_json,
}
COMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
NOT_WRITTEN = {
    *(".xls", ".xlsm", ".xlsb", ".ods", ".numbers"),
    *(".feather", ".arrow", ".arrows", ".ipc", ".orc", ".avro", ".h5", ".hdf", ".hdf5", ".nc"),
    *(".dta", ".sav", ".zsav", ".sas7bdat", ".xpt", ".rds", ".rda", ".rdata", ".mat", ".arff", ".libsvm"),
    *(".npy", ".npz", ".pkl", ".pickle", ".joblib", ".pt", ".onnx", ".db", ".sqlite", ".duckdb", ".sql"),
    *(".html", ".htm", ".xml", ".yaml", ".yml", ".toml", ".md", ".tex", ".pdf", ".docx", ".png", ".jpg"),
    *(".zip", ".zst", ".zstd", ".lz4", ".7z", ".rar", ".tar", ".tgz"),
}


def writer_for(path: Path) -> Writer:
    """By the name's ending, in any letter case. One that names no format, such as `.txt`, gets CSV."""
    compressor = COMPRESSORS.get(path.suffix.lower())
    ending = (Path(path.stem) if compressor else path).suffix.lower()
    if ending in NOT_WRITTEN or (compressor and ending in BINARY):
        raise InputError(
            f"Cannot write {path.name} in the format that it names. Choose .parquet, .xlsx, or .csv, .tsv, "
            ".json or .jsonl, which may be followed by .gz, .bz2 or .xz."
        )
    return BINARY.get(ending) or partial(_write_text, TEXT.get(ending, write_delimited), compressor or open)


def _write_text(
    write: TextWriter, opener: Callable[..., Any], blocks: Iterable[pd.DataFrame], path: Path
) -> None:
    # A file's name may hold bytes that are no text.
    with opener(path, "wt", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write(blocks, file)
