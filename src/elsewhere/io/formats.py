"""One file as cells, in whichever format it has. A text file's cells stay text."""

import codecs
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from elsewhere.core.errors import InputError, unknown
from elsewhere.core.limits import MOST_LOOSE_CELLS, require_cells, require_columns
from elsewhere.io import blocks, grids
from elsewhere.io.files import ZIP, unpacked, unpacked_size
from elsewhere.io.notation import DATE_ORDERS, DECIMAL_MARKS

LIBSVM_LABEL = "label"
LIBSVM_LINE = r"[+-]?\d[\d.eE+-]*(?:\s+(?:\d+|qid):[\d.eE+-]+)*"
PARQUET = b"PAR1"
LARGE_BYTES = 2**24


@dataclass(frozen=True)
class Dialect:
    """What a user can say of a file where it does not say so itself."""

    columns: Sequence[str] | None = None
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None

    def __post_init__(self) -> None:
        for name, value, choices in (
            ("decimal", self.decimal, DECIMAL_MARKS),
            ("dates", self.dates, DATE_ORDERS),
        ):
            if value is not None and value not in choices:
                raise unknown(f"--{name}", value, choices)


@dataclass
class Part:
    """One file's rows. A `sparse` file leaves out the columns that are all zero."""

    cells: pd.DataFrame
    path: Path | None = None
    delimiter: str = ""
    sparse: bool = False
    notes: list[str] = field(default_factory=list)


def read_part(path: Path, dialect: Dialect) -> Part:
    if (found := _text_blocks(path, dialect)) is None:
        return _whole(path, dialect)
    parts = list(found)  # far less memory than the text and its copies
    cells = pd.concat([part.cells for part in parts], ignore_index=True)
    return Part(cells, path, parts[0].delimiter, notes=list(dict.fromkeys(n for p in parts for n in p.notes)))


def read_blocks(path: Path, dialect: Dialect) -> Iterator[Part]:
    """A large CSV or Parquet file a block at a time, and any other whole."""
    found = _text_blocks(path, dialect)
    if found is None and path.is_file() and path.stat().st_size >= LARGE_BYTES:
        with path.open("rb") as file:
            found = _parquet_blocks(path) if file.read(len(PARQUET)) == PARQUET else None
    return found or iter([_whole(path, dialect)])


def is_small(path: Path) -> bool:
    return unpacked_size(path) < LARGE_BYTES


