"""Writing predictions block by block, in the format that the file's name asks for.

No cell is changed. Parquet keeps each column's type. In CSV and TSV, no cell can become a spreadsheet's
formula. In a workbook, a value that Excel would round, shift or run is written as text, and a value that it
would cut is refused.

Predictions replace earlier predictions and nothing else. Another program's file may have the same columns as
ours, so the cache remembers each file that was written, by its place and by its checksum.
"""

import bz2
import csv
import gzip
import hashlib
import json
import lzma
import math
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, TextIO, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from elsewhere.core.cache import Cache, key_of
from elsewhere.core.errors import InputError
from elsewhere.core.files import as_path, atomically, remove_drafts_of
from elsewhere.core.phrasing import for_spreadsheets, option, printable

# What a sheet of Excel can hold.
MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS, MOST_DIGITS = 2**20, 2**14, 2**15 - 1, 15
FIRST_YEAR = 1901  # Excel takes 1900 for a leap year, and knows none before
OTHER_FORMATS = "Write .csv or .parquet."
# xlsx writes a character that XML cannot hold as _x001B_, and escapes text that looks like such a code.
TO_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

Writer: TypeAlias = Callable[[Iterable[pd.DataFrame], Path], None]
TextWriter: TypeAlias = Callable[[Iterable[pd.DataFrame], IO[str]], None]

COMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# A file with one of these endings would mislead if it held CSV.
NOT_WRITTEN = {
    *(".xls", ".xlsm", ".xlsb", ".ods", ".numbers"),
    *(".feather", ".arrow", ".arrows", ".ipc", ".orc", ".avro", ".h5", ".hdf", ".hdf5", ".nc"),
    *(".dta", ".sav", ".zsav", ".sas7bdat", ".xpt", ".rds", ".rda", ".rdata", ".mat", ".arff", ".libsvm"),
    *(".npy", ".npz", ".pkl", ".pickle", ".joblib", ".pt", ".onnx", ".db", ".sqlite", ".duckdb", ".sql"),
    *(".html", ".htm", ".xml", ".yaml", ".yml", ".toml", ".md", ".tex", ".pdf", ".docx", ".png", ".jpg"),
    *(".zip", ".zst", ".zstd", ".lz4", ".7z", ".rar", ".tar", ".tgz"),
}
CACHE = "predictions"


def require_writable(out: Path, sources: Sequence[str]) -> None:
    """Refuse in advance the input itself, and any file that `write_predictions` would refuse."""
    writer_for(out)
    if out.exists() and any(path.exists() and out.samefile(path) for path in map(as_path, sources)):
        raise InputError(f"{option('out')} {out} would overwrite the input. Choose another file.")
    _require_replaceable(out)


def write_predictions(blocks: Iterable[pd.DataFrame], out: Path | TextIO) -> int:
    """Write a file in the format that its name asks for, or CSV to a stream. Return the number of rows."""
    count = 0

    def counted() -> Iterator[pd.DataFrame]:
        nonlocal count
        for block in blocks:
            count += len(block)
            yield block

    if not isinstance(out, Path):
        write_delimited(counted(), out)
        return count
    with atomically(out) as draft:
        writer_for(out)(counted(), draft)
        _require_replaceable(out)
        keys = _keys(out, draft)
    remove_drafts_of(out)
    with suppress(InputError, OSError):  # predicting needs no cache
        Cache.named(CACHE).put(keys, [b""] * len(keys))
    return count


def writer_for(path: Path) -> Writer:
    """Return a function that writes blocks of rows to a path, in the format that the path's ending names.

    An ending that names no format, such as `.txt`, gets CSV.
    """
    binary: dict[str, Writer] = {".parquet": _write_parquet, ".pq": _write_parquet, ".xlsx": _write_workbook}
    text: dict[str, TextWriter] = {
        **dict.fromkeys([".tsv", ".tab"], partial(write_delimited, delimiter="\t")),
        **dict.fromkeys([".jsonl", ".ndjson"], _write_json_lines),
        ".json": _write_json,
    }
    compressor = COMPRESSORS.get(path.suffix.lower())
    ending = (Path(path.stem) if compressor else path).suffix.lower()
    if ending in NOT_WRITTEN or (compressor and ending in binary):
        raise InputError(
            f"Cannot write {path.name} in the format that it names. Choose .parquet, .xlsx, or .csv, .tsv, "
            ".json or .jsonl, which may be followed by .gz, .bz2 or .xz."
        )
    return binary.get(ending) or partial(_write_text, text.get(ending, write_delimited), compressor or open)


