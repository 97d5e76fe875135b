"""The rows of any source, be it files, folders or a frame, as one table of cells."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.core.types import Array
from elsewhere.data.tables.cells import MISSING
from elsewhere.data.tables.codebooks import Codebook, CodedPart, decoded, settle
from elsewhere.data.tables.dialect import Dialect, Part, headless_hint, name_key, named_frame
from elsewhere.data.tables.formats import is_unicode, read_blocks, read_part
from elsewhere.data.tables.partitions import pieces_of, tables_in, with_partitions

SAMPLE_ROWS = 200
ENDING = re.compile(r"\.[a-z]{2}|\.j2k|dicomdir", re.IGNORECASE)
SHARD = re.compile(r"part[-.]\d+\b|data_\d\.parquet|[0-9a-f]{32}-\d|.*-\d{5}-of-\d{5}")


class Table:
    """The rows of one or more files or of a frame, with their cells as the source had them.

    The files stay apart, as `parts`, since each may write numbers and dates in its own way.

    Attributes:
        index: each row's number in the source, from zero.
        sparse: whether the files leave out the columns that are all zero.
    """

    def __init__(self, parts: Sequence[Part], dialect: Dialect, index: pd.Index | None = None) -> None:
        self.dialect, self.sparse = dialect, all(part.sparse for part in parts)
        self.parts = [parts[0], *(part if self.sparse else _like(part, parts[0]) for part in parts[1:])]
        self.names = list(parts[0].cells.columns)
        self.notes = list(dict.fromkeys(note for part in parts for note in part.notes))
        self.index = pd.RangeIndex(sum(len(part.cells) for part in parts)) if index is None else index
        if self.sparse:
            self.add_zeros([name for part in parts for name in part.cells.columns])

    @classmethod
    def read(cls, paths: Sequence[Path], dialect: Dialect, progress: bool = False) -> Self:
        """Read files, and the tables in folders. Their value labels are settled for all of them at once."""
        files = _files(paths, dialect)
        table = cls([file.placed(read_part(file.path, file.dialect, progress)) for file in files], dialect)
        return table.decoded(settle(table.parts))

    @classmethod
    def blocks(cls, paths: Sequence[Path], dialect: Dialect) -> Iterator[Self]:
        """Yield what `read` gives, but a file at a time, and a large one in blocks of rows."""
        for file in _files(paths, dialect):
            for part in read_blocks(file.path, file.dialect):
                yield cls([file.placed(part)], dialect).decoded(settle([part]))

    @classmethod
    def of(cls, frame: pd.DataFrame, dialect: Dialect, called: str = "The table") -> Self:
        return cls([Part(named_frame(frame, called))], dialect)

    def __len__(self) -> int:
        return len(self.index)

    def column(self, name: str) -> pd.Series:
        return self._joined([part.cells[name] for part in self.parts]).set_axis(self.index)

    @cached_property
    def cells(self) -> pd.DataFrame:
        return pd.DataFrame({name: self.column(name) for name in self.names})

    @property
    def codebooks(self) -> Mapping[str, Codebook]:
        """Return the codebook of each column that has value labels."""
        return next((part.codebooks for part in self.parts if isinstance(part, CodedPart)), {})

    def decoded(self, codebooks: Mapping[str, Codebook]) -> Self:
        """Return the table with the codes or labels of some columns read by these codebooks."""
        if not codebooks:
            return self
        return type(self)([decoded(part, codebooks) for part in self.parts], self.dialect, self.index)

    def file_names(self, names: Sequence[str]) -> pd.DataFrame:
        """Return some evenly spaced rows, in those of the columns that may name files."""
        if (first := max((part.cells for part in self.parts), key=len)).empty:
            return first
        first = first.loc[:, first.dtypes != np.float64]
        probes = zip(first.columns, first.iloc[0].tolist(), first.iloc[len(first) // 2].tolist(), strict=True)
        may = {name for name, *cells in probes if _may_name_files(cells)}  # wide tables have few
        chosen, step = [name for name in names if name in may], len(self) // SAMPLE_ROWS + 1
        return pd.concat([part.cells[chosen].iloc[::step] for part in self.parts])

    def take(self, kept: Array) -> Self:
        """The rows of a mask, which keep their numbers."""
        if kept.all():
            return self
        masks = np.split(kept, np.cumsum([len(part.cells) for part in self.parts])[:-1])
        parts = [replace(part, cells=part.cells[mask]) for part, mask in zip(self.parts, masks, strict=True)]
        return type(self)(parts, self.dialect, self.index[kept])

    def only(self, names: Sequence[str]) -> Self:
        """Return some columns, which do not keep the others' memory."""
        parts = [replace(part, cells=part.cells[list(names)].copy()) for part in self.parts]
        parts = [_with_codes(part, {name: name for name in names}) for part in parts]
        return type(self)(parts, self.dialect, self.index)

    def add_zeros(self, names: Sequence[str]) -> None:
        """Give a sparse table the columns that it lacks."""
        self.names = list(dict.fromkeys([*self.names, *names]))
        self.parts = [
            replace(part, cells=part.cells.reindex(columns=self.names, fill_value=0.0)) for part in self.parts
        ]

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
        return pd.Series(self._by_row(_distinguishing(names)), self.index, object, "file")

    @property
    def is_sharded(self) -> bool:
        """Whether a program cut it into files, which are then no domains."""
        return any(part.in_folder and part.path and SHARD.match(part.path.name) for part in self.parts)

    @staticmethod
    def _joined(pieces: Sequence[pd.Series]) -> pd.Series:
        """Cells of different types stay as they are, where pandas would make floats of whole numbers."""
        if all(piece.dtype == pieces[0].dtype for piece in pieces):
            return pieces[0] if len(pieces) == 1 else pd.concat(pieces)
        joined: pd.Series = pd.concat([piece.astype(object) for piece in pieces])
        return joined.astype("category") if all(piece.dtype == "category" for piece in pieces) else joined

    def _by_row(self, values: Sequence[object]) -> Array:
        return np.fromiter(values, object).repeat([len(part.cells) for part in self.parts])


