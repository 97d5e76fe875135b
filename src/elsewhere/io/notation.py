"""How a file writes its numbers and dates. What it leaves open is an error, never a guess."""

import re
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from elsewhere.core.errors import InputError, listing
from elsewhere.io import cells

POINT, COMMA = DECIMAL_MARKS = (".", ",")
DAY_FIRST, MONTH_FIRST = DATE_ORDERS = ("day-first", "month-first")

GAPS = "'’ "  # noqa: RUF001
TIME = r"(?:[t ,]+\d{1,2}:\d{2}(?::\d{2}(?:\.\d+)?)?(?: ?[ap]m)?)?"
ZONE = r"(?<=[\dm]) ?(?:z|utc|gmt|(?<=:\d\d)[+-]\d\d:?\d\d|(?<=\d{3})[+-]\d\d:?\d\d)$"
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY, YEAR = r"\d{1,2}(?:st|nd|rd|th|\.)?", r"(?:\d{4}|\d{2})"
NUMBERED = rf"(\d{{1,2}})([/.-])(\d{{1,2}})[/.-]({YEAR})({TIME})"
DATE = (
    rf"(?:\d{{4}}[/.-]\d{{1,2}}[/.-]\d{{1,2}}|\d{{1,2}}[/-]\d{{1,2}}[/-]{YEAR}|\d{{1,2}}\.\d{{1,2}}\.\d{{4}}"
    rf"|\d\d\.\d\d\.\d\d|(?:[a-z]{{3,9}},? )?(?:{DAY}[ -]?{MONTH}|{MONTH} {DAY}),?[ -]?{YEAR}){TIME}"
    r"(?: ?(?:z|utc|gmt|[+-]\d\d:?\d\d))?"
)
SHOWS_A_POINT = r"^-?0\.\d+$|^-?\d+\.(?:\d{1,2}|\d{4,})$"  # these cannot be thousands
LAST_SHORT_YEAR = 68  # as in POSIX: 68 is 2068, and 69 is 1969


def _number(mark: str) -> str:
    """Digits with this decimal mark, grouped or not by the other mark or by gaps. India groups by two."""
    group, mark = f"[{',' if mark == POINT else '.'}{GAPS}]", re.escape(mark)
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"
    return rf"(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:e[+-]?\d+)?"


