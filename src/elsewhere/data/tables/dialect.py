"""What a format's reader is told about a file, what it hands back, and how columns are found by name."""

import codecs
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from elsewhere.core.errors import InputError, listing, unknown
from elsewhere.core.limits import require_columns
from elsewhere.core.phrasing import option, spelled
from elsewhere.data.tables.cells import DATE_ORDERS, DECIMAL_MARKS


@dataclass(frozen=True)
class Dialect:
    """Holds what is known of a file before it is read.

    Attributes:
        columns, sheet, decimal, dates, encoding: the user's options of the same names.
        expected: the names of columns that should be there. The row that holds them is the header.
        only_expected: whether the other columns may be left unread.
        as_written: the only columns whose numbers are needed as text, such as labels. None means all.
        keeps_bad_rows: whether a line that is no row of the table goes to `Part.bad_rows`, and is no error.
    """

    columns: Sequence[str] | None = None
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    expected: Sequence[str] = ()
    only_expected: bool = False
    as_written: Sequence[str] | None = None
    keeps_bad_rows: bool = False

    def __post_init__(self) -> None:
        if self.decimal is not None and self.decimal not in DECIMAL_MARKS:
            raise unknown(spelled("decimal mark", "--decimal"), self.decimal, DECIMAL_MARKS)
        if self.dates is not None and self.dates not in DATE_ORDERS:
            raise unknown(spelled("order of dates", "--dates"), self.dates, DATE_ORDERS)
        try:
            if self.encoding is not None:
                "text".encode(codecs.lookup(self.encoding).name)  # hex and the like are codecs too
        except (LookupError, TypeError):
            given = option("encoding", self.encoding)
            raise InputError(
                f"Unknown {given}. Name a character set, such as utf-8, cp1250 or gbk."
            ) from None

    def wanted(self, names: Sequence[str]) -> list[int]:
        """Return the positions of the columns to read.

        If an expected column is absent, all are read, so that the error can list them.
        """
        expected, keys = {name_key(name) for name in self.expected}, [name_key(name) for name in names]
        if self.only_expected and expected and expected <= set(keys):
            return [position for position, key in enumerate(keys) if key in expected]
        return list(range(len(names)))


@dataclass
class Part:
    """Holds the rows of one file or frame, or a block of them, with their cells as the source had them.

    Attributes:
        delimiter: the delimiter of a text file, which hints at its decimal mark.
        sparse: whether the file leaves out the columns that are all zero.
        in_folder: whether the file was found in a folder, and not named by the user.
        head: the first rows of a text file in all its columns, read or not. They show its notation.
        uncalculated: the columns of a sheet that hold formulas with no value.
        pointed: the columns that were text with a decimal point, and are floats already.
        bad_rows: why a line is no row of the table, by its index in `cells`. Its cells cannot be trusted.
    """

    cells: pd.DataFrame
    path: Path | None = None
    delimiter: str = ""
    sparse: bool = False
    in_folder: bool = False
    notes: list[str] = field(default_factory=list)
    head: Sequence[Sequence[object]] = ()
    uncalculated: Sequence[str] = ()
    pointed: frozenset[str] = frozenset()
    bad_rows: dict[int, str] = field(default_factory=dict)


def name_key(name: object) -> str:
    """Return a key that is equal for column names that differ only in letter case and spacing."""
    return " ".join(str(name).lstrip("\ufeff").split()).lower()


def named_frame(frame: pd.DataFrame, source: object) -> pd.DataFrame:
    """Return the frame with text names for its columns, and its rows numbered from zero.

    A name that occurs twice is an error, in which `source` names the file or the frame.
    """
    require_columns(frame.shape[1], source)
    names = [" ".join(str(name).split()) for name in frame.columns]
    if repeated := [repr(name) for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{source} has more than one column named {listing(repeated, 10)}. Rename or remove one."
            + headless_hint(names)
        )
    frame = frame.copy(deep=False)
    frame.columns, frame.index = pd.Index(names, dtype=object), pd.RangeIndex(len(frame))
    return frame


def find_column(name: str, among: Iterable[str]) -> str:
    """Return the column with this name, or else the only one that has it in another letter case."""
    columns = list(among)
    matches = [name] if name in columns else [each for each in columns if name_key(each) == name_key(name)]
    if len(matches) != 1:
        raise InputError(f"{unknown('column', name, columns)}{headless_hint(columns)}")
    return matches[0]


def split_names(entries: Iterable[str], known: Iterable[str] = ()) -> list[str]:
    """Return the names in what a person typed. `a,b` is two names, unless it is itself a `known` name.

    >>> split_names(["a, b", "Paris, Texas"], known=["Paris, Texas"])
    ['a', 'b', 'Paris, Texas']
    """
    whole = set(map(name_key, known))
    pieces = (
        piece for entry in entries for piece in ([entry] if name_key(entry) in whole else entry.split(","))
    )
    return [piece.strip() for piece in pieces if piece.strip()]


def find_columns(entries: Iterable[str], among: Sequence[str]) -> list[str]:
    """Return the columns that a person named, singly or with commas between them."""
    return [find_column(name, among) for name in split_names(entries, among)]


def marks_by_column(entries: Iterable[str], columns: Sequence[str]) -> dict[str, list[str]]:
    """Return the user's marks for missing cells by column. Marks for every column go under "".

    >>> marks_by_column(["-1", "<=5", "Dose=>=9"], ["dose"])
    {'': ['-1', '<=5'], 'dose': ['>=9']}
    """
    marks: dict[str, list[str]] = {}
    keys = set(map(name_key, columns))
    for entry in entries:
        cuts = [(entry[:place], entry[place + 1 :]) for place, sign in enumerate(entry) if sign == "="]
        # Both a name and a mark may hold "=". A word that names no column is kept, to be refused.
        cut = next((cut for cut in cuts if name_key(cut[0]) in keys), None)
        name, mark = cut or next((cut for cut in cuts if re.search(r"\w|^$", cut[0])), ("", entry))
        marks.setdefault(name and find_column(name, columns), []).append(mark.strip())
    return marks


def headless_hint(names: Sequence[str]) -> str:
    """Return advice for the end of a message if the names look like a row of data, or else ""."""
    if 2 * sum(bool(re.fullmatch(r"[+-]?[\d.,]+|\?", name)) for name in names) > len(names):
        return f" If the file has no header, give the names with {option('columns')}."
    return ""
