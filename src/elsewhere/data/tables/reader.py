"""A table's cells as typed columns. Training, predicting and scoring all read their cells here."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from elsewhere.core.errors import listing
from elsewhere.core.phrasing import option
from elsewhere.core.progress import bar
from elsewhere.core.types import Array
from elsewhere.data.tables import cells, kinds
from elsewhere.data.tables.cells import (
    COMMA,
    PERCENT,
    POINT,
    SECONDS,
    STOPWATCH,
    Amount,
    Date,
    last_short_year,
    seconds_in,
    start_of_period,
)
from elsewhere.data.tables.column import Column, Fault, NestedError, refusal
from elsewhere.data.tables.dialect import Dialect
from elsewhere.data.tables.kinds import CATEGORY, DATE, NUMBER, TEXT, Kind
from elsewhere.data.tables.notation import (
    Notation,
    Style,
    bound_of_shares,
    by_clock_of,
    joint_unit,
    require_unit,
    zone_of,
)
from elsewhere.data.tables.table import Table
from elsewhere.data.tables.workbooks import NO_VALUE

LARGEST = 1e100
HOURS, MINUTES = "hours and minutes", "minutes and seconds"
MANY_CELLS, MANY_COLUMNS = 5_000_000, 90
NESTED = "holds lists, bytes that are no text, or other nested values."
VECTORS = "holds a list of numbers in each cell. Give each number a column, or pass an array of signals."
BOXES = (
    "lists several ticked boxes in a cell, such as 1,4, where one number is needed. Give each box a column. "
    "If those cells are decimals, say"
)
UNCALCULATED = "holds formulas that were never calculated. Open the workbook in a spreadsheet, and save it."


class Reader:
    """Reads a table's columns one by one, and gathers their faults for `finish` to refuse all at once.

    Args:
        marks_of: a function from a column's name to the user's marks for its missing cells.
        usual: for new rows, the styles of the training data's columns, by their names in this table.
        decodes_bytes: whether cells that are bytes are read as text.

    Attributes:
        kinds: the kind that each column was read as.
        styles: how each column of numbers or dates was written.
        inferred: the columns whose kind was inferred from their cells.
    """

    def __init__(
        self,
        table: Table,
        marks_of: Callable[[str], Sequence[str]] = lambda _: (),
        usual: Mapping[str, Style] | None = None,
        decodes_bytes: bool = True,
    ) -> None:
        self.table, self.marks_of, self.usual = table, marks_of, usual
        self.encoding = (table.dialect.encoding or "utf-8") if decodes_bytes else None
        self.kinds: dict[str, str] = {}
        self.styles: dict[str, Style] = {}
        self.inferred: set[str] = set()
        self.faults: list[Fault] = []
        self._read_as: dict[str, list[str]] = defaultdict(list)
        self._notations = [Notation(part, table.dialect, usual or {}) for part in table.parts]

    def turn_to(self, table: Table) -> None:
        """Go on with a subset of the rows. All the rows still show how each file writes numbers and dates."""
        self.table = table

    @property
    def notes(self) -> list[str]:
        """Return sentences that tell the user what was assumed, and for which columns."""
        return [f"Read {how}: {listing(names, 8)}." for how, names in self._read_as.items()]

    def frame(self, columns: Mapping[str, str | None], progress: bool = False) -> pd.DataFrame:
        """Return the columns as a frame, each read as its given kind. A kind of None is inferred."""
        typed = {}
        title = f"Reading {len(columns):,} columns"
        with bar(title, progress and len(self.table) * len(columns) > MANY_CELLS) as tell:
            for name, kind in columns.items():
                typed[name] = self.read(name, kind)
                if len(typed) % (len(columns) // 100 + 1) == 0:
                    tell(len(typed) / len(columns))
        # A copy joins the columns, which pays only where there are many.
        return pd.DataFrame(typed, index=self.table.index, copy=len(typed) > MANY_COLUMNS)

    def read(self, name: str, kind: str | None = None) -> Array | pd.Categorical:
        """Return a column as floats, times to the second, or categories.

        Cells that are at fault come back as missing, and `finish` then refuses the table.
        """
        pieces = [Column(part.cells[name], self.marks_of(name), self.encoding) for part in self.table.parts]
        whole = pieces[0] if len(pieces) == 1 else self.column(name)
        try:
            self._require_calculated(name)
            self.kinds[name] = kind = kind or self._kind(name, pieces, whole)
            if kind not in (NUMBER, DATE):
                return cells.categories(whole.codes, whole.distinct, whole.marks)
            read = partial(self._dates if kind == DATE else self._numbers, siblings=pieces)
            results = [read(piece, notation) for piece, notation in zip(pieces, self._notations, strict=True)]
            values = results[0][0] if len(results) == 1 else np.concatenate([each for each, _ in results])
            self.styles[name] = style = _joint_style(name, results)
            if kind == NUMBER and self.usual is None:
                style |= bound_of_shares(values, style["unit"])
            return values
        except NestedError:
            self.faults.append(Fault(name, NESTED, only_drop=True))
        except Fault as fault:
            self.faults.append(fault)
        return np.full(len(self.table), np.nan)

    def column(self, name: str) -> Column:
        """Return a column of all the files together, to be examined."""
        return Column(self.table.column(name), self.marks_of(name), self.encoding)

    def labels(self, name: str) -> pd.Series:
        """Return the cells as they were written, for a column of classes, domains or groups."""
        column = self.column(name)
        try:
            self._require_calculated(name)
            if isinstance(column.cells.dtype, pd.StringDtype):  # categories are faster to work with
                return pd.Series(
                    pd.Categorical.from_codes(column.codes, pd.Index(column.distinct, dtype=object)),
                    self.table.index,
                    name=name,
                )
            values = column.by_row(column.distinct, None, object)
        except (NestedError, ValueError):
            raise refusal([Fault(name, NESTED)], training=False) from None
        except Fault as fault:
            raise refusal([fault], training=False) from None
        return pd.Series(values, self.table.index, object, name)

    def finish(self, labels: Collection[str] = ()) -> None:
        """Refuse the table if any column was at fault. The advice never drops one of the `labels`."""
        if self.faults:
            raise refusal(self.faults, self.usual is None, labels)

    def _require_calculated(self, name: str) -> None:
        """Raise a `Fault` if a column holds a workbook's formulas that have no value."""
        if any(
            name in part.uncalculated and part.cells[name].eq(NO_VALUE).any() for part in self.table.parts
        ):
            raise Fault(name, UNCALCULATED, only_drop=True)

    def _kind(self, name: str, pieces: Sequence[Column], whole: Column) -> str:
        """Return the kind that a column's cells show."""
        # Files that each hold plain numbers need not be joined to be judged.
        judged = pieces if all(piece.plain is not None for piece in pieces) else [whole]
        kind = min(map(kinds.kind_of, judged), key=lambda kind: kind.name != CATEGORY)
        if kind.name == NUMBER and any(map(Notation.lists_boxes, self._notations, pieces)):
            kind = kinds.TICKED
        if not isinstance(whole.cells.dtype, pd.CategoricalDtype):
            self.inferred.add(name)
            if kind in (Kind(CATEGORY), Kind(TEXT)) and kinds.holds_vectors(whole):
                raise Fault(name, VECTORS, only_drop=True)
        if kind.reason:
            self._read_as[f"as categories, since they {kind.reason}"].append(name)
        return kind.name

    def _numbers(self, column: Column, notation: Notation, siblings: Sequence[Column]) -> tuple[Array, Style]:
        """Return one file's cells as floats, and their style. `siblings` are the column in every file."""
        name = str(column.cells.name)
        mark = None
        if kinds.is_durations(column):
            values, style = self._seconds(column, notation, siblings)
        elif notation.lists_boxes(column):
            raise Fault(name, f"{BOXES} {option('decimal', COMMA)}", needs_option=True)
        else:
            mark, plain = notation.decimal_mark(column, siblings), column.plain
            if plain is None or mark not in (None, plain.mark):
                values, style = self._amounts(column, mark, notation)
            else:
                values, style = plain.values, _style(decimal=mark, unit="")
            if mark == COMMA and style["unit"] != PERCENT:
                self._read_as[f"with ',' as the decimal mark{notation.where}"].append(name)
        values = _unmarked_numbers(values, column.marks, mark)
        self._note_cells(column, np.abs(values) > LARGEST, "numbers", "too large", notation)
        if (usual := self._in_training(name)).get("unit", style["unit"]) != style["unit"]:
            require_unit(name, values, style["unit"], usual, _written_example(column))
        return values, style

    def _seconds(self, column: Column, notation: Notation, siblings: Sequence[Column]) -> tuple[Array, Style]:
        """Return durations as seconds. 01:30 is hours and minutes, unless it stands beside a 00:34.9."""
        name = str(column.cells.name)
        if column.cells.dtype.kind == "m":
            self._read_as["as durations, in seconds"].append(name)
            typed = column.cells.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
            return np.asarray(typed), _style(unit=SECONDS)
        seconds = [0.0 if text == "0" else seconds_in(text) for text in column.texts]
        clocks = {text.count(":"): text for text, value in zip(column.texts, seconds, strict=True) if value}
        usual = self._in_training(name).get("clock")
        timed = next((text for each in siblings for text in each.texts if STOPWATCH.fullmatch(text)), None)
        if timed and usual == HOURS:
            raise Fault(
                name, f"has {timed}{notation.where}, but in training {HOURS}. Write it as training did."
            )
        clock = MINUTES if timed or usual == MINUTES else HOURS if 1 in clocks else None
        if clock == MINUTES:
            whole = (seconds_in(f"{text}.0") if text.count(":") == 1 else None for text in column.texts)
            seconds = [given if value is None else value for given, value in zip(seconds, whole, strict=True)]
        elif {1, 2} <= clocks.keys():
            raise Fault(name, f"has both {clocks[1]} and {clocks[2]}{notation.where}. Write all as 01:30:00.")
        self._read_as["as durations, in seconds"].append(name + (f" (01:30 as {clock})" if clock else ""))
        values = self._by_row(
            column, seconds, np.float64, "durations", "not a duration such as 01:30:00", notation
        )
        return values, _style(unit=SECONDS, clock=clock)

    def _amounts(self, column: Column, mark: str | None, notation: Notation) -> tuple[Array, Style]:
        """Return numbers that have separators, units, limits or signs in odd places, and their style."""
        name = str(column.cells.name)
        values = [
            amount and amount.value(mark if mark and column.is_written(place) else POINT)
            for place, amount in enumerate(column.amounts)
        ]
        read = [
            (amount, column.texts[place])
            for place, (amount, value) in enumerate(zip(column.amounts, values, strict=True))
            if amount and value and column.is_written(place)  # a sheet's own 0.5 may well be shown as 50%
        ]
        units = {amount.unit: text for amount, text in reversed(read)}
        if len(units.keys() - {""}) > 1 or {"", PERCENT} <= units.keys():
            raise Fault(name, f"mixes units{notation.where}, as in {listing(units.values())}. Use one.")
        if PERCENT in units:
            self._read_as[f"as shares of one{notation.where}"].append(name)
        elif mark == POINT and any(COMMA in amount.digits for amount, _ in read):
            self._read_as[f"with '.' as the decimal mark{notation.where}"].append(name)
        if limit := next((text for amount, text in read if amount.at_limit), None):
            self._read_as["cells beyond a limit as that limit"].append(f"{name} ({limit})")
        floats = self._by_row(
            column, values, np.float64, "numbers", "not a plain number such as 1234.5", notation
        )
        return floats, _style(decimal=mark, unit=max(units, default=""))

    def _dates(self, column: Column, notation: Notation, siblings: Sequence[Column]) -> tuple[Array, Style]:
        """Return one file's cells as times, and their style. `siblings` are the column in every file."""
        name, zone = str(column.cells.name), zone_of(column)
        times, order, last_year = column.plain_dates, None, None
        if times is None:
            order, last_year = notation.date_order(column), self._last_year(name, siblings)
            self._read_as[f"as dates{f', {order}' if order else ''}{notation.where}"].append(name)
            dates = (
                [date and date.up_to(int(last_year)) for date in column.dates] if last_year else column.dates
            )
            values = [
                date.value(order) if date else start_of_period(text)
                for date, text in zip(dates, column.texts, strict=True)
            ]
            if any(value and not date for value, date in zip(values, dates, strict=True)):
                self._read_as["a month or year among dates as its first day"].append(name)
            times = self._by_row(
                column, values, "datetime64[s]", "dates", "not a date such as 2024-12-31", notation
            )
        times = _unmarked_dates(times, column.marks, order)
        times = by_clock_of(self._in_training(name).get("zone"), zone, times, column)
        return times, _style(dates=order, last_year=last_year, zone=zone)

    def _last_year(self, name: str, files: Sequence[Column]) -> str | None:
        """Return the last year that two digits can mean in a column, if that is not the usual one."""
        if self.usual is not None:
            return self._in_training(name).get("last_year")
        written = (file for file in files if file.plain_dates is None)
        year = last_short_year({date.year for file in written for date in file.dates if date and date.short})
        if year and name not in (noted := self._read_as[f"years of two digits as up to {year}"]):
            noted.append(name)
        return str(year) if year else None

    def _in_training(self, name: str) -> Style:
        """Return a column's style in training, which is empty if these are the rows of training."""
        return (self.usual or {}).get(name, {})

    def _by_row(
        self,
        column: Column,
        values: Sequence[object],
        dtype: object,
        kind: str,
        reason: str,
        notation: Notation,
    ) -> Array:
        """Spread the distinct cells' values over the rows. A cell with text but no value is at fault."""
        unread = [bool(text) and value is None for text, value in zip(column.texts, values, strict=True)]
        self._note_cells(column, column.by_row(unread, False), kind, reason, notation)
        return column.by_row(values, None, dtype)

    def _note_cells(self, column: Column, bad: Array, kind: str, reason: str, notation: Notation) -> None:
        """Record a fault for the rows that the mask `bad` selects, if it selects any."""
        if not bad.any():
            return
        rows = defaultdict(list)
        for row, code in zip(column.cells.index[bad], column.codes[bad], strict=True):
            rows[str(column.distinct[code]).strip()].append(row + 1)
        where = notation.where if len(self.table.parts) > 1 else ""
        self.faults.append(Fault.of_cells(column.cells.name, kind + where, rows, reason))


