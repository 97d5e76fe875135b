"""How a file writes its numbers and dates. What it leaves open is an error or a warning, never a guess."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product, zip_longest
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.io import kinds
from elsewhere.io.column import Column, NestedError
from elsewhere.io.dates import DAY_FIRST, MONTH_FIRST
from elsewhere.io.dialect import Dialect, Part
from elsewhere.io.faults import Fault
from elsewhere.io.lists import are_ticked_boxes
from elsewhere.io.numbers import COMMA, DECIMAL_MARKS, POINT

# How a column is written: its `decimal` mark, its `unit`, the `bound` of shares, the `clock` of durations,
# the order of its `dates`, the `last_year` that two digits can mean, and its time `zone`.
Style: TypeAlias = dict[str, str]

DECIMAL, DATES = "decimal", "dates"
QUESTIONS = {
    DECIMAL: "Is that mark for decimals or for thousands? Say --decimal . or --decimal ,",
    DATES: f"Is the day or the month first? Say --dates {DAY_FIRST} or --dates {MONTH_FIRST}",
}
CANNOT_BE_THOUSANDS = r"^[+-]?(?:0\d*|\d{4,})?\.|\.(?:\d{0,2}|\d{4,})$|\..*[eE]"


class Notation:
    """Settles a column's decimal mark or order of dates: by an option, its own cells, the file's other
    columns, or how a model's training data wrote it, in that order.

    Args:
        usual: the styles of the training data's columns, by the names that they have in this file.
    """

    def __init__(self, part: Part, dialect: Dialect, usual: Mapping[str, Style]) -> None:
        self.part, self.dialect, self.usual = part, dialect, usual
        self.where = f" in {part.path.name}" if part.path else ""

    def decimal_mark(self, column: Column, siblings: Sequence[Column]) -> str | None:
        """Return a column's decimal mark, or None if no cell has one. Raise a `Fault` if nothing settles it.

        `siblings` are the column in each of the table's files.
        """
        if column.cells.name in self.part.pointed:
            return POINT
        if shown := _marks_shown(column):
            asked, likeliest = self.dialect.decimal, shown.most_common(1)[0][0]
            if asked is None or asked == likeliest:
                return likeliest
            fits_both = (
                amount.fits(asked) for place in _unclear_numbers(column) if (amount := column.amounts[place])
            )
            is_open = len(shown) > 1 or (len(siblings) == 1 and any(fits_both))
            return asked if is_open else likeliest  # the option is then meant for other columns or files
        if not (unclear := _unclear_numbers(column)):
            return None
        if self.dialect.decimal:
            return self.dialect.decimal
        only_points = not any(COMMA in column.texts[place] for place in unclear)
        others = set() if _differ(self.usual, DECIMAL) else self._marks_in_file
        # Outside files of semicolons or tabs, a stray "1,2" is too little to make 1.234 a thousand.
        is_stray = only_points and others == {COMMA} and self.part.delimiter not in (";", "\t")
        if len(others) == 1 and not is_stray:
            return self._as_the_others(column, unclear[0], DECIMAL, next(iter(others)))
        usual = self._in_training(column, DECIMAL)
        is_doubtful = is_stray or usual == COMMA or any(COMMA in _marks_shown(each) for each in siblings)
        if only_points and not is_doubtful and (usual or self.part.delimiter != ";"):
            return POINT
        return self._as_in_training(column, unclear[0], DECIMAL)

    def lists_boxes(self, column: Column) -> bool:
        """Tell whether a column's commas part ticked boxes, unless an option or training says otherwise."""
        if COMMA in (self.dialect.decimal, self.usual.get(str(column.cells.name), {}).get(DECIMAL)):
            return False
        return are_ticked_boxes(column, amid_points=True) and (
            are_ticked_boxes(column) or POINT in self._marks_in_file
        )

    def date_order(self, column: Column) -> str | None:
        """None if no date could be in two orders. Raises a `Fault` if nothing settles it."""
        if not (numbered := [place for place, date in enumerate(column.dates) if date and date.numbered]):
            return None
        if self.dialect.dates:
            return self.dialect.dates
        shown = _orders_shown(column)
        if len(shown) > 1:
            raise Fault(column.cells.name, f"has both day-first and month-first dates{self.where}. Use one.")
        if shown:
            return next(iter(shown))
        if not _differ(self.usual, DATES) and len(others := self._orders_in_file) == 1:
            return self._as_the_others(column, numbered[0], DATES, next(iter(others)))
        return self._as_in_training(column, numbered[0], DATES)

    def _as_the_others(self, column: Column, place: int, option: str, theirs: str) -> str:
        """Against training's style, they count only if one of them has changed its own."""
        if self._in_training(column, option) in (None, theirs):
            return theirs
        styled = [self.part.cells[name] for name, style in self.usual.items() if option in style]
        if theirs not in _shown_in(styled, option):
            return self._as_in_training(column, place, option)
        doubt = self._doubt(column, place, option)
        warnings.warn(
            f"Column {column.cells.name!r} {doubt}. Taking {theirs!r}, as in other columns.", stacklevel=2
        )
        return theirs

    def _as_in_training(self, column: Column, place: int, option: str) -> str:
        doubt = self._doubt(column, place, option)
        if (usual := self._in_training(column, option)) is None:
            raise Fault(column.cells.name, doubt, needs_option=True)
        warnings.warn(
            f"Column {column.cells.name!r} {doubt}. Taking {usual!r}, as in training.", stacklevel=2
        )
        return usual

    def _in_training(self, column: Column, option: str) -> str | None:
        """The column's own style. One that had none, such as whole numbers, takes that of the others."""
        styles = [] if _differ(self.usual, option) else list(self.usual.values())
        own = self.usual.get(str(column.cells.name), {})
        return next((style[option] for style in [own, *styles] if option in style), None)

    def _doubt(self, column: Column, place: int, option: str) -> str:
        row = column.cells.index[(column.codes == place).argmax()] + 1
        return f"{self.where} has {column.distinct[place]!r} in row {row}. {QUESTIONS[option]}".strip()

    @cached_property
    def _marks_in_file(self) -> set[str]:
        return _shown_in(self._all_columns(), DECIMAL)

    @cached_property
    def _orders_in_file(self) -> set[str]:
        return _shown_in(self._all_columns(), DATES)

    def _all_columns(self) -> Iterator[pd.Series]:
        yield from (cells for _, cells in self.part.cells.items())
        yield from (pd.Series(cells, dtype=object) for cells in zip_longest(*self.part.head))


