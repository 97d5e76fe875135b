"""Where the table lies among the rows of a text file or a sheet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Self, TypeAlias

from elsewhere.core.errors import InputError, listing
from elsewhere.core.limits import require_columns
from elsewhere.io.dialect import Dialect, name_key

Row: TypeAlias = Sequence[object]  # an empty cell is ""

HEAD_ROWS, SAMPLE_ROWS, MOST_SHOWN = 1000, 50, 3


@dataclass(frozen=True)
class Layout:
    """What the first rows show of a table.

    Attributes:
        start: the first row of data.
        header: a cell for each position that a row may fill, which is "" if it has no name.
        names: the columns' names, by position. An unnamed position that is empty so far has none.
    """

    path: Path
    start: int
    header: Row
    names: dict[int, str]
    notes: list[str]

    @classmethod
    def of(cls, head: Sequence[Row], path: Path, dialect: Dialect, row_names: bool = False) -> Self:
        """`row_names` allows for R's habit of a first column that has no place in the header."""
        if not (used := [number for number, row in enumerate(head) if _count(row)]):
            raise InputError(f"{path} has no rows.")
        rows = [head[number] for number in used]
        require_columns(max(map(len, rows)), path)
        first = _below_titles(rows, has_header=dialect.columns is None)
        if dialect.columns is None:
            first = _holding(dialect.expected, rows, first)
        header, body, notes = list(rows[first]), rows[first + 1 :][:SAMPLE_ROWS], _skipped(rows[:first], path)
        if dialect.columns is not None:
            given = list(dialect.columns)
            width = max(len(given), *(_extent(row) for row in [header, *body]))
            if width > len(given):
                raise InputError(f"--columns names {len(given)} columns, but {path} has {width}.")
            return cls(path, used[first] + is_repeat(given, header), given, dict(enumerate(given)), notes)
        if row_names and _starts_with_row_names(header, body):
            notes.append(f"Left out the row names in {path.name}, which its header has no place for.")
            names = {position: str(name) for position, name in enumerate(header, 1)}
            return cls(path, used[first] + 1, [None, *header], names, notes)
        filled = [p for p, name in enumerate(header) if name != "" or any(_has(row, p) for row in body)]
        names = {p: str(header[p]) if header[p] != "" else f"column {n}" for n, p in enumerate(filled, 1)}
        return cls(path, used[first] + 1, header, names, notes)

    @property
    def unnamed(self) -> list[int]:
        """The positions that become columns only if a later row fills them."""
        return [p for p, name in enumerate(self.header) if name == "" and p not in self.names]

    def require_regular(self, row: Row, number: int) -> None:
        """Refuse a row that ends too soon or too late, unless it is empty."""
        if _extent(row) > 0 and not (max(self.names) < len(row) and _extent(row) <= len(self.header)):
            raise InputError(
                f"{self.path} is not a regular table: every row must have as many cells as the header's "
                f"{len(self.header)}, but row {number} has {len(row)}: {shown(row)}. Mend or remove it."
            )

    def repeats_note(self, count: int) -> list[str]:
        return [f"Skipped {count:,} repeats of the header in {self.path.name}."] if count else []


def is_repeat(header: Row, row: Row) -> bool:
    """Whether a row is the header, in any letter case."""
    return len(row) >= len(header) and all(
        name_key(a) == name_key(b) for a, b in zip(header, row, strict=False)
    )


def expected_in(row: Row, expected: Sequence[str]) -> int:
    """How many of the expected names a row holds. Those that are numbers could be data, and do not count."""
    keys = {name_key(name) for name in expected if not re.fullmatch(r"[\d.,+-]*", name)}
    text = " ".join(" ".join(map(str, row)).split()).lower()
    if not any(key in text for key in keys):  # many times faster for a wide row of data
        return 0
    return len(keys.intersection(name_key(cell) for cell in row if isinstance(cell, str)))


def shown(row: Row) -> str:
    return repr(", ".join(str(cell) for cell in row if cell != "")[:80])


def _count(row: Row) -> int:
    return len(row) - row.count("")


def _has(row: Row, position: int) -> bool:
    return position < len(row) and row[position] != ""


def _extent(row: Row) -> int:
    """The number of cells, less the empty ones at the end."""
    return next((end for end in range(len(row), 0, -1) if row[end - 1] != ""), 0)


def _below_titles(rows: Sequence[Row], has_header: bool) -> int:
    """A title has far fewer cells than the rows below it. With no header, a first row may lack many too."""
    if not (below := [row for row in rows if _count(row) > 1][:SAMPLE_ROWS]):
        return 0
    usual_count, usual_length = median(map(_count, below)), median(map(len, below))
    fewest = max(usual_count / 2, 1) if has_header else 1
    return next(
        (
            number
            for number, row in enumerate(rows)
            if _count(row) > fewest and (len(row) >= usual_length or _count(row) >= usual_count)
        ),
        0,
    )


def _holding(expected: Sequence[str], rows: Sequence[Row], likely: int) -> int:
    """The row with the most expected names, and of those the fullest. Else the `likely` one."""
    near = range(min(likely + SAMPLE_ROWS // 2, len(rows)))
    counts = {number: count for number in near if (count := expected_in(rows[number], expected))}
    if not counts:  # an instrument may write hundreds of lines of settings first
        counts = {
            number: count for number, row in enumerate(rows) if (count := expected_in(row, expected)) > 1
        }

    def merit(number: int) -> tuple[int, int, int, bool]:
        as_typed = len(set(expected).intersection(cell for cell in rows[number] if isinstance(cell, str)))
        return counts[number], _count(rows[number]), as_typed, number == likely

    best = max(counts, key=merit, default=likely)
    others = {tuple(rows[number]) for number in counts if number > best and counts[number] == counts[best]}
    is_a_value = len(others - {tuple(rows[best])}) > 1  # a cell that recurs is data, named by mistake
    return likely if is_a_value else best


def _starts_with_row_names(header: Row, body: Sequence[Row]) -> bool:
    return (
        all(len(row) == len(header) + 1 for row in body)
        and 2 * sum(row[-1] != "" for row in body) > len(body)
        and not any(re.fullmatch(r"-?\d*[.,]\d+", str(row[0])) for row in body[:1])
        and len({row[0] for row in body}) == len(body)
    )


def _skipped(titles: Sequence[Row], path: Path) -> list[str]:
    if not titles:
        return []
    return [f"Skipped above the table in {path.name}: {listing(map(shown, titles), MOST_SHOWN)}."]