class Notation:
    """Any column of a file can settle its decimal mark or its order of day and month.

    Attributes:
        usual: the `decimal` and `dates` of a model's training data, which settle what the file leaves open.
        found: this file's own.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        path: Path | None,
        delimiter: str,
        decimal: str | None,
        dates: str | None,
        usual: dict[str, str],
    ) -> None:
        self.frame, self.delimiter, self.decimal, self.dates = frame, delimiter, decimal, dates
        self.where = f" in {path.name}" if path else ""
        self.usual = usual
        self.found: dict[str, str] = {}
        self.read_as: dict[str, list[str]] = {}

    @property
    def notes(self) -> list[str]:
        return [f"Read {how}{self.where}: {listing(names, 8)}." for how, names in self.read_as.items()]

    @property
    def shown(self) -> dict[str, str]:
        """What was `found`, or else a decimal point that needed no rewriting."""
        return ({"decimal": POINT} if any(self._settled.values()) else {}) | self.found

    def plain(self, names: Sequence[str]) -> pd.DataFrame:
        """A cell that fits no rule stays as it is, for the error that names it later."""
        frame = self.frame.copy(deep=False)
        for name in names:
            if name in self._amounts:
                values = self._numbers(name)
            elif name in self._dates:
                values = self._as_dates(name)
            else:
                continue
            if len(values):
                frame[name] = (
                    values.reindex(frame.index).astype(object).combine_first(frame[name].astype(object))
                )
        return frame

    @cached_property
    def _settled(self) -> dict[str, bool]:
        """The columns of plain numbers that can mean nothing else, and whether they have a decimal point."""
        settled = {}
        for name, column in self.frame.items() if self.decimal != COMMA else ():
            if cells.plain_numbers(column) is not None:
                written = pa.array(column, from_pandas=True)
                if pc.any(pc.match_substring_regex(written[:1000], SHOWS_A_POINT)).as_py():
                    settled[str(name)] = True
                elif not pc.any(pc.match_substring(written, POINT)).as_py():
                    settled[str(name)] = False
        return settled

    @cached_property
    def _texts(self) -> dict[str, pd.Series]:
        """The cells that are text and not missing. A sheet's own numbers and dates need no reading."""
        texts = {}
        for name, column in self.frame.items():
            kind = infer_dtype(column, skipna=True)
            if kind in ("string", "mixed", "mixed-integer") and name not in self._settled:
                is_text = slice(None) if kind == "string" else column.map(type) == str  # noqa: E721
                texts[str(name)] = cells.text(column[is_text], ()).dropna()
        return texts

    @cached_property
    def _dates(self) -> dict[str, pd.Series]:
        return {name: text for name, text in self._texts.items() if cells.mostly(text, DATE)}

    @cached_property
    def _amounts(self) -> set[str]:
        pattern = f"{cells.NUMBER}|{cells.DRESSED_NUMBER}"
        return {
            name
            for name, text in self._texts.items()
            if name not in self._dates and cells.mostly(text, pattern)
        }

    def _digits(self, name: str) -> pd.Series:
        """Without signs, currencies and percent marks."""
        return self._texts[name].str.lstrip("+−( $€£¥₹-").str.rstrip(")% $€£¥₹-")

    def _fits(self, name: str) -> dict[str, pd.Series]:
        digits = self._digits(name)
        return {mark: digits.str.fullmatch(_number(mark)).astype(bool) for mark in DECIMAL_MARKS}

    def _shown(self, name: str) -> set[str]:
        """The marks that some cell of a column can only be read with."""
        fits = self._fits(name)
        return {
            mark for mark, other in (DECIMAL_MARKS, DECIMAL_MARKS[::-1]) if (fits[mark] & ~fits[other]).any()
        }

    @cached_property
    def _shown_anywhere(self) -> set[str]:
        return set().union(*map(self._shown, self._amounts), [POINT] * any(self._settled.values()))

    def _mark(self, name: str) -> str:
        if self.decimal:
            return self.decimal
        digits = self._digits(name)
        if not (marked := digits[digits.str.contains("[.,]")]).size:
            return POINT
        if shown := self._shown(name):
            return (
                shown.pop()
                if len(shown) == 1
                else max(DECIMAL_MARKS, key=lambda m: self._fits(name)[m].sum())
            )
        only_points, shown = not marked.str.contains(",").any(), self._shown_anywhere
        # Outside files of semicolons or tabs, a stray "1,2" is too little to make 1.234 a thousand.
        if len(shown) == 1 and not (only_points and shown == {COMMA} and self.delimiter not in (";", "\t")):
            return next(iter(shown))
        if only_points and shown != {COMMA} and self.delimiter != ";":
            return POINT
        return self._settle(
            "decimal",
            f"Column {name!r}{self.where} has {self._example(name, marked.index[0])}. "
            "Is that mark for decimals or for thousands? Say which is decimal: --decimal . or --decimal ,",
        )

    def _example(self, name: str, row: int) -> str:
        return f"{self.frame[name][row]!r} in row {row + 1}"

    def _settle(self, option: str, doubt: str) -> str:
        if option not in self.usual:
            raise InputError(doubt)
        warnings.warn(f"{doubt} Taking {self.usual[option]!r}, as in training.", stacklevel=2)
        return self.usual[option]

    def _numbers(self, name: str) -> pd.Series:
        text, digits, mark = self._texts[name], self._digits(name), self._mark(name)
        if mark == POINT and text.str.fullmatch(cells.NUMBER).all():
            return text[:0]
        fitting = self._fits(name)[mark] & text.str.fullmatch(f"{cells.NUMBER}|{cells.DRESSED_NUMBER}")
        text, digits = text[fitting], digits[fitting]
        units = text.str.replace(r"[^%$€£¥₹]", "", regex=True)
        bare = units == ""
        if units[~bare].nunique() > 1 or ((units == "%").any() and digits[bare].str.contains("[1-9]").any()):
            raise InputError(
                f"Column {name!r}{self.where} mixes units, as in {listing(text[~units.duplicated()])}. "
                "Use one, or name the column after --categorical or --drop."
            )
        plain = digits.str.replace(f"[{',' if mark == POINT else '.'}{GAPS}]", "", regex=True).str.replace(
            ",", "."
        )
        plain = plain.mask(text.str.contains(r"^[^\d]*[−(-]|-$"), "-" + plain)
        plain = plain.mask((units == "%") & ~plain.str.contains("e"), plain + "e-2")
        if (changed := plain != text).any():
            self.found["decimal"] = mark
            how = "as shares of one" if (units == "%").any() else f"with {mark!r} as the decimal mark"
            self.read_as.setdefault(how, []).append(name)
        return plain[changed]

    def _orders(self, name: str) -> set[str]:
        """A day above 12 shows the order, and dates with dots always start with the day."""
        days = self._dates[name].str.replace("[t ,].*", "", regex=True).drop_duplicates()
        parts = days.str.extract(f"^{NUMBERED}").dropna()
        shown = {
            DAY_FIRST: (parts[0].astype(int) > 12) | (parts[1] == "."),
            MONTH_FIRST: parts[2].astype(int) > 12,
        }
        return {order for order, rows in shown.items() if rows.any()}

    def _order(self, name: str) -> str:
        if self.dates:
            return self.dates
        orders = self._orders(name) or set().union(*map(self._orders, self._dates))
        if len(orders) == 1:
            return orders.pop()
        text = self._dates[name]
        row = text.index[text.str.match(NUMBERED)][0]
        if self._orders(name):
            raise InputError(
                f"Column {name!r}{self.where} has both day-first and month-first dates. Use one."
            )
        return self._settle(
            "dates",
            f"Column {name!r}{self.where} has {self._example(name, row)}. Is the day or the month first? "
            f"Say --dates {DAY_FIRST} or --dates {MONTH_FIRST}.",
        )

    def _as_dates(self, name: str) -> pd.Series:
        """In ISO form, and by the clock of their own place."""
        text = self._dates[name]
        distinct = text.drop_duplicates()
        distinct = distinct[distinct.str.fullmatch(DATE)]
        if distinct.str.fullmatch(cells.ISO_DATE).all():
            return text[:0]
        order = self._order(name) if distinct.str.match(NUMBERED).any() else None
        self.found |= {"dates": order} if order else {}
        self.read_as.setdefault(f"as dates, {order}" if order else "as dates", []).append(name)

        def rewritten(date: str) -> str:
            date = re.sub(ZONE, "", date) if ":" in date else date
            if match := re.fullmatch(NUMBERED, date):
                day, month = (match[1], match[3])[:: 1 if order == DAY_FIRST else -1]
                return f"{_year(match[4])}-{month:0>2}-{day:0>2}{match[5]}" if int(month) <= 12 else ""
            return re.sub(rf"(?<=[a-z ,-])(?<!\d-)\d\d(?={TIME}$)", lambda year: _year(year[0]), date)

        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(distinct.map(rewritten).str.upper(), format="mixed", errors="coerce")
        return text.map(parsed.set_axis(distinct).dropna().astype("datetime64[s]").astype(str)).dropna()


def _year(digits: str) -> str:
    return digits if len(digits) == 4 else ("20" if int(digits) <= LAST_SHORT_YEAR else "19") + digits