class Settled:
    """What the blocks of one file have shown so far, which holds for its later ones.

    Attributes:
        styles: those of training, but for what this file has shown.
    """

    def __init__(self, trained: Mapping[str, Style]) -> None:
        self.styles = {name: dict(style) for name, style in trained.items()}
        self._shown: dict[tuple[str, str], str] = {}
        self._shared = [option for option in QUESTIONS if not _differ(trained, option)]

    def add(self, styles: Mapping[str, Style], path: Path) -> None:
        """Refuse a block that contradicts an earlier one, whose rows may have been misread."""
        for name, option in product(styles, QUESTIONS):
            value = styles[name].get(option)
            if value and (first := self._shown.setdefault((name, option), value)) != value:
                raise InputError(
                    f"{path} was read with {first!r}, but {name} goes on with {value!r}. Give --{option}."
                )
        for option in self._shared:
            if len(values := {value for (_, key), value in self._shown.items() if key == option}) == 1:
                for style in self.styles.values():
                    style[option] = next(iter(values))
        for (name, option), value in self._shown.items():
            self.styles.setdefault(name, {})[option] = value


def _differ(styles: Mapping[str, Style], option: str) -> bool:
    """If a table's columns do, then one says nothing of another."""
    return len({style[option] for style in styles.values() if option in style}) > 1


def _shown_in(columns: Iterable[pd.Series], option: str) -> set[str]:
    shown: set[str] = set()
    for column in map(Column, columns):
        with suppress(NestedError):
            if option == DECIMAL and kinds.is_numeric(column):
                shown.update(_marks_shown(column))
            elif option == DATES and kinds.is_dates(column):
                shown.update(_orders_shown(column))
    return shown


def _marks_shown(column: Column) -> Counter[str]:
    """For each decimal mark, how many cells can be read with it alone."""
    if column.plain is not None:
        return Counter([column.plain.mark] if column.matches(CANNOT_BE_THOUSANDS, POINT) else [])
    shown = Counter[str]()
    for place, amount in enumerate(column.amounts):
        if amount and not amount.digits.isdigit() and column.is_written(place):
            fitting = [mark for mark in DECIMAL_MARKS if amount.fits(mark)]
            if len(fitting) == 1:
                shown[fitting[0]] += column.counts[place]
    return shown


def _unclear_numbers(column: Column) -> list[int]:
    """The places of the distinct cells that, like 1.234, have one value with each decimal mark."""
    if column.plain is not None and not column.matches(r"\.", POINT):
        return []
    return [
        place
        for place, amount in enumerate(column.amounts)
        if amount and column.is_written(place) and amount.value(POINT) != amount.value(COMMA)
    ]


def _orders_shown(column: Column) -> set[str]:
    if column.plain_dates is not None:
        return set()
    return {date.order_shown for date in column.dates if date and date.order_shown}
