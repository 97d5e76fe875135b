"""Delimited text, such as CSV, whole or a block of rows at a time.

Quotation marks in delimited text: whether they enclose cells, or are characters of their cells.

A file's bytes as text.
"""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from typing import TextIO

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from elsewhere.core.errors import InputError
from elsewhere.core.limits import MOST_LOOSE_CELLS, require_cells
from elsewhere.core.phrasing import quoting
from elsewhere.core.types import Array
from elsewhere.data.tables.column import USUAL_BLANKS, stored_bytes
from elsewhere.data.tables.dialect import Dialect, Part, name_key, named_frame
from elsewhere.data.tables.layout import HEAD_ROWS, SAMPLE_ROWS, Layout, expected_in, shown
from elsewhere.data.tables.packed_files import File, for_pyarrow

WESTERN = "cp1252"
# What the detector may answer, and how each is read. Given more, it misreads many a small file.
CANDIDATES = {
    **dict.fromkeys(["ascii", "utf-8", "utf-8-sig"], "utf-8"),
    **{name: name for name in ("utf-16", "utf-16-le", "utf-16-be")},
    **dict.fromkeys([WESTERN, "iso8859-1"], WESTERN),
}
SAMPLE_BYTES = 2**20
CONTROLS_AS_SPACES = bytes.maketrans(bytes(range(14, 32)), b" " * 18)  # a few would make a table "binary"
ADVICE = "name its character set, as in --encoding gbk or --encoding cp1250"


