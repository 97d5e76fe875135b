"""How a file writes its numbers and dates: its decimal mark, order of dates, units and time zone.

What a file leaves open is an error or a warning, and never a silent guess. New rows are also checked against
the style of the training data.
"""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product, zip_longest
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.core.phrasing import option, printable
from elsewhere.core.types import Array
from elsewhere.data.tables import kinds
from elsewhere.data.tables.cells import COMMA, DATE_ORDERS, DECIMAL_MARKS, PERCENT, POINT, SECONDS
from elsewhere.data.tables.column import Column, Fault, NestedError, refusal
from elsewhere.data.tables.dialect import Dialect, Part

# How a column is written: its `decimal` mark, its `unit`, the `bound` of shares, the `clock` of durations,
# the order of its `dates`, the `last_year` that two digits can mean, and its time `zone`.
Style: TypeAlias = dict[str, str]

DECIMAL, DATES = "decimal", "dates"
# The aspects of style that an option of the same name settles, each with its question and its answers.
QUESTIONS = {
    DECIMAL: ("Is that mark for decimals or for thousands?", DECIMAL_MARKS),
    DATES: ("Is the day or the month first?", DATE_ORDERS),
}
CANNOT_BE_THOUSANDS = r"^[+-]?(?:0\d*|\d{4,})?\.|\.(?:\d{0,2}|\d{4,})$|\..*[eE]"

LEEWAY = 2  # how far typical new values may exceed the bound of training's

UTC, NO_OFFSET, OR = "UTC", "+00:00", " or "
OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?(?:[ap]m ?)?(?:(?:utc|gmt)? ?([+-]\d\d):?(\d\d)?|z|utc|gmt)")


class Notation:
    """Settles the decimal mark or the order of dates of each column in one file.

    The evidence is, in this order: the user's option, the column's own cells, the file's other columns, and
    how a model's training data wrote the column.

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
        """Tell whether a column's commas separate ticked boxes, and are not decimal marks."""
        if COMMA in (self.dialect.decimal, self.usual.get(str(column.cells.name), {}).get(DECIMAL)):
            return False
        return kinds.are_ticked_boxes(column, amid_points=True) and (
            kinds.are_ticked_boxes(column) or POINT in self._marks_in_file
        )

    def date_order(self, column: Column) -> str | None:
        """Return a column's order of day and month, or None if no date could be read in two ways.

        Raise a `Fault` if nothing settles the order.
        """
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

    def _as_the_others(self, column: Column, place: int, aspect: str, theirs: str) -> str:
        """Return the style of the file's other columns for a column that does not show its own.

        Against training's style, the others count only if one of them has changed its style since training.
        """
        if self._in_training(column, aspect) in (None, theirs):
            return theirs
        styled = [self.part.cells[name] for name, style in self.usual.items() if aspect in style]
        if theirs not in _shown_in(styled, aspect):
            return self._as_in_training(column, place, aspect)
        doubt = self._doubt(column, place, aspect)
        warnings.warn(
            f"Column {column.cells.name!r} {doubt}. Taking {theirs!r}, as in other columns.", stacklevel=2
        )
        return theirs

    def _as_in_training(self, column: Column, place: int, aspect: str) -> str:
        """Return training's style with a warning, or raise a `Fault` if training had none."""
        doubt = self._doubt(column, place, aspect)
        if (usual := self._in_training(column, aspect)) is None:
            raise Fault(column.cells.name, doubt, needs_option=True)
        warnings.warn(
            f"Column {column.cells.name!r} {doubt}. Taking {usual!r}, as in training.", stacklevel=2
        )
        return usual

    def _in_training(self, column: Column, aspect: str) -> str | None:
        """Return a column's style in training, or else the style that the other columns shared."""
        styles = [] if _differ(self.usual, aspect) else list(self.usual.values())
        own = self.usual.get(str(column.cells.name), {})
        return next((style[aspect] for style in [own, *styles] if aspect in style), None)

    def _doubt(self, column: Column, place: int, aspect: str) -> str:
        """Return a phrase that quotes an ambiguous cell, and names the option that would settle it."""
        row = column.cells.index[(column.codes == place).argmax()] + 1
        question, answers = QUESTIONS[aspect]
        choices = " or ".join(option(aspect, answer) for answer in answers)
        return f"{self.where} has {column.distinct[place]!r} in row {row}. {question} Say {choices}".strip()

    @cached_property
    def _marks_in_file(self) -> set[str]:
        """Return the decimal marks that any column of the file shows."""
        return _shown_in(self._all_columns(), DECIMAL)

    @cached_property
    def _orders_in_file(self) -> set[str]:
        """Return the orders of dates that any column of the file shows."""
        return _shown_in(self._all_columns(), DATES)

    def _all_columns(self) -> Iterator[pd.Series]:
        """Yield the columns that were read, and then the first rows of all the file's columns."""
        yield from (cells for _, cells in self.part.cells.items())
        yield from (pd.Series(cells, dtype=object) for cells in zip_longest(*self.part.head))


