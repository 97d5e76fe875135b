"""A table's cells as typed columns. Training, predicting and scoring all read their cells here."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from elsewhere.core.errors import listing
from elsewhere.core.progress import bar
from elsewhere.core.text import printable
from elsewhere.core.types import Array
from elsewhere.io import cells, kinds
from elsewhere.io.column import Column, NestedError
from elsewhere.io.dates import Date
from elsewhere.io.dialect import Dialect
from elsewhere.io.faults import Fault, refusal
from elsewhere.io.kinds import CATEGORY, DATE, NUMBER
from elsewhere.io.notation import Notation, Style
from elsewhere.io.numbers import COMMA, PERCENT, POINT, SECONDS, Amount, seconds_in
from elsewhere.io.sheets import NO_VALUE
from elsewhere.io.tables import Table

LARGEST = 1e100
MANY_CELLS, MANY_COLUMNS = 5_000_000, 90
NESTED = "holds lists, bytes that are no text, or other nested values."
UNCALCULATED = "holds formulas that were never calculated. Open the workbook in a spreadsheet, and save it."


class Reader:
    """Reads columns one by one, and gathers their faults, so that `finish` can refuse them all at once.

    Args:
        marks_of: the user's marks for missing cells in a column.
        usual: for new rows, the styles of the training data's columns, by their names in this table.
        decodes_bytes: whether cells that are bytes are read as text.

    Attributes:
        kinds, styles: what each column was read as, and how it was written.
        inferred: the columns whose cells settled their kind.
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
        """Go on with some of the rows. All of them still tell how each file writes numbers and dates."""
        self.table = table

    @property
    def notes(self) -> list[str]:
        return [f"Read {how}: {listing(names, 8)}." for how, names in self._read_as.items()]

    def frame(self, columns: Mapping[str, str | None], progress: bool = False) -> pd.DataFrame:
        """The columns as their given kinds, or with None as whatever their cells are."""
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
        """Floats, times to the second, or categories. What is at fault is missing, until `finish`."""
        pieces = [Column(part.cells[name], self.marks_of(name), self.encoding) for part in self.table.parts]
        whole = pieces[0] if len(pieces) == 1 else self.column(name)
        try:
            self._require_calculated(name)
            self.kinds[name] = kind = kind or self._kind(name, pieces, whole)
            if kind not in (NUMBER, DATE):
                return cells.categories(whole.codes, whole.distinct, whole.marks)
            read = self._dates if kind == DATE else partial(self._numbers, siblings=pieces)
            results = [read(piece, notation) for piece, notation in zip(pieces, self._notations, strict=True)]
            self.styles[name] = _joint_style(name, results)
            return results[0][0] if len(results) == 1 else np.concatenate([values for values, _ in results])
        except NestedError:
            self.faults.append(Fault(name, NESTED, only_drop=True))
        except Fault as fault:
            self.faults.append(fault)
        return np.full(len(self.table), np.nan)

    def column(self, name: str) -> Column:
        """A column of all the files together, to be examined."""
        return Column(self.table.column(name), self.marks_of(name), self.encoding)

    def labels(self, name: str) -> pd.Series:
        """The cells as they were written, for a column of classes, domains or groups."""
        column = self.column(name)
        try:
            self._require_calculated(name)
            if isinstance(column.cells.dtype, pd.StringDtype):  # the same, but faster to work with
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
        """Refuse the table if anything was at fault. No advice is to drop one of the `labels`."""
        if self.faults:
            raise refusal(self.faults, self.usual is None, labels)

    def _require_calculated(self, name: str) -> None:
        if any(
            name in part.uncalculated and part.cells[name].eq(NO_VALUE).any() for part in self.table.parts
        ):
            raise Fault(name, UNCALCULATED, only_drop=True)

    def _kind(self, name: str, pieces: Sequence[Column], whole: Column) -> str:
        # Files that each hold plain numbers need not be joined to be judged.
        judged = pieces if all(piece.plain is not None for piece in pieces) else [whole]
        kind = min(map(kinds.kind_of, judged), key=lambda kind: kind.name != CATEGORY)
        if not isinstance(whole.cells.dtype, pd.CategoricalDtype):
            self.inferred.add(name)
        if kind.reason:
            self._read_as[f"as categories, since they {kind.reason}"].append(name)
        return kind.name

    def _numbers(self, column: Column, notation: Notation, siblings: Sequence[Column]) -> tuple[Array, Style]:
        name = str(column.cells.name)
        mark = None
        if kinds.is_durations(column):
            values, style = self._seconds(column, notation), {"unit": SECONDS}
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
        self._compare_units(column, values, style["unit"])
        return values, style

    def _seconds(self, column: Column, notation: Notation) -> Array:
        name = str(column.cells.name)
        if column.cells.dtype.kind == "m":
            self._read_as["as durations, in seconds"].append(name)
            return np.asarray(column.cells.dt.total_seconds().to_numpy(np.float64, na_value=np.nan))
        seconds = [0.0 if text == "0" else seconds_in(text) for text in column.texts]
        clocks = {text.count(":"): text for text, value in zip(column.texts, seconds, strict=True) if value}
        if {1, 2} <= clocks.keys():
            raise Fault(name, f"has both {clocks[1]} and {clocks[2]}{notation.where}. Write all as 01:30:00.")
        example = f" ({clocks[1]} as hours and minutes)" if 1 in clocks else ""
        self._read_as["as durations, in seconds"].append(name + example)
        return self._by_row(
            column, seconds, np.float64, "durations", "not a duration such as 01:30:00", notation
        )

    def _amounts(self, column: Column, mark: str | None, notation: Notation) -> tuple[Array, Style]:
        """Numbers with separators, signs in other places, units or limits."""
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

    def _dates(self, column: Column, notation: Notation) -> tuple[Array, Style]:
        if column.plain_dates is not None:
            return _unmarked_dates(column.plain_dates, column.marks, None), self._zone(column)
        order = notation.date_order(column)
        self._read_as[f"as dates{f', {order}' if order else ''}{notation.where}"].append(
            str(column.cells.name)
        )
        values = [date and date.value(order) for date in column.dates]
        times = self._by_row(
            column, values, "datetime64[s]", "dates", "not a date such as 2024-12-31", notation
        )
        return _unmarked_dates(times, column.marks, order), _style(dates=order)

    def _zone(self, column: Column) -> Style:
        """Times are read by their own clock. A database that turns them to UTC changes their hour."""
        if column.cells.dtype.kind != "M" or not isinstance(
            first := column.cells.dropna().min(), pd.Timestamp
        ):
            return {}
        name, zone = str(column.cells.name), str(first.tz) if first.tz else None
        usual = (self.usual or {}).get(name, {}).get("zone", zone)
        if zone and zone != usual and "UTC" in (zone, usual):
            warnings.warn(
                f"{name} is in {zone}, but in training in {usual}. Its hours are read as they stand.",
                stacklevel=2,
            )
        return _style(zone=zone)

    def _by_row(
        self,
        column: Column,
        values: Sequence[object],
        dtype: object,
        kind: str,
        reason: str,
        notation: Notation,
    ) -> Array:
        """Spread the distinct cells' values over the rows. One with text and no value is at fault."""
        unread = [bool(text) and value is None for text, value in zip(column.texts, values, strict=True)]
        self._note_cells(column, column.by_row(unread, False), kind, reason, notation)
        return column.by_row(values, None, dtype)

    def _note_cells(self, column: Column, bad: Array, kind: str, reason: str, notation: Notation) -> None:
        if not bad.any():
            return
        rows = defaultdict(list)
        for row, code in zip(column.cells.index[bad], column.codes[bad], strict=True):
            rows[str(column.distinct[code]).strip()].append(row + 1)
        where = notation.where if len(self.table.parts) > 1 else ""
        self.faults.append(Fault.of_cells(column.cells.name, kind + where, rows, reason))

    def _compare_units(self, column: Column, values: Array, unit: str) -> None:
        """Warn of another unit than training's. A currency may be left off, and typed numbers have none."""
        usual = (self.usual or {}).get(str(column.cells.name), {}).get("unit", unit)
        if unit == usual or not (unit or usual in (PERCENT, SECONDS)):
            return
        if not unit and not np.nan_to_num(values).any():  # zero is zero in any unit
            return
        present = (cell for cell, text in zip(column.distinct, column.texts, strict=True) if text)
        if example := next((cell for cell in present if unit or isinstance(cell, str)), None):
            warn_of_unit(str(column.cells.name), unit, usual, f", such as {example}")