class Text:
    """A text file, in the character set that the user named or else the one that it is found to have.

    Attributes:
        notes: tells of a character set that is no Unicode, since that is a guess.
    """

    def __init__(self, file: File, encoding: str | None) -> None:
        self.file, self.is_named, self.notes = file, encoding is not None, []
        if encoding is None:
            sample = _sample(file)
            found = chardet.detect(
                sample.translate(CONTROLS_AS_SPACES),
                max_bytes=len(sample) + 1,
                include_encodings=CANDIDATES,
                compat_names=False,
            )["encoding"]
            if found not in CANDIDATES:
                raise self._undecodable()
            encoding = CANDIDATES[found]
            if encoding == WESTERN and (
                word := re.search(rb"\w{0,20}[\x80-\xff][\w\x80-\xff]{0,20}", sample)
            ):
                guess = f"{file.path.name} is not Unicode, and was read as Western (Windows-1252)"
                told = f"{guess}, as in {word[0].decode(WESTERN, 'replace')!r}. If that is garbled, {ADVICE}."
                self.notes.append(quoting(told, stored=f"{guess}."))
        self.encoding = encoding

    @property
    def is_unicode(self) -> bool:
        return self.encoding.startswith("utf")

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Lines keep their own endings, and a byte order mark is skipped."""
        try:
            with self.file.open() as stream:
                text = io.TextIOWrapper(stream, self.encoding, newline="")
                has_mark = self.file.start[:4].decode(self.encoding, "ignore").startswith("\ufeff")
                text.read(int(has_mark))
                yield text
        except UnicodeError as error:
            raise self._undecodable() from error

    def read(self) -> str:
        with self.open() as text:
            return text.read()

    def _undecodable(self) -> InputError:
        if self.is_named:
            return InputError(f"{self.file.path} is not text in {self.encoding}. Give another --encoding.")
        return InputError(
            f"{self.file.path} is in no known format of table, nor is it text in UTF-8, UTF-16 or Western "
            f"(Windows-1252). If it is text, {ADVICE}."
        )


def _sample(file: File) -> bytes:
    """The first stretch with more than ASCII in it, or else the start. It ends with a whole character."""
    with file.open() as stream:
        while sample := stream.read(SAMPLE_BYTES):
            if not sample.isascii():
                while (
                    not sample[-2:].isascii()
                    and len(sample) < SAMPLE_BYTES + 1000
                    and (more := stream.read(2))
                ):
                    sample += more
                return sample
    return file.start


DOUBLE, SINGLE = '"', "'"
PLAIN_NUMBER = re.compile(r"-?[\d.,]+")


def quote_within_lines(lines: Sequence[str], delimiter: str, is_whole: bool) -> str | None:
    """Return the quotation mark with which each line is one row, if the lines are no standard CSV.

    Many programs write a text as it is, even if it starts with a quotation mark, and some quote with `'`.
    Unless the lines are the whole file, they may end within a cell.
    """
    marks = [mark for mark in (DOUBLE, SINGLE) if any(mark in line for line in lines)]
    if not marks or _is_standard(lines, delimiter, is_whole):
        return None
    rows = [line for line in lines if line.strip()]
    fitting = (mark for mark in marks if _are_regular(len(cells_of(row, delimiter, mark)) for row in rows))
    return next(fitting, None)


def cells_of(line: str, delimiter: str, quote: str) -> list[str]:
    """Split one line. A quotation mark encloses a cell only if another one closes it, at the cell's end.

    >>> cells_of('"a,b","Hi" he said,"open', ",", '"')
    ['a,b', '"Hi" he said', '"open']
    """
    if quote not in (line := line.rstrip("\r\n")):
        return line.split(delimiter) if line else []
    return [
        re.sub(rf"[{quote}\\]{quote}", quote, quoted) or bare
        for quoted, bare in _cell(delimiter, quote).findall(line + delimiter)
    ]


def hides_rows(
    row: Sequence[str], position: int, delimiter: str, usual: Callable[[int], Collection[str]]
) -> bool:
    """Tell whether a cell of several lines is really rows, which lie between two stray quotation marks.

    Each line would then have a row's cells, and in some other column they would be like the `usual` ones.
    """
    first, *inner, last = [line.split(delimiter) for line in re.split(r"[\r\n]+", row[position])]
    lines = [[*row[:position], *first], *inner, [*last, *row[position + 1 :]]]
    rows = [line for line in lines if len(line) == len(row)]
    if len(rows) < 2 or 2 * len(rows) <= len(lines):
        return False
    for other in (other for other in range(len(row)) if other != position):
        known = set(map(_shape, usual(other))) - {""}
        if 2 * sum(_shape(line[other]) in known for line in rows) > len(rows):
            return True
    return False


def _shape(cell: str) -> str:
    """Return one text for all numbers, and any other cell as it is."""
    return "0" if PLAIN_NUMBER.fullmatch(cell := cell.strip()) else cell


def _is_standard(lines: Sequence[str], delimiter: str, is_whole: bool) -> bool:
    """Tell whether each quoted cell ends where it should, and the rows are of one length."""
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return _are_regular(len(row) for row in rows if any(row))
    except csv.Error:
        return not is_whole and rows.line_num == len(lines)


def _are_regular(lengths: Iterable[int]) -> bool:
    """Tell whether the rows are of one length, apart from any titles above them."""
    found = list(lengths)
    usual = max(Counter(found).items(), key=lambda item: item[::-1], default=(0, 0))[0]
    return not found or set(found[found.index(usual) :]) == {usual}


@cache
def _cell(delimiter: str, quote: str) -> re.Pattern[str]:
    """Return the pattern of a cell and the delimiter after it. R and Weka put a backslash before a quote."""
    end = re.escape(delimiter)
    return re.compile(rf"(?: *{quote}((?:[{quote}\\]{quote}|[^{quote}])*){quote} *|([^{end}]*)){end}")


DELIMITERS, SPACE = ",;\t|", " "
DECLARED = re.compile(r'"?sep=(.)"?\s*')  # Excel's own hint
SPACED_QUOTE = re.compile(r'[,;|\t] +"(?!"[^,;|\t\r\n])')  # but not a doubled one within a cell
HEAD_CHARACTERS, LONGEST_CELL = 2**19, 2**31 - 1
BLOCK_BYTES, BLOCK_CELLS = 2**23, 2**20  # PyArrow reads up to 32 blocks of text ahead
TEXT, FLOAT = pa.large_string(), pa.float64()
FRACTION = re.compile(r"-?(?:0\.\d+|[1-9]\d*\.(?:\d{1,2}|\d{4,}))")  # whose point cannot mark thousands
PROBED_ROWS = 9


class Delimited:
    """The first lines settle the delimiter and the header. PyArrow reads the rest if its lines are regular,
    and Python's own `csv`, which is slower and takes any, if they are not."""

    def __init__(self, text: Text, dialect: Dialect) -> None:
        self.text, self.dialect, self.path = text, dialect, text.file.path
        csv.field_size_limit(LONGEST_CELL)  # its default is 128 KB, and there is one for the whole process
        with text.open() as stream:
            lines = stream.readlines(HEAD_CHARACTERS) + list(islice(stream, 2))
        if any("\0" in line for line in lines):
            raise InputError(
                f"{self.path} has NUL characters. It is damaged, or is not text in {text.encoding}: "
                "give its --encoding."
            )
        if declared := DECLARED.fullmatch(lines[0]) if lines else None:
            lines[0] = "\n"
        self.delimiter = declared[1] if declared else _delimiter(lines, dialect)
        self.line_quote = self._quote_within_lines(lines)
        ends, head = [0], []
        for row, end in islice(self._rows(lines), HEAD_ROWS):
            head.append(row)
            ends.append(end)
        # With commas, a cell too many is a decimal comma, unless there are R's quotes or its count of rows.
        is_counted = [row[:1] for row in head[1:4]] == [["1"], ["2"], ["3"]]
        row_names = self.delimiter != "," or is_counted or "".join(lines[:1]).startswith('"')
        self.layout = Layout.of(head, self.path, dialect, row_names)
        self.skipped_lines, self.head = ends[self.layout.start], head[self.layout.start :]
        is_standard = self.delimiter != SPACE and self.line_quote is None
        self.suits_pyarrow = is_standard and not any(map(SPACED_QUOTE.search, lines))

    def whole(self, tell: Callable[[float], None]) -> Part:
        """`tell` is given the share that has been read."""
        # Small blocks stay in the processor's cache, but each costs a little for every column.
        block_bytes = min(BLOCK_BYTES // 16 * (1 + len(self.layout.header) // 64), 8 * BLOCK_BYTES)
        if floats := self._plain_floats():
            with suppress(pa.ArrowInvalid, UnicodeError):
                return next(self._parts([pa.concat_tables(self._by_pyarrow(block_bytes, tell, floats))]))
        try:
            batches = list(self._by_pyarrow(block_bytes, tell))
        except (pa.ArrowInvalid, UnicodeError):
            batches = []
            for batch in self._by_csv():
                batches.append(batch)
                require_cells(sum(map(len, batches)), batch.num_columns, self.path, MOST_LOOSE_CELLS)
        return next(self._parts([pa.concat_tables(batches)] if batches else []))

    def blocks(self) -> Iterator[Part]:
        try:
            # Once blocks are handed out, there is no starting again.
            deque(self._by_pyarrow(BLOCK_BYTES), maxlen=0)
        except (pa.ArrowInvalid, UnicodeError):
            return self._parts(self._by_csv())
        return self._parts(self._by_pyarrow(BLOCK_BYTES))

    def _plain_floats(self) -> set[int]:
        """The columns of a large file that start with unmistakable decimals. They need not become text."""
        if self.dialect.as_written is None or not self.text.file.is_large:
            return set()
        kept, rows = set(map(name_key, self.dialect.as_written)), list(filter(None, self.head))[:PROBED_ROWS]
        return {
            position
            for position, name in self.layout.names.items()
            if 2 * sum(bool(FRACTION.fullmatch("".join(row[position : position + 1]))) for row in rows)
            > len(rows)
            and name_key(name) not in kept
        }

    def _quote_within_lines(self, head: list[str]) -> str | None:
        """Return the quotation mark of a file that is no standard CSV. A large one is judged by its head."""
        if self.delimiter == SPACE:
            return None
        with self.text.open() as stream:
            rest = list(islice(stream, len(head), len(head) + 1 if self.text.file.is_large else None))
        return quote_within_lines(
            head + rest, self.delimiter, is_whole=not (rest and self.text.file.is_large)
        )

    def _rows(self, lines: Iterable[str]) -> Iterator[tuple[list[str], int]]:
        """Yield each row's cells, and the number of lines up to its end."""
        if self.line_quote:
            for number, line in enumerate(lines, 1):
                yield [_bare(cell) for cell in cells_of(line, self.delimiter, self.line_quote)], number
            return
        if self.delimiter == SPACE:  # or one at the end would stand in for a cell that is left blank
            lines = (line.rstrip(" \r\n") + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        try:
            for row in reader:
                yield [_bare(cell) for cell in row], reader.line_num
        except csv.Error as error:
            raise InputError(f"{self.path} is not a regular table: {error}.") from error

    def _by_pyarrow(
        self, block_bytes: int, tell: Callable[[float], None] = lambda _: None, floats: Collection[int] = ()
    ) -> Iterator[pa.Table]:
        width, first = len(self.layout.header), next(filter(None, self.head), ())
        if not self.suits_pyarrow or len(first) < width:
            raise pa.ArrowInvalid
        positions = [str(position) for position in range(len(first))]
        types = {name: FLOAT if position in floats else TEXT for position, name in enumerate(positions)}
        file, encoding = self.text.file, self.text.encoding
        if file.is_large:
            source = file.open()
        else:
            source, encoding = for_pyarrow(file.read().decode(encoding).encode()), "utf-8"
        reading = {"skip_rows": self.skipped_lines, "encoding": encoding, "block_size": block_bytes}
        with source as stream:
            batches = pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(column_names=positions, use_threads=False, **reading),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=width > 1
                ),
                pyarrow.csv.ConvertOptions(column_types=types, null_values=USUAL_BLANKS.to_pylist()),
            )
            for number, batch in enumerate(batches, 1):
                table = pa.Table.from_batches([batch])
                if not all(_is_blank(extra).all() for extra in table.columns[width:]):
                    raise pa.ArrowInvalid
                yield table.select(range(width))
                tell(number * block_bytes / file.size)

    def _by_csv(self) -> Iterator[pa.Table]:
        width, count = len(self.layout.header), 0
        with self.text.open() as stream:
            rows = (row for row, _ in self._rows(islice(stream, self.skipped_lines, None)))
            rows = (row for row in rows if width == 1 or row not in ([], [""]))  # blank lines
            while block := list(islice(rows, BLOCK_CELLS // width + 1)):
                for row in block:
                    self.layout.require_regular(row, count := count + 1)
                columns = zip(*([*row, *[""] * (width - len(row))][:width] for row in block), strict=True)
                yield pa.table({str(n): pa.array(column, TEXT) for n, column in enumerate(columns)})

    def _parts(self, tables: Iterable[pa.Table]) -> Iterator[Part]:
        """Without repeats of the header, and the file's last empty rows. Other empty rows stay, so that
        predictions line up with the file."""
        notes, is_empty = [*self.text.notes, *self.layout.notes], True
        waiting: list[pa.Table] = []
        for table in tables:
            table = pa.concat_tables([*waiting, table]) if waiting else table
            repeats = np.zeros(len(table), bool)
            for header in self.layout.repeated:
                repeats |= _repeats(header, table)
            if repeats.any():
                table = table.filter(pa.array(~repeats))
            end = _end_of_content(table)
            waiting = [table.slice(end)] if end < len(table) else []
            notes += self.layout.repeats_note(int(repeats.sum()))
            if end:
                yield self._part(table.slice(0, end), notes)
                notes, is_empty = [], False
        if is_empty:
            raise InputError(f"{self.path} has no rows.")

    def _part(self, table: pa.Table, notes: list[str]) -> Part:
        self._require_closed(table)
        late = {p: f"column {p + 1}" for p in self.layout.unnamed if not _is_blank(table.column(p)).all()}
        positions, names = zip(*sorted((self.layout.names | late).items()), strict=True)
        wanted = self.dialect.wanted(names)
        cells = pd.DataFrame({n: _cells(table.column(positions[n])) for n in wanted}, copy=False)
        cells.columns = pd.Index([names[n] for n in wanted], dtype=object)
        head = self.head[:SAMPLE_ROWS] if len(wanted) < len(names) or self.text.file.is_large else ()
        cells = named_frame(cells, self.path)
        pointed = frozenset(cells.columns[cells.dtypes == np.float64])
        return Part(cells, self.path, self.delimiter, notes=notes, head=head, pointed=pointed)

    def _require_closed(self, table: pa.Table) -> None:
        """Refuse a stray quotation mark, which takes the rows up to the next one for its cell."""

        @cache
        def usual(position: int) -> list[str]:
            """Return some cells of a column."""
            return [str(cell) for cell in table.column(position)[:HEAD_ROWS].to_pylist()]

        for position, column in enumerate(table.columns):
            if column.type != TEXT or not any(map(_has_line_ends, stored_bytes(column))):
                continue
            # Only a cell that holds a delimiter and a line's end can hold rows.
            spans = pc.match_substring_regex(column, r"[\r\n]")
            for record in table.filter(
                pc.and_(spans, pc.match_substring(column, self.delimiter))
            ).to_pylist():
                row = [str(cell) for cell in record.values()]
                if hides_rows(row, position, self.delimiter, usual):
                    raise InputError(
                        f"{self.path} has a quotation mark that is left open, before "
                        f"{shown(row[position].splitlines())}. Close it or remove it."
                    )


def _delimiter(lines: Sequence[str], dialect: Dialect) -> str:
    """The one that shows the expected columns, and cuts the most lines into the same number of cells."""

    def merit(delimiter: str) -> tuple[bool, bool, int, bool, int]:
        rows: list[list[str]] = []
        found = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            rows.extend(islice((row for row in found if row and row[0][:1] != "#"), SAMPLE_ROWS))
        width, count = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1], default=(1, 0))
        if dialect.columns is None:
            fits = any(expected_in(row, dialect.expected) for row in rows[:10] if abs(len(row) - width) < 2)
        else:
            fits = width == len(dialect.columns)
        if delimiter == SPACE:  # most text has spaces, so they must be what makes it fit
            return fits and 2 * count > len(rows), False, -1, False, width
        return fits, width > 1, count, delimiter != ",", width  # a comma may also be a decimal one

    return max(DELIMITERS + SPACE, key=merit)


