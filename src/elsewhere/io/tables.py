"""The rows of several files as one table."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from elsewhere.core.errors import InputError, listing
from elsewhere.core.types import Array
from elsewhere.io.formats import Dialect, Part, looks_headless, named_frame, read_part
from elsewhere.io.notation import Notation


class Table:
    """The rows of one or more files or of a frame. Each file may write numbers and dates in its own way."""

    def __init__(self, parts: Sequence[Part], dialect: Dialect) -> None:
        self.parts, self.dialect = parts, dialect
        self.shown: dict[str, str] = {}  # the decimal mark and order of dates that `plain` has met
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
        return cls([read_part(path, dialect) for path in paths], dialect)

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
            self.shown |= notation.shown
        return pd.concat(frames, ignore_index=True), notations

    def release(self) -> None:
        """Give the cells' memory back to the system, which PyArrow's allocator does not do by itself."""
        del self.parts, self.cells
        pa.default_memory_pool().release_unused()

    def _by_row(self, values: Sequence[object]) -> Array:
        return np.fromiter(values, object).repeat([len(part.cells) for part in self.parts])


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
    start, end = (_shared([each[::step] for each in words]) for step in (1, -1))
    cores = ["".join(each[start : len(each) - end]) for each in words]
    return cores if all(re.search(r"[^\W\d_]", core) for core in cores) else names


def _shared(lists: list[list[str]]) -> int:
    """How many items they all start with."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))))