def _unmarked_numbers(values: Array, marks: Sequence[str], decimal: str | None) -> Array:
    """With the user's marks as missing, also in another spelling or in single precision."""
    marked = [float(mark) for mark in marks if re.fullmatch(cells.NUMBER, mark.lower())]
    if decimal == COMMA:
        amounts = (Amount.of(mark) for mark in marks if COMMA in mark)
        marked += [value for amount in amounts if amount and (value := amount.value(COMMA)) is not None]
    if not marked:
        return values
    with np.errstate(over="ignore"):
        return np.where(np.isin(values, [*marked, *np.array(marked, np.float32)]), np.nan, values)


def _unmarked_dates(times: Array, marks: Sequence[str], order: str | None) -> Array:
    marked = [date.value(order) for mark in marks if (date := Date.of(mark.lower()))]
    return (
        np.where(np.isin(times, np.array(marked, times.dtype)), np.datetime64("NaT", "s"), times)
        if marked
        else times
    )


def _joint_style(name: str, files: Sequence[tuple[Array, Style]]) -> Style:
    """What the files agree on, given each one's values and style."""
    if len(files) == 1:
        return files[0][1]
    found = {key: {style[key] for _, style in files if key in style} for key in ("decimal", "dates", "unit")}
    if len(units := found["unit"] - {""}) > 1:
        raise Fault(name, f"mixes units between the files: {listing(sorted(units))}. Use one.")
    if units == {PERCENT}:  # 0.8 in another file is the same, and 80 is not
        largest = dict.fromkeys(("", PERCENT), 0.0)
        for values, style in files:
            largest[style["unit"]] = max(largest[style["unit"]], np.nan_to_num(np.abs(values)).max(initial=0))
        if largest[""] > max(10 * largest[PERCENT], 1):
            raise Fault(
                name, f"has % in some files, and plain numbers up to {largest['']:g} in others. Use one."
            )
    found["unit"] = units or found["unit"]
    return {key: values.pop() for key, values in found.items() if len(values) == 1}


def warn_of_unit(name: str, unit: str, usual: str, example: str = "") -> None:
    now, then = (f"in {each}" if each else "without a unit" for each in (unit, usual))
    share = " A percentage is read as a share of one." if PERCENT in (unit, usual) else ""
    warnings.warn(
        printable(f"{name} is written {now}{example}, but in training {then}.{share}"), stacklevel=2
    )


def numbers_of(values: pd.Series, marks: Sequence[str] = ()) -> Array:
    """A single column as floats."""
    reader = Reader(Table.of(values.to_frame(), Dialect()), lambda _: marks, usual={})
    numbers = np.asarray(reader.read(reader.table.names[0], NUMBER))
    reader.finish()
    return numbers


def _style(**parts: str | None) -> Style:
    return {key: value for key, value in parts.items() if value is not None}