def named_frame(frame: pd.DataFrame, source: str) -> pd.DataFrame:
    """The frame with distinct text names for its columns, and its rows numbered from zero."""
    require_columns(frame.shape[1], source)
    names = [" ".join(str(name).split()) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        hint = " If the file has no header, give the names with --columns." * looks_headless(names)
        raise InputError(
            f"{source} has more than one column named {repeated[0]!r}. Rename or remove one.{hint}"
        )
    return frame.set_axis(names, axis="columns").reset_index(drop=True)


def looks_headless(names: Sequence[str]) -> bool:
    return 2 * sum(bool(re.fullmatch(r"[+-]?[\d.,]+|\?", name)) for name in names) > len(names)


def _text_blocks(path: Path, dialect: Dialect) -> Iterator[Part] | None:
    """Of a large and regular file of delimited text."""
    if is_small(path) or path.suffix.lower() == ".parquet":
        return None
    with unpacked(path) as stream:
        start = stream.read(grids.SAMPLE_CHARACTERS)
    head = start.decode("utf-8-sig", errors="replace")
    if start.startswith((PARQUET, ZIP)) or "\0" in head or _is_json(head) or _is_libsvm(head):
        return None
    if (found := blocks.of_text(path, head, dialect.columns)) is None:
        return None
    return (Part(named_frame(cells, str(path)), path, found[1], notes=notes) for cells, notes in found[0])


def _parquet_blocks(path: Path) -> Iterator[Part]:
    with _explained(path):
        for batch in blocks.of_parquet(path):
            yield Part(named_frame(_as_frame(batch), str(path)), path)


def _whole(path: Path, dialect: Dialect) -> Part:
    with unpacked(path) as stream:
        content, part = stream.read(), Part(pd.DataFrame(), path)
    if content.startswith(PARQUET) or path.suffix.lower() == ".parquet":
        part.cells = _parquet(path, content)
    elif content.startswith(ZIP):
        cells, part.notes = grids.table_in(grids.sheet(path, content, dialect.sheet), path, dialect.columns)
        part.cells = cells.mask(cells == "").infer_objects()
    elif _is_json(text := _as_text(path, content)):
        part.cells = _json(path, text)
    elif _is_libsvm(text):
        part.cells, part.sparse = _libsvm(path, text), True
    elif text.strip():
        grid, part.delimiter = grids.delimited(path, text)
        part.cells, part.notes = grids.table_in(grid, path, dialect.columns)
    if part.cells.empty:
        raise InputError(f"{path} has no rows.")
    part.cells = named_frame(part.cells, str(path))
    return part


def _as_text(path: Path, content: bytes) -> str:
    encodings = ["utf-8-sig", "cp1252", "latin-1"]
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in content[:2]:
        encodings = ["utf-16-le" if content[0] else "utf-16-be"]
    for encoding in encodings:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return re.sub(r"\n +(?=[\r\n])", "\n", text.strip("\r\n\x1a") + "\n")  # blank lines
    raise InputError(
        f"{path} is not Parquet, xlsx, or text in UTF-8, UTF-16 or Latin-1. Save it as CSV or xlsx."
    )


def _parquet(path: Path, content: bytes) -> pd.DataFrame:
    with _explained(path):
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        require_cells(file.metadata.num_rows, file.metadata.num_columns, path)
        return _as_frame(file.read())


def _as_frame(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    table.validate(full=True)  # PyArrow does not check a file's text as it reads it
    frame: pd.DataFrame = table.to_pandas()
    return frame.reset_index([name for name in frame.index.names if name and name not in frame])


@contextmanager
def _explained(parquet: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:  # or pandas' own metadata
        raise InputError(f"{parquet} is not a readable Parquet file: {error}") from error


def _is_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "[{", "[\n", "[\r"))


def _json(path: Path, text: str) -> pd.DataFrame:
    """JSON Lines, or one list of records. Nested objects become columns such as `patient.age`."""
    records = []
    for number, line in enumerate([text] if text.lstrip()[0] == "[" else re.split(r"\r\n|\r|\n", text), 1):
        try:
            found = json.loads(line) if line.strip() else []
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"Line {number} of {path} is not JSON: {error}. Put a record on each line."
            ) from error
        records += found if isinstance(found, list) else [found]
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} must hold JSON objects, one for each row.")
    require_cells(len(records), len({name for record in records for name in record}), path, MOST_LOOSE_CELLS)
    return pd.json_normalize(records)


def _is_libsvm(text: str) -> bool:
    """Its first line with a colon is one, and only labels and comments come before that."""
    for line in text[: grids.SAMPLE_CHARACTERS].splitlines():
        if (content := line.partition("#")[0].strip()) and not re.fullmatch(LIBSVM_LINE, content):
            return False
        if ":" in content:
            return True
    return False


def _libsvm(path: Path, text: str) -> pd.DataFrame:
    """The columns are named by their numbers in the file."""
    from sklearn.datasets import load_svmlight_file

    try:
        x, y, query = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True, query_id=True)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} starts as a LIBSVM file, but does not go on as one: {error}") from error
    if 0 < len(query) < len(y):
        raise InputError(f"Only {len(query):,} of the {len(y):,} lines of {path} have a qid. Give all one.")
    used = np.unique(x.indices)
    require_cells(len(y), len(used), path)
    labels = {LIBSVM_LABEL: y if (y % 1).any() else y.astype(np.int64)} | (
        {"qid": query} if len(query) else {}
    )
    return pd.DataFrame(x[:, used].toarray(), columns=used).assign(**labels)
