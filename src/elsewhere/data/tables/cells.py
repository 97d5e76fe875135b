"""One cell's text as a name, as a number, as a duration or as a date.

Numbers, durations and dates are parsed from a text in lower case. What one cell cannot settle, such as its
decimal mark or the order of its day and month, is left to the caller.
"""

import re
import unicodedata
from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import regex

from elsewhere.core.errors import InputError
from elsewhere.core.types import Array

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n"})
MISSING_NUMBER = MISSING | {"none", "nil", "missing", "-", "--", "–", "—", ".", "#div/0!", "#value!", "#num!"}
NUMERAL = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)"
WHOLE_WITH_DECIMALS = re.compile(r"-?\d+\.0+")

# Chinese, Japanese, Thai and their neighbours put no spaces between words, so there each sign counts as one.
UNSPACED = r"\p{Line_Break=Ideographic}\p{Line_Break=Complex_Context}\p{Hiragana}\p{Katakana}"
# What stands between two words in place of a space: a script's own divider, or the separator of a list.
DIVIDER = regex.compile(r"(?<=[\p{L}\p{M}])[[\p{Po}--\p{ASCII}];,|\u200b](?=\p{L})", regex.VERSION1)
PIECE = regex.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
POINT, COMMA = DECIMAL_MARKS = (".", ",")
PERCENT, SECONDS = "%", "seconds"
GAPS = "'’ "  # noqa: RUF001
AMOUNT = re.compile(
    r"(?P<limit>[<>]=?|[≤≥])? ?(?P<sign>[+−(-]?)(?P<currency>[$€£¥₹]?) ?(?P<inner_sign>[+−-]?)"
    rf"(?P<digits>[.,]?\d[\d.,{GAPS}]*?(?:e[+-]?\d+)?|inf|infinity) ?(?P<unit>[%$€£¥₹]?)(?P<end>[)-]?)",
    re.ASCII,
)
# A duration as a clock shows it, or as pandas, Python and PostgreSQL write it.
DURATION = re.compile(
    r"(?=.)(?:(?P<days>-?\d+) days?,? ?)?"
    r"(?:(?P<sign>[+-]?)(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?)?"
)
STOPWATCH = re.compile(r"[+-]?\d+:[0-5]\d\.\d+")  # only seconds have decimals
ISO_DURATION = re.compile(
    r"(?P<sign>)p(?=.)(?:(?P<days>-?\d+)d)?(?:t(?=\d)"
    r"(?:(?P<hours>\d+)h)?(?:(?P<minutes>\d+)m)?(?:(?P<seconds>\d+(?:\.\d+)?)s)?)?"
)
# Beside each decimal mark, the characters that may group the digits. India groups them by two.
GROUPING = {POINT: COMMA + GAPS, COMMA: POINT + GAPS}
DIGITS = {
    mark: re.compile(
        rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:e[+-]?\d+)?|inf|infinity"
    )
    for mark, grouping in GROUPING.items()
}
TO_PLAIN = {mark: str.maketrans(mark, POINT, grouping) for mark, grouping in GROUPING.items()}
DAY_FIRST, MONTH_FIRST = DATE_ORDERS = ("day-first", "month-first")
LAST_SHORT_YEAR = 68  # as in POSIX: 68 is 2068, and 69 is 1969
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
WEEKDAY = r"(?:[a-z]{3,9},? )?"
DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th|\.)?"
MONTH = rf"(?P<month>{'|'.join(MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
YEAR = r"(?P<year>\d{4}|\d\d)"
CLOCK = r"(?P<hour>\d{1,2})[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,]\d+)?)? ?(?P<half>[ap]m)?"
ZONE_NAME = r"(?: ?\[[\w/+=!-]+\]| ?\([a-z ]+\)| [a-z]+(?:/[\w+-]+)+)?"  # as Java, JavaScript and SQL add it
ZONE = rf"(?: ?(?:z|utc|gmt|[a-z]{{1,3}}[sde]t))?(?: ?[+-]\d\d(?::?\d\d)?)?{ZONE_NAME}"
TIME = rf"(?:[t ,:]+{CLOCK}{ZONE}| ?(?:z|utc|gmt|[+-]\d\d:?\d\d))?"
SPELLINGS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        rf"(?P<year>\d{{4}})[/.-](?P<month>\d{{1,2}})[/.-](?P<day>\d{{1,2}}){TIME}",
        rf"(?P<day>\d{{1,2}})(?P<either_order>[/-])(?P<month>\d{{1,2}})[/-]{YEAR}{TIME}",
        # Dots mean that the day is first, and 1.2.10 is more likely a version.
        rf"(?=\d\d\.\d\d\.|\d+\.\d+\.\d{{4}})(?P<day>\d{{1,2}})(?P<dots>\.)(?P<month>\d{{1,2}})\.{YEAR}{TIME}",
        rf"{WEEKDAY}{DAY}[ /-]?{MONTH},?[ /-]?{YEAR}{TIME}",
        rf"{WEEKDAY}{MONTH} +{DAY},?[ -]?{YEAR}{TIME}",
        rf"{WEEKDAY}{MONTH} +{DAY} {CLOCK}{ZONE} (?P<year>\d{{4}})",
        rf"(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d)t(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d){ZONE}",
    )
]
PERIODS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(?P<year>(?:1[89]|20)\d\d)(?:[/-](?P<month>0?[1-9]|1[0-2]))?",
        r"(?P<month>0?[1-9]|1[0-2])[/-](?P<year>\d{4})",
        rf"{MONTH}[ /-](?P<year>\d{{4}})",
    )
]
MOST_YEARS_APART = 5


