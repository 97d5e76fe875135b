"""Files as frames and arrays. A CSV's cells stay text until their column's type is known."""

import codecs
import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from elsewhere.core.errors import InputError, listing
from elsewhere.core.types import Array

DELIMITERS = ",;\t|"
SAMPLE_BYTES = 2**20


def read_table(path: Path, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Read Parquet or delimited text. `columns` names the columns of a text file with no header."""
    _require_file(path)
    content = path.read_bytes()
    if content.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
        try:
            frame = pd.read_parquet(pa.BufferReader(content))
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} is not a readable Parquet file: {error}") from error
        frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    else:
        frame = _read_delimited(path, _as_utf8(path, content), columns)
    if frame.empty:
        raise InputError(f"{path} has no rows.")
    return named_frame(frame, str(path))


def read_arrays(path: Path, required: Sequence[str]) -> dict[str, Array]:
    _require_file(path)
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name.lower(): archive[name] for name in archive.files}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not an .npz file of numeric or text arrays.") from error
    if absent := [name for name in required if name not in arrays]:
        raise InputError(f"{path} needs arrays named {listing(absent)}. It has: {listing(arrays)}.")
    return arrays


def named_frame(frame: pd.DataFrame, source: str) -> pd.DataFrame:
    """The frame with distinct text names for its columns, and its rows numbered from zero."""
    names = [str(name).strip() for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has more than one column named {repeated[0]!r}. Rename or remove one.")
    return frame.set_axis(names, axis="columns").reset_index(drop=True)


def _require_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give either folders of images, or CSV, Parquet or .npz files.")
    if not path.exists():
        raise InputError(f"There is no file {path}.")


def _as_utf8(path: Path, content: bytes) -> bytes:
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ["utf-16"] if utf16 else ["utf-8-sig", "cp1252"]:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return re.sub(r"\n +(?=[\r\n])", "\n", text.strip("\r\n") + "\n").encode()  # blank lines
    raise InputError(f"{path} is neither Parquet nor text in UTF-8, UTF-16 or Latin-1. Save it as CSV.")


def _layout(content: bytes) -> tuple[str, int]:
    """The delimiter that splits the first lines most evenly, and the number of cells in the first."""
    sample = content[:SAMPLE_BYTES].decode(errors="ignore")

    def evenness(delimiter: str) -> tuple[bool, int, int]:
        rows = csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter)
        widths = [len(row) for row in islice(rows, 20) if row] or [1]
        return 2 * widths.count(1) < len(widths), widths.count(widths[0]), widths[0]

    delimiter = max(DELIMITERS, key=evenness)
    return delimiter, evenness(delimiter)[2]


def _read_delimited(path: Path, content: bytes, columns: Sequence[str] | None) -> pd.DataFrame:
    if not content.strip():
        return pd.DataFrame()
    try:
        delimiter, width = _layout(content)
        positions = [str(position + 1) for position in range(width)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=positions, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=width > 1
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
        )
    except (pa.ArrowInvalid, csv.Error) as error:
        raise InputError(
            f"{path} is not a regular table: {str(error)[:200]}. The first line must be the header, and "
            "every row must have as many cells."
        ) from error
    cells: pd.DataFrame = table.to_pandas().apply(lambda column: column.str.strip())
    filled = cells != ""
    used = np.flatnonzero(filled.any(axis="columns"))
    if len(used) == 0:
        return pd.DataFrame()
    # Empty rows inside the table stay, so that predictions line up with their rows.
    cells = cells.loc[used[0] : used[-1], filled.any() | (columns is not None)]
    if columns is None:
        if (cells.iloc[0] == "").mean() > 0.5:
            raise InputError(f"The first line of {path} is mostly empty, and it must be the header.")
        names = [cells[position].iloc[0] or f"column {position}" for position in cells.columns]
        cells = cells.iloc[1:].set_axis(names, axis="columns")
    elif len(columns) == width:
        cells = cells.set_axis(list(columns), axis="columns")
    else:
        raise InputError(f"--columns names {len(columns)} columns, but {path} has {width}.")
    return cells