class _File(NamedTuple):
    """A file to read, with the folder in which it was found, if any, and notes on that."""

    path: Path
    dialect: Dialect
    folder: Path | None = None
    notes: Sequence[str] = ()

    def placed(self, part: Part) -> Part:
        part = replace(part, notes=[*self.notes, *part.notes]) if self.notes else part
        return with_partitions(part, self.folder) if self.folder else part


def _files(paths: Sequence[Path], dialect: Dialect) -> list[_File]:
    files = []
    for path in paths:
        if path.is_dir():
            tables, notes = tables_in(path)
            files += [_File(table, dialect, path, notes) for table in tables]
        else:
            files.append(_File(path, dialect))
    if len({file.path.resolve() for file in files}) < len(files):
        raise InputError("The same file is given twice.")
    if dialect.encoding is None or len(files) == 1:
        return files
    # Where only some files are Unicode, the named character set is meant for the others.
    unicode = {file.path for file in files if is_unicode(file.path)}
    own = dialect if len(unicode) == len(files) else replace(dialect, encoding=None)
    return [file._replace(dialect=own) if file.path in unicode else file for file in files]


def _like(part: Part, first: Part) -> Part:
    """Return a file's columns under the first file's names, which may be in another letter case."""
    spelled = {name_key(name): name for name in first.cells.columns}
    renamed = {
        name: spelled.get(name_key(name), name) for name in part.cells.columns if name not in first.cells
    }
    names = [renamed.get(name, name) for name in part.cells.columns]
    if odd := sorted(set(names) ^ set(first.cells.columns)):
        raise InputError(
            f"{first.path} and {part.path} must have the same columns, but differ in: {listing(odd)}."
            + headless_hint(names)
        )
    if not renamed:
        return part
    cells = named_frame(part.cells.set_axis(names, axis="columns"), part.path).set_axis(part.cells.index)
    part = _with_codes(part, dict(zip(part.cells.columns, names, strict=True)))
    return replace(part, cells=cells, uncalculated=[renamed.get(name, name) for name in part.uncalculated])


def _with_codes(part: Part, names: Mapping[str, str]) -> Part:
    """Return the part with the stored codes of only the named columns, under their new names."""
    if not isinstance(part, CodedPart):
        return part
    return replace(part, coded={new: part.coded[old] for old, new in names.items() if old in part.coded})


def _may_name_files(cells: Sequence[object]) -> bool:
    """Return whether a few cells leave it open that their column names files. Empty ones do."""
    return bool(ENDING.search(str(cells))) or all(
        str(cell).strip().lower() in MISSING | {"none"} for cell in cells
    )


def _distinguishing(names: list[str]) -> list[str]:
    """
    >>> _distinguishing(["wine-red.csv", "wine-white.csv"]), _distinguishing(["site_1", "site_2"])
    (['red', 'white'], ['site_1', 'site_2'])
    """
    words = list(map(pieces_of, names))
    start, end = (_shared([each[::step] for each in words]) for step in (1, -1))
    cores = ["".join(each[start : len(each) - end]) for each in words]
    return cores if all(re.search(r"[^\W\d_]", core) for core in cores) else names


def _shared(lists: list[list[str]]) -> int:
    """How many items they all start with."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))))