def key(value: object) -> str:
    """Return the one spelling of a name, so that 1, 1.0 and "1" from different files are the same."""
    text = unicodedata.normalize("NFC", " ".join(str(value).split())).removesuffix(" 00:00:00")
    if not text.isascii():  # JSON can hold half an emoji, which is no text
        text = text.encode(errors="backslashreplace").decode()
    if text.lower() in ("true", "false"):
        return text.lower()
    return text.partition(".")[0] if WHOLE_WITH_DECIMALS.fullmatch(text) else text


def casefold_key(key: str) -> str:
    """Return the one spelling of a key in any letter case.

    A key of one or two letters keeps its case, which matters in handwriting or in the genotype Aa.
    """
    return key.casefold() if len(key) > 2 or key.casefold() == "no" else key


def names(cells: pd.Series, marks: Sequence[str] = (), missing: frozenset[str] = MISSING) -> pd.Series:
    """Return the cells as a categorical series of their keys.

    A cell is missing if it is in `missing`, or is one of the user's own `marks`.
    """
    try:
        codes, distinct = pd.factorize(cells)
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"Column {cells.name!r} holds lists or other nested values.") from error
    return pd.Series(categories(codes, distinct.tolist(), marks, missing), cells.index, name=cells.name)


def categories(
    codes: Array, distinct: Sequence[object], marks: Sequence[str], missing: frozenset[str] = MISSING
) -> "pd.Categorical[Any]":
    """Return what `names` does, for cells that are given as places among the `distinct` ones, or as -1."""
    absent = missing | {key(mark).lower() for mark in marks}
    keys = [key(value) for value in distinct]
    places = {name: place for place, name in enumerate(sorted({k for k in keys if k.lower() not in absent}))}
    new_codes = np.array([*(places.get(name, -1) for name in keys), -1])[codes]
    return pd.Categorical.from_codes(new_codes, pd.Index(list(places), dtype=str), validate=False)


