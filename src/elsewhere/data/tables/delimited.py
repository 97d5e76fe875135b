"""Delimited text, such as CSV, read whole or a block of rows at a time.

The first lines settle the delimiter, the quoting and the header. The rows are then parsed once. PyArrow
parses standard CSV. It cannot parse cells that are aligned by spaces or that hold stray quotation marks, so a
`LineSplitter` takes such files row by row, which is slower.

A large file is parsed again only if a column that began with plain decimals turns out to hold something else.
"""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from elsewhere.core.errors import InputError
from elsewhere.core.limits import MOST_LOOSE_CELLS, require_cells
from elsewhere.core.types import Array
from elsewhere.data.tables.column import USUAL_BLANKS, stored_bytes
from elsewhere.data.tables.dialect import Dialect, Part, name_key, named_frame
from elsewhere.data.tables.layout import HEAD_ROWS, SAMPLE_ROWS, Layout, shown
from elsewhere.data.tables.line_splitting import LineSplitter
from elsewhere.data.tables.packed_files import TextFile, for_pyarrow

PLAIN_NUMBER = re.compile(r"-?[\d.,]+")
FRACTION = re.compile(r"-?(?:0\.\d+|[1-9]\d*\.(?:\d{1,2}|\d{4,}))")  # its point cannot mark thousands
PROBED_ROWS = 9
BLOCK_BYTES, BLOCK_CELLS = 2**23, 2**20  # PyArrow reads up to 32 blocks ahead, and a row must fit in one
RAGGED = "\0ragged "  # until its block becomes a part, a bad row's last cell is this and the reason
TEXT, FLOAT = pa.large_string(), pa.float64()