class Settled:
    """Remembers the notation that a file's blocks have shown so far, which holds for its later blocks.

    Attributes:
        styles: training's styles, updated with what this file has shown.
    """

    def __init__(self, trained: Mapping[str, Style]) -> None:
        self.styles = {name: dict(style) for name, style in trained.items()}
        self._shown: dict[tuple[str, str], str] = {}
        self._shared = [aspect for aspect in QUESTIONS if not _differ(trained, aspect)]

    def add(self, styles: Mapping[str, Style], path: Path) -> None:
        """Record a block's styles. Refuse a contradiction, since earlier blocks may have been misread."""
        for name, aspect in product(styles, QUESTIONS):
            value = styles[name].get(aspect)
            if value and (first := self._shown.setdefault((name, aspect), value)) != value:
                problem = f"{path} was read with {first!r}, but {name} goes on with {value!r}."
                raise InputError(f"{problem} Give {option(aspect)}.")
        for aspect in self._shared:
            if len(values := {value for (_, key), value in self._shown.items() if key == aspect}) == 1:
                for style in self.styles.values():
                    style[aspect] = next(iter(values))
        for (name, aspect), value in self._shown.items():
            self.styles.setdefault(name, {})[aspect] = value


def joint_unit(name: str, files: Sequence[tuple[Array, Style]]) -> str:
    """Return the unit of a column, given each file's values and style. Files that disagree are at fault."""
    if len(units := {style["unit"] for _, style in files} - {""}) > 1:
        raise Fault(name, f"mixes units between the files: {listing(sorted(units))}. Use one.")
    if units == {PERCENT}:  # 0.8 in another file is the same, and 80 is not
        largest = dict.fromkeys(("", PERCENT), 0.0)
        for values, style in files:
            largest[style["unit"]] = max(largest[style["unit"]], _largest(values))
        if largest[""] > max(10 * largest[PERCENT], 1):
            raise Fault(
                name, f"has % in some files, and plain numbers up to {largest['']:g} in others. Use one."
            )
    return max(units, default="")


def bound_of_shares(values: Array, unit: str) -> Style:
    """Return the power of ten that bounds a column of shares, which later tells 80 from 80%.

    >>> bound_of_shares(np.array([0.2, 0.8]), ""), bound_of_shares(np.array([20.0, 80.0]), "")
    ({'bound': '1'}, {})
    """
    largest = _largest(values)
    are_shares = unit == PERCENT or (not unit and largest <= 1 and np.nan_to_num(values % 1).any())
    return {"bound": f"{10 ** np.ceil(np.log10(largest)):g}"} if are_shares and largest else {}


def require_unit(name: str, values: Array, unit: str, usual: Style, example: str | None) -> None:
    """Raise a `Fault` unless new numbers are on the scale of training's.

    Args:
        name: the column's name.
        values: the new numbers, with percentages as shares of one.
        unit: the unit in which they are written.
        usual: the column's style in training.
        example: one of the cells, or None if they are typed numbers, which cannot show a unit.
    """
    trained = usual.get("unit", unit)
    if unit == trained or not len(sizes := np.abs(values[np.nan_to_num(values) != 0])):
        return  # zero is zero in any unit
    typical, is_typed = np.median(sizes), not unit and example is None
    if (unit, trained) == (PERCENT, ""):
        # Training's plain numbers were shares if only the shares fit among them.
        agrees = typical <= LEEWAY * float(usual.get("bound", 0)) < 100 * typical
    elif (unit, trained) == ("", PERCENT):
        agrees = typical <= LEEWAY * float(usual.get("bound", np.inf if is_typed else 1))
    else:  # a currency may be left off
        agrees = is_typed or ("" in (unit, trained) and SECONDS not in (unit, trained))
    now, then = (f"in {each}" if each else "without a unit" for each in (unit, trained))
    problem = f"is written {now}{f', such as {example}' if example else ''}, but in training {then}."
    if not agrees:
        raise Fault(name, f"{problem} Write it as training did, in the same unit.")
    if PERCENT in (unit, trained) and not is_typed:
        warnings.warn(printable(f"{name} {problem} Both are read as shares of one."), stacklevel=2)
    elif unit:
        warnings.warn(printable(f"{name} {problem} It is read as the same currency."), stacklevel=2)