def days(times: Array) -> Array:
    """Return times as fractional days since 1970."""
    since: Array = (times - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return since


def length_of(text: str) -> int:
    """Count the words of a text. A path, a number or a code that is written in one piece counts once.

    >>> length_of("52.5N 13.4E"), length_of("rack-12/b"), length_of("头痛 again"), length_of("red;dry;old")
    (2, 1, 3, 3)
    """
    return len(PIECE.findall(DIVIDER.sub(" ", text)))


class Amount(NamedTuple):
    """Holds the parts of a number whose decimal mark is not yet known. One like `<0.01` is `at_limit`.

    >>> Amount.of("(1.234,5 €)").value(","), Amount.of("12%").value("."), Amount.of("<0.01").value(".")
    (-1234.5, 0.12, 0.01)
    """

    digits: str
    negative: bool
    unit: str
    at_limit: bool

    @classmethod
    def of(cls, text: str) -> "Amount | None":
        """Return the parts of a text that looks like a number, or None."""
        if not (match := AMOUNT.fullmatch(text)) or ("(" in text) != (")" in text):
            return None
        limit, sign, currency, inner_sign, digits, unit, end = match.groups()
        negative = sign not in "+" or inner_sign not in "+" or end == "-"
        return cls(digits, negative, currency + unit, limit is not None)

    def fits(self, mark: str) -> bool:
        """Tell whether the digits can be read with this decimal mark."""
        return DIGITS[mark].fullmatch(self.digits) is not None

    def value(self, mark: str) -> float | None:
        """Return the number as read with this decimal mark, or None if the mark does not fit."""
        if not self.fits(mark):
            return None
        plain = self.digits.translate(TO_PLAIN[mark])
        if self.unit != PERCENT:
            size = float(plain)
        elif "e" in plain or plain.startswith("inf"):
            size = float(plain) / 100
        else:
            size = float(f"{plain}e-2")  # exactly the float of the share written out, unlike a division
        return -size if self.negative else size


def seconds_in(text: str) -> float | None:
    """Return the length of a duration, or a time of day's distance from midnight.

    >>> [seconds_in(text) for text in ("01:30", "1 days 00:00:05", "-1 days +23:00:00", "pt2m", "12")]
    [5400.0, 86405.0, -3600.0, 120.0, None]
    >>> seconds_in("01:34.5")
    94.5
    """
    if STOPWATCH.fullmatch(text):
        minutes, seconds = (abs(float(part)) for part in text.split(":"))
        return (60 * minutes + seconds) * (-1 if text[0] == "-" else 1)
    if not (match := DURATION.fullmatch(text) or ISO_DURATION.fullmatch(text)):
        return None
    days, hours, minutes, seconds = (
        float(match[part] or 0) for part in ("days", "hours", "minutes", "seconds")
    )
    clock = 3600 * hours + 60 * minutes + seconds
    return 86400 * days + (-clock if match["sign"] == "-" else clock)


class Date(NamedTuple):
    """Holds the parts of a date and time, by the clock of its own place.

    >>> print(Date.of("19apr2021:01:41:00").value(None), Date.of("1/2/24 3:04 pm").value("month-first"))
    2021-04-19 01:41:00 2024-01-02 15:04:00

    Attributes:
        clock: the hour, minute and second.
        numbered: whether it is written like 01/02/2024, so that `day` and `month` may be swapped.
        dotted: whether it is written like 01.02.2024.
        short: whether its year has two digits.
    """

    year: int
    month: int
    day: int
    clock: tuple[int, int, int]
    numbered: bool
    dotted: bool
    short: bool = False

    @classmethod
    def of(cls, text: str) -> "Date | None":
        """Return the parts of a text that looks like a date, or None."""
        if not (match := next(filter(None, (spelling.fullmatch(text) for spelling in SPELLINGS)), None)):
            return None
        parts = match.groupdict()
        year, hour = int(parts["year"]), int(parts["hour"] or 0)
        if len(parts["year"]) == 2:
            year += 2000 if year <= LAST_SHORT_YEAR else 1900
        if parts.get("half") and hour <= 12:
            hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
        clock = hour, int(parts["minute"] or 0), int(parts["second"] or 0)
        dotted, short = "dots" in parts, len(parts["year"]) == 2
        numbered = dotted or "either_order" in parts
        return cls(year, _month(parts["month"]), int(parts["day"]), clock, numbered, dotted, short)

    def up_to(self, last_year: int) -> "Date":
        """Return the date with a year of two digits in the century that ends with `last_year`."""
        return self._replace(year=last_year - (last_year - self.year) % 100) if self.short else self

    @property
    def order_shown(self) -> str | None:
        """Return the order of day and month if a day above 12 or dots show it, and otherwise None."""
        if self.numbered and self.month > 12:
            return MONTH_FIRST
        return DAY_FIRST if self.numbered and (self.day > 12 or self.dotted) else None

    def value(self, order: str | None) -> datetime | None:
        """Return the date as read in this order of day and month, or None if there is no such date."""
        month, day = (
            (self.day, self.month) if self.numbered and order == MONTH_FIRST else (self.month, self.day)
        )
        try:
            return datetime(self.year, month, day, *self.clock)
        except ValueError:
            return None


def start_of_period(text: str) -> datetime | None:
    """Return the first day of a month or year, which is written when the day is not known.

    >>> print(start_of_period("2014-02"), start_of_period("mar 2014"), start_of_period("9999"))
    2014-02-01 00:00:00 2014-03-01 00:00:00 None
    """
    match = next(filter(None, (period.fullmatch(text) for period in PERIODS)), None)
    if not match or not int(match["year"]):
        return None
    return datetime(int(match["year"]), _month(match["month"] or "1"), 1)


def last_short_year(years: Collection[int]) -> int | None:
    """Return a better end than 2068 for years of two digits that run on from 68 to 69, as those of birth do.

    It is the middle of the longest stretch without a year.

    >>> last_short_year([2045, 2067, 1970, 2001]), last_short_year([1970, 2024])
    (2023, None)
    """
    ordered = sorted(set(years))
    if not ordered or ordered[0] + 100 - ordered[-1] > MOST_YEARS_APART:
        return None
    before, after = max(pairwise(ordered), key=lambda pair: pair[1] - pair[0])
    middle = (before + after) // 2
    return middle if after - before > MOST_YEARS_APART and middle >= 2000 else None


def _month(text: str) -> int:
    """Return the number of a month that is given in digits or by its first three letters."""
    return int(text) if text.isdigit() else MONTHS.index(text) + 1