class DelimitedFile:
    """Reads the rows of one file of delimited text.

    Attributes:
        head: the first rows of data, as lists of cells.
        skipped_lines: the number of lines above the first row of data.
    """

    def __init__(self, text: TextFile, dialect: Dialect) -> None:
        self.text, self.dialect, self.path = text, dialect, text.file.path
        self.splitter = LineSplitter(text, dialect)
        self.delimiter, lines = self.splitter.delimiter, self.splitter.first_lines
        rows, ends = zip(*islice(self.splitter.split(lines), HEAD_ROWS), strict=True)
        # With commas, an extra cell is a decimal comma, unless R's quotes or row numbers show it is a name.
        is_numbered = [row[:1] for row in rows[1:4]] == [["1"], ["2"], ["3"]]
        row_names = self.delimiter != "," or is_numbered or lines[0].startswith('"')
        self.layout = Layout.of(rows, self.path, dialect, row_names)
        self.width, self.head = len(self.layout.header), rows[self.layout.start :]
        self.skipped_lines = (0, *ends)[self.layout.start]

        self._row_length = len(next(filter(None, self.head), ()))
        self._is_standard = self.splitter.is_standard and self._row_length >= self.width
        self._notes, self._repeats, self._loose_rows = [*text.notes, *self.layout.notes], 0, 0

    def whole(self, tell: Callable[[float], None] = lambda _: None) -> Part:
        """Return all the rows. `tell` is called with the share of the file that has been read."""
        if decimals := self._decimal_columns():
            with suppress(InputError):  # a later cell is no plain number, so its spelling is needed after all
                return self._part(pa.concat_tables(self._data_rows(tell, decimals)))
        blocks = []
        for block in self._data_rows(tell):
            require_cells(self._loose_rows, self.width, self.path, MOST_LOOSE_CELLS)
            blocks.append(block)
        return self._part(pa.concat_tables(blocks))

    def blocks(self) -> Iterator[Part]:
        """Yield the rows a block at a time."""
        return map(self._part, self._data_rows(lambda _: None))

    def _data_rows(self, tell: Callable[[float], None], floats: Collection[int] = ()) -> Iterator[pa.Table]:
        """Yield blocks of rows, without repeats of the header or empty rows at the end of the file.

        Other empty rows stay, so that predictions line up with the file. The cells are text, except in the
        columns whose positions are in `floats`.
        """
        empty_rows: list[pa.Table] = []  # held back until more data follows
        has_rows = False
        blocks = self._parse_standard(tell, floats) if self._is_standard else self._parse_row_by_row()
        for block in blocks:
            table = pa.concat_tables([*empty_rows, block]) if empty_rows else block
            for header in () if floats else self.layout.repeated:  # a header would be no float
                if (is_repeat := _repeats(header, table)).any():
                    table = table.filter(pa.array(~is_repeat))
                    self._repeats += int(is_repeat.sum())
            end = _end_of_content(table)
            empty_rows = [table.slice(end)] if end < len(table) else []
            if end:
                has_rows = True
                self._require_closed_quotes(table)
                yield table.slice(0, end)
        if not has_rows:
            raise InputError(f"{self.path} has no rows.")

    def _parse_row_by_row(self) -> Iterator[pa.Table]:
        """Yield blocks of a file that PyArrow cannot parse."""
        rows = (row for row, _ in self.splitter.split(islice(self.text.lines(), self.skipped_lines, None)))
        numbered = enumerate(filter(self._is_row, rows), 1)
        while block := dict(islice(numbered, BLOCK_CELLS // self.width + 1)):
            yield self._table_of(block)

    def _parse_standard(self, tell: Callable[[float], None], floats: Collection[int]) -> Iterator[pa.Table]:
        """Yield blocks of standard CSV.

        PyArrow takes only rows of one length. It hands over the others, which may just have more or fewer
        empty cells at their end, and they are put back in their places.
        """
        uneven: deque[tuple[int, str]] = deque()

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            uneven.append((row.number - self.skipped_lines, row.text))
            return "error" if floats else "skip"

        # A last, empty block collects the uneven rows at the end of the file.
        last = [] if floats else [self._table_of({})]
        first = 1  # the number of the block's first row
        for table in chain(self._pyarrow_blocks(tell, floats, set_aside), last):
            others: dict[int, list[str]] = {}
            while uneven and uneven[0][0] <= first + len(table) + len(others):
                number, text = uneven.popleft()
                others[number], _ = next(self.splitter.split([text]))
            numbers = np.delete(first + np.arange(len(table) + len(others)), [n - first for n in others])
            first += len(table) + len(others)
            if extras := [~_is_blank(extra) for extra in table.columns[self.width :]]:
                is_long = np.any(extras, axis=0)
                too_long = (list(record.values()) for record in table.filter(is_long).to_pylist())
                others |= dict(zip(numbers[is_long].tolist(), too_long, strict=True))
                numbers, table = numbers[~is_long], table.filter(~is_long)
            table = table.select(range(self.width))
            if others := {number: row for number, row in others.items() if self._is_row(row)}:
                order = np.argsort(np.r_[numbers, list(others)])
                table = pa.concat_tables([table, self._table_of(others)]).take(order)
            yield table

    def _pyarrow_blocks(
        self,
        tell: Callable[[float], None],
        floats: Collection[int],
        on_uneven_row: Callable[[pyarrow.csv.InvalidRow], str],
    ) -> Iterator[pa.Table]:
        """Yield PyArrow's blocks, whose columns are named by their positions."""
        file, names = self.text.file, list(map(str, range(self._row_length)))
        # Small blocks stay in the processor's cache, but each costs a little for every column.
        size = BLOCK_BYTES * min(1 + self.width // 64, 128) // 16 if floats else BLOCK_BYTES
        reading = pyarrow.csv.ReadOptions(
            column_names=names,
            skip_rows=self.skipped_lines,
            encoding=self.text.encoding if file.is_large else "utf-8",
            block_size=size,
            use_threads=False,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=self.width > 1,
            invalid_row_handler=on_uneven_row,
        )
        types = {name: FLOAT if position in floats else TEXT for position, name in enumerate(names)}
        converting = pyarrow.csv.ConvertOptions(column_types=types, null_values=USUAL_BLANKS.to_pylist())
        try:
            with file.open() if file.is_large else for_pyarrow(self.text.read().encode()) as stream:
                for count, batch in enumerate(pyarrow.csv.open_csv(stream, reading, parsing, converting), 1):
                    yield pa.Table.from_batches([batch])
                    tell(count * size / file.size)
        except (pa.ArrowInvalid, UnicodeError) as error:
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise self.text.undecodable() from error
            raise InputError(
                f"{self.path} is not a regular table. It has a quotation mark that is left open, or a row of "
                f"more than {BLOCK_BYTES:,} bytes."
            ) from error

    def _is_row(self, cells: list[str]) -> bool:
        """Tell whether a line is a row. A blank line is one only in a table of one column."""
        return self.width == 1 or cells not in ([], [""])

    def _table_of(self, rows: dict[int, list[str]]) -> pa.Table:
        """Return split rows, given by their numbers, as a block. Refuse any that do not fit the header."""
        require_cells(len(rows), self.width, self.path, MOST_LOOSE_CELLS)
        self._loose_rows += len(rows)
        padded = [self._padded(row, number) for number, row in rows.items()]
        return pa.table({str(n): pa.array([row[n] for row in padded], TEXT) for n in range(self.width)})

    def _padded(self, row: list[str], number: int) -> list[str]:
        """Return a row with a cell for each column. A ragged row is refused, or else marked."""
        padded = row + [""] * (self.width - len(row))
        if not self.dialect.keeps_bad_rows or re.search(r"[\r\n]", "".join(row)):  # it may hide other rows
            self.layout.require_regular(row, number)
        elif not self.layout.is_regular(row):
            reason = f"The line has {len(row)} cells, and the header {self.width}: {shown(row)}."
            padded[self.width - 1] = RAGGED + reason
        return padded

    def _without_marks(self, table: pa.Table) -> tuple[pa.Table, dict[int, str]]:
        """Return the block without the marks of its ragged rows, and the reason for each such row."""
        place = self.width - 1
        if not self.dialect.keeps_bad_rows:
            return table, {}
        rows = np.flatnonzero(np.asarray(is_marked := pc.starts_with(table[place], RAGGED)))
        reasons = {row: table[place][row].as_py().removeprefix(RAGGED) for row in rows.tolist()}
        return table.set_column(place, str(place), pc.if_else(is_marked, "", table[place])), reasons

    def _require_closed_quotes(self, table: pa.Table) -> None:
        """Refuse a stray quotation mark, which makes one cell of all the rows up to the next mark."""

        @cache
        def first_cells(position: int) -> list[str]:
            return list(map(str, table.column(position)[:HEAD_ROWS].to_pylist()))

        for position, column in enumerate(table.columns):
            if column.type == FLOAT or all(
                codes.min(initial=255) > ord("\r") for codes in stored_bytes(column)
            ):
                continue  # no cell holds the end of a line
            spans_lines = pc.match_substring_regex(column, r"[\r\n]")
            suspects = table.filter(pc.and_(spans_lines, pc.match_substring(column, self.delimiter)))
            for row in (list(map(str, record.values())) for record in suspects.to_pylist()):
                if _hides_rows(row, position, self.delimiter, first_cells):
                    raise InputError(
                        f"{self.path} has a quotation mark that is left open, before "
                        f"{shown(row[position].splitlines())}. Close it or remove it."
                    )

    def _decimal_columns(self) -> set[int]:
        """Return the positions of a large file's columns that start with unmistakable decimals.

        PyArrow parses them straight to floats, which takes half the time and memory of text.
        """
        if self.dialect.as_written is None or not (self.text.file.is_large and self._is_standard):
            return set()
        as_text, rows = (
            set(map(name_key, self.dialect.as_written)),
            list(filter(None, self.head))[:PROBED_ROWS],
        )

        def has_decimals(position: int) -> bool:
            cells = (row[position] for row in rows if position < len(row))
            return 2 * sum(bool(FRACTION.fullmatch(cell)) for cell in cells) > len(rows)

        return {
            n for n, name in self.layout.names.items() if name_key(name) not in as_text and has_decimals(n)
        }

    def _part(self, table: pa.Table) -> Part:
        """Return the wanted columns under their names, with the notes that no earlier block has carried."""
        table, bad_rows = self._without_marks(table)
        positions, names = self.layout.columns(lambda position: not _is_blank(table[position]).all())
        wanted = self.dialect.wanted(names)
        cells = pd.DataFrame({n: _for_pandas(table[positions[n]]) for n in wanted}, copy=False)
        cells.columns = pd.Index([names[n] for n in wanted], dtype=object)
        cells = named_frame(cells, self.path)
        head = self.head[:SAMPLE_ROWS] if len(wanted) < len(names) or self.text.file.is_large else ()
        notes, self._notes, self._repeats = self._notes + self.layout.repeats_note(self._repeats), [], 0
        pointed = frozenset(cells.columns[cells.dtypes == np.float64])
        return Part(
            cells, self.path, self.delimiter, notes=notes, head=head, pointed=pointed, bad_rows=bad_rows
        )


def _hides_rows(
    row: Sequence[str], position: int, delimiter: str, first_cells: Callable[[int], Collection[str]]
) -> bool:
    """Tell whether a cell of several lines is really the rows between two stray quotation marks.

    Most of its lines then have as many cells as a row, and in some other column they resemble the
    `first_cells` of that column.
    """

    def shape(cell: str) -> str:
        return "0" if PLAIN_NUMBER.fullmatch(cell := cell.strip()) else cell  # all numbers are alike

    first, *inner, last = [line.split(delimiter) for line in re.split(r"[\r\n]+", row[position])]
    lines = [[*row[:position], *first], *inner, [*last, *row[position + 1 :]]]
    rows = [line for line in lines if len(line) == len(row)]
    if len(rows) < 2 or 2 * len(rows) <= len(lines):
        return False
    for other in (other for other in range(len(row)) if other != position):
        known = set(map(shape, first_cells(other))) - {""}
        if 2 * sum(shape(line[other]) in known for line in rows) > len(rows):
            return True
    return False


def _repeats(header: Sequence[object], table: pa.Table) -> Array:
    """Return a mask of the rows that repeat the header, in any letter case."""
    rows = np.arange(len(table) if len(header) > 1 else 0)
    for position, name in enumerate(header):
        if len(rows):  # the first column usually rules out every row
            key = name_key(name)
            # A file that was appended to another may have kept its byte order mark.
            spellings = pa.array([key, str(name).lower(), f"\ufeff{key}", f'\ufeff"{key}"'])
            cells = table.column(position).take(rows) if position else table.column(0)
            rows = rows[np.asarray(pc.is_in(pc.utf8_lower(_trimmed(cells)), spellings))]
    return np.isin(np.arange(len(table)), rows)


def _end_of_content(table: pa.Table) -> int:
    """Return the number of rows, not counting the empty ones at the end."""
    end = 0
    for column in table.columns:
        if end < len(table):
            end += int(np.flatnonzero(~_is_blank(column[end:])).max(initial=-1)) + 1
    return end


def _for_pandas(column: pa.ChunkedArray) -> Array | pd.arrays.ArrowStringArray:
    """Return a column as NumPy's floats, or as pandas' text."""
    return np.asarray(column) if column.type == FLOAT else pd.arrays.ArrowStringArray(_trimmed(column))


def _is_blank(column: pa.ChunkedArray) -> Array:
    """Return a mask of the cells that hold nothing but white space."""
    return np.asarray(column.is_null() if column.type == FLOAT else pc.equal(_trimmed(column), ""))


def _trimmed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the cells without the white space around them. Most columns have none, and are not copied."""
    # As signed bytes, all that are not ASCII are negative.
    is_bare = all(codes.view(np.int8).min(initial=127) > ord(" ") for codes in stored_bytes(text))
    return text if is_bare else pc.utf8_trim_whitespace(text)