def _bare(cell: str) -> str:
    """Return a cell without the spaces around it, or the mark with which DOS ends a file."""
    return cell.strip().strip("\x1a")


def _has_line_ends(text: Array) -> bool:
    """Tell whether these bytes hold the end of a line."""
    return bool((text == ord("\n")).any() or (text == ord("\r")).any())


def _cells(column: pa.ChunkedArray) -> Array | pd.arrays.ArrowStringArray:
    return np.asarray(column) if column.type == FLOAT else pd.arrays.ArrowStringArray(_trimmed(column))


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    is_bare = all(((text > ord(" ")) & (text < 128)).all() for text in stored_bytes(column))
    return column if is_bare else pc.utf8_trim_whitespace(column)


def _is_blank(column: pa.ChunkedArray) -> Array:
    return np.asarray(column.is_null() if column.type == FLOAT else pc.equal(_trimmed(column), ""))


def _repeats(header: Sequence[object], table: pa.Table) -> Array:
    """Which rows are the header again, in any letter case. The first column rules out nearly all."""
    is_possible = len(header) > 1 and FLOAT not in table.schema.types
    rows = np.arange(len(table) if is_possible else 0)
    for position, name in enumerate(header):
        if len(rows):
            cells = table.column(position).take(rows) if position else table.column(0)
            rows = rows[np.asarray(pc.is_in(pc.utf8_lower(_trimmed(cells)), _spellings(name)))]
    repeats = np.zeros(len(table), bool)
    repeats[rows] = True
    return repeats


def _spellings(name: object) -> pa.Array:
    """Return the forms of a name in a repeated header, which may begin with a byte order mark."""
    key = name_key(name)
    return pa.array([key, str(name).lower(), f"\ufeff{key}", f'\ufeff"{key}"'])


def _end_of_content(table: pa.Table) -> int:
    """The number of rows, less the empty ones at the end."""
    end = 0
    for position in range(table.num_columns):
        if end < len(table):
            end += int(np.flatnonzero(~_is_blank(table.column(position)[end:])).max(initial=-1)) + 1
    return end