def write_delimited(blocks: Iterable[pd.DataFrame], out: IO[str], delimiter: str = ",") -> None:
    """Write blocks of rows as CSV. A cell that a spreadsheet would run gets a leading `'`, with a warning."""
    writer, guarded = csv.writer(_Lines(out, out.isatty()), delimiter=delimiter), set[str]()
    for number, block in enumerate(blocks):
        columns = [_csv_cells(block[name], guarded) for name in block.columns]
        if number == 0:
            writer.writerow(map(for_spreadsheets, block.columns))
        writer.writerows(zip(*columns, strict=True))
    for name in sorted(guarded):
        message = f"Cells of {name} that a spreadsheet would run now start with '."
        warnings.warn(f"{message} Parquet, xlsx and JSON keep them.", stacklevel=2)


def _write_text(
    write: TextWriter, opener: Callable[..., Any], blocks: Iterable[pd.DataFrame], path: Path
) -> None:
    """Open a file, compressed or not, and write a text format to it in UTF-8."""
    # A file's name may hold bytes that are no text.
    with opener(path, "wt", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write(blocks, file)


@dataclass(frozen=True)
class _Lines:
    """Ends rows with a line feed. If `csv` did that itself, it would no longer quote a carriage return."""

    out: IO[str]
    is_terminal: bool

    def write(self, row: str) -> None:
        """Write one row, without control characters if it goes to a terminal."""
        line = row.removesuffix("\r\n") + "\n"
        self.out.write(printable(line) if self.is_terminal else line)


def _csv_cells(column: pd.Series, guarded: set[str]) -> list[object]:
    """Return a column's cells for CSV, and add its name to `guarded` if a cell was kept from running."""
    values = _values_of(column)
    if column.dtype.kind in "biuf":
        return values
    cells: list[object] = []
    for value in values:
        text = _as_text(value)
        cells.append(for_spreadsheets(text) if isinstance(value, str | bytes) else text)
        if cells[-1] != text:
            guarded.add(str(column.name))
    return cells


def _write_json_lines(blocks: Iterable[pd.DataFrame], out: IO[str]) -> None:
    """Write a JSON object on each line."""
    out.writelines(f"{record}\n" for record in _json_records(blocks))


def _write_json(blocks: Iterable[pd.DataFrame], out: IO[str]) -> None:
    """Write one JSON list of objects."""
    out.write("[")
    for number, record in enumerate(_json_records(blocks)):
        out.write(f",\n{record}" if number else f"\n{record}")
    out.write("\n]\n")


def _json_records(blocks: Iterable[pd.DataFrame]) -> Iterator[str]:
    """Yield each row as the text of a JSON object."""
    for block in blocks:
        names = list(block.columns)
        for row in zip(*(_values_of(block[name]) for name in names), strict=True):
            yield json.dumps(dict(zip(names, map(_as_json, row), strict=True)), ensure_ascii=False)


def _write_parquet(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write a Parquet file, whose names and types are settled by the first block."""
    arrays = ({name: _arrow_array(block[name]) for name in block.columns} for block in blocks)
    first = next(arrays)
    # A column that is empty so far may yet hold anything.
    kinds = [pa.large_string() if pa.types.is_null(array.type) else array.type for array in first.values()]
    schema = pa.schema(zip(first, kinds, strict=True))
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for block in chain([first], arrays):
            writer.write_table(pa.table(list(map(_as_field, block.values(), schema)), schema=schema))


def _arrow_array(column: pd.Series) -> pa.Array:
    """Return a column for Parquet. Cells of mixed types become text, where Arrow would convert them."""
    if column.dtype != object and column.dtype != "category":
        return pa.array(column, from_pandas=True)
    values = _values_of(column)
    if len({type(value) for value in values if value is not None}) <= 1:
        with suppress(pa.ArrowException, OverflowError, UnicodeError, TypeError):
            return pa.array(values)
    warnings.warn(f"The cells of {column.name} have no one type, so they are written as text.", stacklevel=2)
    texts = (None if value is None else _as_text(value).encode(errors="backslashreplace") for value in values)
    return pa.array(texts, pa.string())


def _as_field(array: pa.Array, field: pa.Field) -> pa.Array:
    """Return a later block's column in the first block's type, or refuse if that would lose anything."""
    if array.type == field.type:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), field.type)
    with suppress(pa.ArrowException):
        if (cast := array.cast(field.type)).cast(array.type).equals(array):
            return cast
    raise InputError(f"The column {field.name} changes from {field.type} to {array.type}. Write .csv.")


def _write_workbook(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write an xlsx workbook with one sheet."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    columns = _sheet_columns(blocks)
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


def _sheet_columns(blocks: Iterable[pd.DataFrame]) -> list[list[object]]:
    """Return each column as its name followed by its values, once all are known to fit in a sheet."""
    columns: list[list[object]] = []
    for block in blocks:
        columns = columns or [[_escaped(name, name[:20])] for name in block.columns]
        if len(columns) > MOST_COLUMNS:
            raise InputError(f"A sheet holds {MOST_COLUMNS:,} columns at most. {OTHER_FORMATS}")
        if len(columns[0]) + len(block) > MOST_ROWS:
            raise InputError(f"A sheet holds {MOST_ROWS:,} rows at most. {OTHER_FORMATS}")
        for column, (name, cells) in zip(columns, block.items(), strict=True):
            column += [v if _fits_excel(v) else _escaped(_as_text(v), name) for v in _values_of(cells)]
    return columns


def _fits_excel(value: object) -> bool:
    """Tell whether Excel holds a value exactly, as a number, a truth value or a time."""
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
    """Return a text as xlsx stores it, or refuse one that is too long for a cell."""
    escaped = TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
    if len(escaped.encode("utf-16-le")) > 2 * MOST_CHARACTERS:  # Excel counts an emoji twice
        raise InputError(
            f"A sheet's cell holds {MOST_CHARACTERS:,} characters at most, and one of {column} has more. "
            + OTHER_FORMATS
        )
    return escaped


def _values_of(column: pd.Series) -> list[Any]:
    """Return a column's cells as Python's own values, with None for a missing cell."""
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


def _as_text(value: object) -> str:
    """Return the text that says exactly what a value is.

    >>> [_as_text(value) for value in (None, 2**63 + 1, b"ok", [1, None, "é"])]
    ['', '9223372036854775809', 'ok', '[1, null, "é"]']
    """
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise InputError(f"The bytes {value[:20]!r} are no text. Write .parquet to keep them.") from None
    if isinstance(value, list | tuple | dict | np.ndarray):
        return json.dumps(_as_json(value), ensure_ascii=False)
    return "" if value is None else str(value)


def _as_json(value: object) -> object:
    """Return a value for JSON. What JSON has no form for, such as a date or infinity, becomes text."""
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, Mapping):
        return {_as_text(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_as_json(item) for item in value]
    if isinstance(value, float) and not math.isinf(value):
        return None if math.isnan(value) else value
    return value if value is None or isinstance(value, int) else _as_text(value)


def _require_replaceable(out: Path) -> None:
    """Refuse a file that has content, unless the cache shows that `write_predictions` wrote that content."""
    if not out.exists() or (out.is_file() and out.stat().st_size == 0):
        return
    wrote_there = wrote_this = False
    with suppress(InputError, OSError):
        if out.is_file():
            wrote_there, wrote_this = Cache.named(CACHE).has(_keys(out, out))
    if wrote_this:
        return
    reason = (
        "it has changed since they were written"
        if wrote_there
        else "there is no record that predict wrote it"
    )
    raise InputError(
        f"{option('out')} {out} holds something other than predictions: {reason}. "
        "Name a new file, or delete it."
    )


def _keys(place: Path, content: Path) -> list[int]:
    """Return the cache's keys for a file's place and for its content."""
    with content.open("rb") as file:
        return [key_of(os.fsencode(place.resolve())), key_of(hashlib.file_digest(file, "sha256").digest())]
