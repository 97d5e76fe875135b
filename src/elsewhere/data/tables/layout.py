"""Where the table lies among the rows of a text file or a sheet: its titles, its header and its data."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from statistics import median
from typing import Self, TypeAlias

from elsewhere.core.errors import InputError, listing
from elsewhere.core.limits import require_columns
from elsewhere.core.phrasing import option, quoting
from elsewhere.data.tables.dialect import Dialect, name_key

Row: TypeAlias = Sequence[object]  # an empty cell is ""

HEAD_ROWS, SAMPLE_ROWS, MOST_SHOWN = 1000, 50, 3
NUMBER = re.compile(r"[+-]?[\d.,]*\d")
IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']\s*:.*\}""")  # Qualtrics ends its header with a row of these


@dataclass(frozen=True)
class Layout:
    """Holds what the first rows of a file show of its table.

    Attributes:
        start: the position of the first row of data.
        header: a cell for each position that a row may fill, which is "" if the position has no name.
        names: the columns' names, by position. An unnamed position that is empty so far has none.
        notes: what was skipped, for the user.
        repeated: the header's rows, which are no data if they come again, as in files that were joined.
    """

    path: Path
    start: int
    header: Row
    names: dict[int, str]
    notes: list[str]
    repeated: Sequence[Row]

    @classmethod
    def of(cls, head: Sequence[Row], path: Path, dialect: Dialect, row_names: bool = False) -> Self:
        """Find the header and the first row of data among a file's first rows.

        `row_names` allows for R's habit of writing a first column that has no place in the header.
        """
        if not (used := [number for number, row in enumerate(head) if _filled(row)]):
            raise InputError(f"{path} has no rows.")
        rows = [head[number] for number in used]
        require_columns(max(map(len, rows)), path)
        first = _below_titles(rows, has_header=dialect.columns is None)
        if dialect.columns is None:
            first = _header_by_names(dialect.expected, rows, first)
        header, body, notes = (
            list(rows[first]),
            rows[first + 1 :][:SAMPLE_ROWS],
            _titles_note(rows[:first], path),
        )
        if dialect.columns is not None:
            given = list(dialect.columns)
            width = max(len(given), *(_extent(row) for row in [header, *body]))
            if width > len(given):
                raise InputError(f"{option('columns')} names {len(given)} columns, but {path} has {width}.")
            start = used[first] + (is_repeat(given, header) and bool(_unlike_data(given, rows)))
            return cls(path, start, given, dict(enumerate(given)), notes, _unlike_data(given, rows))
        if row_names and _starts_with_row_names(header, body):
            notes.append(f"Left out the row names in {path.name}, which its header has no place for.")
            names = {position: str(name) for position, name in enumerate(header, 1)}
            return cls(path, used[first] + 1, [None, *header], names, notes, [])
        filled = [p for p, name in enumerate(header) if name != "" or any(_has(row, p) for row in body)]
        names = {p: str(header[p]) if header[p] != "" else f"column {n}" for n, p in enumerate(filled, 1)}
        below = _survey_header(body)
        if below:
            notes.append(f"Skipped Qualtrics' further header rows in {path.name}: {len(below)}.")
        repeated = [*_unlike_data(header, rows[first:]), *below]
        return cls(path, used[first + len(below)] + 1, header, names, notes, repeated)

    def columns(self, is_filled: Callable[[int], bool]) -> tuple[list[int], list[str]]:
        """Return the positions and the names of the columns.

        A position that is unnamed and empty in the first rows is a column only if it `is_filled` later.
        """
        unnamed = (p for p, name in enumerate(self.header) if name == "" and p not in self.names)
        names = self.names | {p: f"column {p + 1}" for p in unnamed if is_filled(p)}
        return sorted(names), [names[position] for position in sorted(names)]

    def is_regular(self, row: Row) -> bool:
        """Tell whether a row has a cell for each column and no more, or is empty."""
        return _extent(row) == 0 or (max(self.names) < len(row) and _extent(row) <= len(self.header))

    def require_regular(self, row: Row, number: int) -> None:
        """Refuse a row with too few or too many cells, unless it is empty. `number` counts from 1."""
        if not self.is_regular(row):
            is_open = any(re.search(r"[\r\n]", str(cell)) for cell in row)
            fix = "It may have a quotation mark that is left open." if is_open else "Mend or remove it."
            raise InputError(
                f"{self.path} is not a regular table: every row must have as many cells as the header's "
                f"{len(self.header)}, but row {number} has {len(row)}: {shown(row)}. {fix}"
            )

    def repeats_note(self, count: int) -> list[str]:
        """Return a note of how many repeats of the header were skipped, if any were."""
        return [f"Skipped {count:,} repeats of the header in {self.path.name}."] if count else []


def is_repeat(header: Row, row: Row) -> bool:
    """Tell whether a row is the header, in any letter case."""
    return len(row) >= len(header) and all(
        name_key(a) == name_key(b) for a, b in zip(header, row, strict=False)
    )


def expected_in(row: Row, expected: Sequence[str]) -> int:
    """Count the expected names in a row. Names that are numbers could be data, and do not count."""
    keys = {name_key(name) for name in expected if not re.fullmatch(r"[\d.,+-]*", name)}
    text = " ".join(" ".join(map(str, row)).split()).lower()
    if not any(key in text for key in keys):  # many times faster for a wide row of data
        return 0
    return len(keys.intersection(name_key(cell) for cell in row if isinstance(cell, str)))