def require_units(rows: pd.DataFrame, styles: Mapping[str, Style], trained: Mapping[str, Style]) -> None:
    """Refuse rows that were already read, with these `styles`, in other units than training's."""
    for name, style in styles.items():
        if name in rows and style.get("unit"):
            try:
                require_unit(name, rows[name].to_numpy(), style["unit"], trained.get(name, {}), None)
            except Fault as fault:
                raise refusal([fault], training=False) from None


def zone_of(column: Column) -> str | None:
    """Return the name of the zone of typed times, or the offsets that written ones have, or None."""
    if column.cells.dtype.kind == "M":
        first = column.cells.dropna().min()
        return str(first.tz) if isinstance(first, pd.Timestamp) and first.tz else None
    if column.plain_dates is not None:
        return None
    offsets = sorted({offset for text in column.texts if (offset := _offset(text))})
    return UTC if offsets == [NO_OFFSET] else OR.join(offsets) or None


def by_clock_of(usual: str | None, zone: str | None, times: Array, column: Column) -> Array:
    """Return new times by the clock of training's zone, if just one of the two zones is UTC.

    Times in two local zones stay as they are, since each site's day follows its own clock.
    """
    if not (zone and usual) or (zone == UTC) == (usual == UTC) or (zone == UTC and NO_OFFSET in usual):
        return times
    name, problem = str(column.cells.name), f"is in {zone}, but in training in {usual}."
    fault = Fault(name, f"{problem} Give the times by their local clock.")
    if OR in usual:  # several offsets name no one zone
        raise fault
    try:
        converted = pd.DatetimeIndex(times - _offsets(column), tz=UTC).tz_convert(usual)
    except (KeyError, ValueError):  # a zone that has no standard name
        raise fault from None
    warnings.warn(f"{name} {problem} It was converted to {usual}.", stacklevel=2)
    return np.asarray(converted.tz_localize(None), "datetime64[s]")


def _differ(styles: Mapping[str, Style], aspect: str) -> bool:
    """Tell whether the columns differ in one aspect of style, so that none is evidence for another."""
    return len({style[aspect] for style in styles.values() if aspect in style}) > 1


def _shown_in(columns: Iterable[pd.Series], aspect: str) -> set[str]:
    """Return the decimal marks, or the orders of dates, that any of the columns shows."""
    shown: set[str] = set()
    for column in map(Column, columns):
        with suppress(NestedError):
            if aspect == DECIMAL and kinds.is_numeric(column):
                shown.update(_marks_shown(column))
            elif aspect == DATES and kinds.is_dates(column):
                shown.update(_orders_shown(column))
    return shown


def _marks_shown(column: Column) -> Counter[str]:
    """Count for each decimal mark the cells that can be read only with that mark."""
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
    """Return the places of the distinct cells that, like 1.234, have a value with either decimal mark."""
    if column.plain is not None and not column.matches(r"\.", POINT):
        return []
    return [
        place
        for place, amount in enumerate(column.amounts)
        if amount and column.is_written(place) and amount.value(POINT) != amount.value(COMMA)
    ]


def _orders_shown(column: Column) -> set[str]:
    """Return the orders of day and month that a column's dates show."""
    if column.plain_dates is not None:
        return set()
    return {date.order_shown for date in column.dates if date and date.order_shown}


def _largest(values: Array) -> float:
    """Return the largest size among the values that are not missing."""
    return float(np.fmax.reduce(np.abs(values), initial=0))


def _offsets(column: Column) -> Array:
    """Return how far each row's clock is ahead of UTC."""
    if column.cells.dtype.kind == "M":
        in_utc = np.asarray(column.cells.dt.tz_convert(UTC).dt.tz_localize(None), "datetime64[s]")
        return np.asarray(column.plain_dates) - in_utc  # type: ignore[no-any-return]
    written = (_offset(text) or NO_OFFSET for text in column.texts)
    minutes = [int(offset[:3]) * 60 + int(offset[0] + offset[4:]) for offset in written]
    return column.by_row(minutes, 0, "timedelta64[m]")


def _offset(text: str) -> str | None:
    """Return the offset from UTC that a time states.

    >>> _offset("2020-01-01 07:00:00.7-0330 [america/st_johns]"), _offset("2020-01-01t07:00z")
    ('-03:30', '+00:00')
    """
    match = OFFSET.search(text)
    return match and f"{match[1] or '+00'}:{match[2] or '00'}"