def numbers_of(values: pd.Series, marks: Sequence[str] = ()) -> Array:
    """Return a single column as floats, or refuse it."""
    reader = Reader(Table.of(values.to_frame(), Dialect()), lambda _: marks, usual={})
    numbers = np.asarray(reader.read(reader.table.names[0], NUMBER))
    reader.finish()
    return numbers


def _written_example(column: Column) -> str | None:
    """Return a cell that is text and not missing, or None if the numbers are typed."""
    present = (cell for cell, text in zip(column.distinct, column.texts, strict=True) if text)
    return next((cell for cell in present if isinstance(cell, str)), None)


def _unmarked_numbers(values: Array, marks: Sequence[str], decimal: str | None) -> Array:
    """Return the numbers with the user's marks as missing, in any spelling and in single precision too."""
    marked = [float(mark) for mark in marks if re.fullmatch(cells.NUMERAL, mark.lower())]
    if decimal == COMMA:
        amounts = (Amount.of(mark) for mark in marks if COMMA in mark)
        marked += [value for amount in amounts if amount and (value := amount.value(COMMA)) is not None]
    if not marked:
        return values
    with np.errstate(over="ignore"):
        return np.where(np.isin(values, [*marked, *np.array(marked, np.float32)]), np.nan, values)


def _unmarked_dates(times: Array, marks: Sequence[str], order: str | None) -> Array:
    """Return the times with the user's marks as missing, in any spelling."""
    marked = [date.value(order) for mark in marks if (date := Date.of(mark.lower()))]
    if not marked:
        return times
    return np.where(np.isin(times, np.array(marked, times.dtype)), np.datetime64("NaT", "s"), times)


def _joint_style(name: str, files: Sequence[tuple[Array, Style]]) -> Style:
    """Return what the files agree on, given each one's values and style."""
    if len(files) == 1:
        return files[0][1]
    styles = [style for _, style in files]
    found = {key: {style[key] for style in styles if key in style} for key in sorted(set().union(*styles))}
    if "unit" in found:
        found["unit"] = {joint_unit(name, files)}
    return {key: values.pop() for key, values in found.items() if len(values) == 1}


def _style(**parts: str | None) -> Style:
    """Return a style of the aspects that are not None."""
    return {key: value for key, value in parts.items() if value is not None}
