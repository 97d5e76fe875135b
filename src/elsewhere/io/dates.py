"""One cell's text as a date and time, by the clock of its own place. The text is in lower case."""

import re
from datetime import datetime
from typing import NamedTuple

DAY_FIRST, MONTH_FIRST = DATE_ORDERS = ("day-first", "month-first")
LAST_SHORT_YEAR = 68  # as in POSIX: 68 is 2068, and 69 is 1969
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

WEEKDAY = r"(?:[a-z]{3,9},? )?"
DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th|\.)?"
MONTH = rf"(?P<month>{'|'.join(MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
YEAR = r"(?P<year>\d{4}|\d\d)"
CLOCK = r"(?P<hour>\d{1,2})[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,]\d+)?)? ?(?P<half>[ap]m)?"
ZONE = r"(?: ?(?:z|utc|gmt|[a-z]{1,3}[sde]t))?(?: ?[+-]\d\d(?::?\d\d)?)?"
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


class Date(NamedTuple):
    """A date taken apart. If it is `numbered` like 01/02/2024, its `day` and `month` may be each other's.

    >>> print(Date.of("19apr2021:01:41:00").value(None), Date.of("1/2/24 3:04 pm").value("month-first"))
    2021-04-19 01:41:00 2024-01-02 15:04:00
    """

    year: int
    month: int
    day: int
    clock: tuple[int, int, int]
    numbered: bool
    dotted: bool

    @classmethod
    def of(cls, text: str) -> "Date | None":
        if not (match := next(filter(None, (spelling.fullmatch(text) for spelling in SPELLINGS)), None)):
            return None
        parts = match.groupdict()
        year, hour = int(parts["year"]), int(parts["hour"] or 0)
        if len(parts["year"]) == 2:
            year += 2000 if year <= LAST_SHORT_YEAR else 1900
        if parts.get("half") and hour <= 12:
            hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
        month = int(parts["month"]) if parts["month"].isdigit() else MONTHS.index(parts["month"]) + 1
        clock = hour, int(parts["minute"] or 0), int(parts["second"] or 0)
        return cls(
            year, month, int(parts["day"]), clock, "either_order" in parts or "dots" in parts, "dots" in parts
        )

    @property
    def order_shown(self) -> str | None:
        """A day above 12 shows the order, and so do dots."""
        if self.numbered and self.month > 12:
            return MONTH_FIRST
        return DAY_FIRST if self.numbered and (self.day > 12 or self.dotted) else None

    def value(self, order: str | None) -> datetime | None:
        month, day = (
            (self.day, self.month) if self.numbered and order == MONTH_FIRST else (self.month, self.day)
        )
        try:
            return datetime(self.year, month, day, *self.clock)
        except ValueError:
            return None