def shown(row: Row) -> str:
    """Return the start of a row in quotes, for a message."""
    return repr(", ".join(str(cell) for cell in row if cell != "")[:80])


def _below_titles(rows: Sequence[Row], has_header: bool) -> int:
    """Return the first row below the titles, which have far fewer cells than the table's rows.

    With no header, the first row of data may lack many too, and a title is one text in the first column.
    """
    if not has_header and (_extent(rows[0]) > 1 or _has_numbers(rows[0])) and len(rows[0]) == len(rows[-1]):
        return 0
    if not (below := [row for row in rows if _filled(row) > 1][:SAMPLE_ROWS]):
        return 0
    usual_count, usual_length = median(map(_filled, below)), median(map(len, below))
    fewest = max(usual_count / 2, 1) if has_header else 1
    return next(
        (
            number
            for number, row in enumerate(rows)
            if _filled(row) > fewest and (len(row) >= usual_length or _filled(row) >= usual_count)
        ),
        0,
    )


def _header_by_names(expected: Sequence[str], rows: Sequence[Row], likely: int) -> int:
    """Return the position of the fullest row among those with the most expected names.

    If no row is a plausible header by its names, the `likely` position is returned.
    """
    near = range(min(likely + SAMPLE_ROWS // 2, len(rows)))
    counts = {number: count for number in near if (count := expected_in(rows[number], expected))}
    if not counts:  # an instrument may write hundreds of lines of settings first
        counts = {
            number: count for number, row in enumerate(rows) if (count := expected_in(row, expected)) > 1
        }

    def is_data(number: int) -> bool:
        """Tell whether a row's names are only values, under a header that has as many of the names."""
        row = rows[number]
        above = [n for n in counts if n < number and counts[n] >= counts[number]]
        above = [n for n in above if _extent(rows[n]) >= _extent(row)]
        if not above:
            return False
        header, body = rows[above[0]], rows[above[0] + 1 :]
        return _shares_a_cell(row, body) or (_has_numbers(row) and not _has_numbers(header))

    def merit(number: int) -> tuple[int, int, int, bool]:
        as_typed = len(set(expected).intersection(cell for cell in rows[number] if isinstance(cell, str)))
        return counts[number], _filled(rows[number]), as_typed, number == likely

    best = max(filterfalse(is_data, counts), key=merit, default=likely)
    others = {tuple(rows[number]) for number in counts if number > best and counts[number] == counts[best]}
    is_a_value = len(others - {tuple(rows[best])}) > 1  # a cell that recurs is data, named by mistake
    return likely if is_a_value else best


def _starts_with_row_names(header: Row, body: Sequence[Row]) -> bool:
    """Tell whether each row has one cell more than the header, and begins with a name of its own."""
    return (
        all(len(row) == len(header) + 1 for row in body)
        and 2 * sum(row[-1] != "" for row in body) > len(body)
        and not any(re.fullmatch(r"-?\d*[.,]\d+", str(row[0])) for row in body[:1])
        and len({row[0] for row in body}) == len(body)
    )


def _survey_header(body: Sequence[Row]) -> Sequence[Row]:
    """Return the rows under the header, if they are Qualtrics' questions and their identifiers."""
    for end, row in enumerate(body[:2], 1):
        if 2 * sum(bool(IMPORT_ID.fullmatch(str(cell))) for cell in row) > _filled(row):
            return body[:end]
    return []


def _unlike_data(header: Row, rows: Sequence[Row]) -> list[Row]:
    """Return the header in a list, or nothing if each of its names is also a value of its column."""
    data = [row for row in rows if not is_repeat(header, row)]
    is_value = (
        any(_has(row, position) and name_key(row[position]) == name_key(name) for row in data)
        for position, name in enumerate(header)
    )
    return [] if all(is_value) else [header]


def _titles_note(titles: Sequence[Row], path: Path) -> list[str]:
    """Return a note that quotes the titles, if there are any."""
    if not titles:
        return []
    told = f"Skipped above the table in {path.name}: {listing(map(shown, titles), MOST_SHOWN)}."
    return [quoting(told, stored=f"Lines skipped above the table in {path.name}: {len(titles):,}.")]


def _shares_a_cell(row: Row, rows: Sequence[Row]) -> bool:
    """Tell whether a row has the same cell as a different row, in the same column."""
    others = (other for other in rows if not is_repeat(row, other))
    return any(cell == theirs != "" for other in others for cell, theirs in zip(row, other, strict=False))


def _has_numbers(row: Row) -> bool:
    """Tell whether any cell is a number."""
    return any(NUMBER.fullmatch(str(cell)) for cell in row)


def _has(row: Row, position: int) -> bool:
    """Tell whether a row has a cell at a position that is not empty."""
    return position < len(row) and row[position] != ""


def _filled(row: Row) -> int:
    """Count the cells of a row that are not empty."""
    return len(row) - row.count("")


def _extent(row: Row) -> int:
    """Count the cells of a row, up to the last one that is not empty."""
    return next((end for end in range(len(row), 0, -1) if row[end - 1] != ""), 0)
