"""Files as tables. A text file's cells stay text until their column's role is known."""

import codecs
import io
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from elsewhere.core.errors import InputError, listing, unknown
from elsewhere.core.types import Array
from elsewhere.data import grids
from elsewhere.data.files import ZIP, read_bytes
from elsewhere.data.notation import DATE_ORDERS, DECIMAL_MARKS, Notation

LIBSVM_LABEL = "label"
LIBSVM_LINE = r"[+-]?\d[\d.eE+-]*(?:\s+(?:\d+|qid):[\d.eE+-]+)*"
MOST_CELLS = 10**9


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


class Table:
    """The rows of one or more files or of a frame. Each file may write numbers and dates in its own way."""

    def __init__(self, parts: Sequence[Part], dialect: Dialect) -> None:
        self.parts, self.dialect = parts, dialect
        self.notes = [note for part in parts for note in part.notes]
        self.sparse = all(part.sparse for part in parts)
        names = list(
            dict.fromkeys(name for part in parts[: None if self.sparse else 1] for name in part.cells)
        )
        for part in parts:
            part.cells = (
                part.cells.reindex(columns=names, fill_value=0.0) if self.sparse else _like(part, parts[0])
            )
        self.cells = pd.concat([part.cells for part in parts], ignore_index=True)

    @classmethod
    def read(cls, paths: Sequence[Path], dialect: Dialect) -> Self:
        if len({path.resolve() for path in paths}) < len(paths):
            raise InputError("The same file is given twice.")
        return cls([_read(path, dialect) for path in paths], dialect)

    @classmethod
    def of(cls, frame: pd.DataFrame, dialect: Dialect) -> Self:
        return cls([Part(named_frame(frame, "The table"))], dialect)

    @property
    def origins(self) -> Array:
        """For each row, the path of its file, or None."""
        return self._by_row([part.path for part in self.parts])

    @property
    def files(self) -> pd.Series:
        """For each row, the words of its file's name that differ from the other files'."""
        paths = [part.path or Path("all") for part in self.parts]
        for names in ([path.stem for path in paths], [str(path) for path in paths]):
            if len(set(names)) == len(names):
                break
        return pd.Series(self._by_row(_distinguishing(names)), name="file")

    def plain(
        self, chosen: Callable[[str], bool], usual: dict[str, str]
    ) -> tuple[pd.DataFrame, list[Notation]]:
        """The cells, with the chosen columns' numbers and dates in one spelling, and each file's own."""
        frames, notations = [], []
        for part in self.parts:
            notation = Notation(
                part.cells, part.path, part.delimiter, self.dialect.decimal, self.dialect.dates, usual
            )
            frames.append(notation.plain([name for name in part.cells.columns if chosen(name)]))
            notations.append(notation)
        return pd.concat(frames, ignore_index=True), notations

    def _by_row(self, values: Sequence[object]) -> Array:
        return np.fromiter(values, object).repeat([len(part.cells) for part in self.parts])


def read_table(path: Path) -> pd.DataFrame:
    return Table.read([path], Dialect()).cells


def named_frame(frame: pd.DataFrame, source: str) -> pd.DataFrame:
    """The frame with distinct text names for its columns, and its rows numbered from zero."""
    names = [" ".join(str(name).split()) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        hint = " If the file has no header, give the names with --columns." * looks_headless(names)
        raise InputError(
            f"{source} has more than one column named {repeated[0]!r}. Rename or remove one.{hint}"
        )
    return frame.set_axis(names, axis="columns").reset_index(drop=True)


def looks_headless(names: Sequence[str]) -> bool:
    return 2 * sum(bool(re.fullmatch(r"[+-]?[\d.,]+|\?", name)) for name in names) > len(names)


def _read(path: Path, dialect: Dialect) -> Part:
    content, part = read_bytes(path), Part(pd.DataFrame(), path)
    if content.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
        part.cells = _parquet(path, content)
    elif content.startswith(ZIP):
        cells, part.notes = grids.table_in(grids.sheet(path, content, dialect.sheet), path, dialect.columns)
        part.cells = cells.mask(cells == "").infer_objects()
    elif (text := _as_text(path, content)).lstrip().startswith(("{", "[{", "[\n", "[\r")):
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
    try:
        frame = pd.read_parquet(pa.BufferReader(content))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error
    return frame.reset_index([name for name in frame.index.names if name and name not in frame])


def _json(path: Path, text: str) -> pd.DataFrame:
    """JSON Lines, or one list of records. Nested objects become columns such as `patient.age`."""
    records = []
    for number, line in enumerate([text] if text.lstrip()[0] == "[" else re.split(r"\r\n|\r|\n", text), 1):
        try:
            found = json.loads(line) if line.strip() else []
        except ValueError as error:
            raise InputError(
                f"Line {number} of {path} is not JSON: {error}. Put a record on each line."
            ) from error
        records += found if isinstance(found, list) else [found]
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} must hold JSON objects, one for each row.")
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
    used = np.unique(x.indices)
    if len(y) * len(used) > MOST_CELLS:
        raise InputError(f"{path} has {len(y):,} rows of {len(used):,} columns: too many to hold densely.")
    labels = {LIBSVM_LABEL: y if (y % 1).any() else y.astype(np.int64)} | (
        {"qid": query} if len(query) else {}
    )
    return pd.DataFrame(x[:, used].toarray(), columns=used).assign(**labels)


def _like(part: Part, first: Part) -> pd.DataFrame:
    """A file's columns under the first file's names, which may be in another letter case."""
    spelled = {name.lower(): name for name in first.cells.columns}
    names = [name if name in first.cells else spelled.get(name.lower(), name) for name in part.cells.columns]
    if odd := sorted(set(names) ^ set(first.cells.columns)):
        hint = " For files with no header, use --columns." * looks_headless(names)
        raise InputError(
            f"{first.path} and {part.path} must have the same columns, but differ in: {listing(odd)}.{hint}"
        )
    return named_frame(part.cells.set_axis(names, axis="columns"), str(part.path))


def _distinguishing(names: list[str]) -> list[str]:
    """
    >>> _distinguishing(["wine-red.csv", "wine-white.csv"]), _distinguishing(["site_1", "site_2"])
    (['red', 'white'], ['site_1', 'site_2'])
    """
    words = [re.split(r"(?<=[-_./\\ ])|(?=[-_./\\ ])", name) for name in names]
    start, end = (len(os.path.commonprefix([each[::step] for each in words])) for step in (1, -1))  # noqa: RUF071
    cores = ["".join(each[start : len(each) - end]) for each in words]
    return cores if all(re.search(r"[^\W\d_]", core) for core in cores) else names
