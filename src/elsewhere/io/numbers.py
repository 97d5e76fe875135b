"""One cell's text as a number: an amount as people write it, or a duration. The text is in lower case."""

import re
from typing import NamedTuple

POINT, COMMA = DECIMAL_MARKS = (".", ",")
PERCENT, SECONDS = "%", "seconds"

GAPS = "'’ "  # noqa: RUF001
AMOUNT = re.compile(
    r"(?P<limit>[<>]=?|[≤≥])? ?(?P<sign>[+−(-]?)(?P<currency>[$€£¥₹]?) ?(?P<inner_sign>[+−-]?)"
    rf"(?P<digits>[.,]?\d[\d.,{GAPS}]*?(?:e[+-]?\d+)?|inf|infinity) ?(?P<unit>[%$€£¥₹]?)(?P<end>[)-]?)",
    re.ASCII,
)
# As a clock, pandas, Python and PostgreSQL write one, and as ISO 8601 does.
DURATION = re.compile(
    r"(?=.)(?:(?P<days>-?\d+) days?,? ?)?"
    r"(?:(?P<sign>[+-]?)(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?)?"
)
STOPWATCH = re.compile(r"[+-]?\d+:[0-5]\d\.\d+")  # only seconds have decimals
ISO_DURATION = re.compile(
    r"(?P<sign>)p(?=.)(?:(?P<days>-?\d+)d)?(?:t(?=\d)"
    r"(?:(?P<hours>\d+)h)?(?:(?P<minutes>\d+)m)?(?:(?P<seconds>\d+(?:\.\d+)?)s)?)?"
)


def _digits_with(mark: str) -> re.Pattern[str]:
    """Digits with this decimal mark, grouped or not by the other mark or by gaps. India groups by two."""
    group, mark = f"[{other_mark(mark)}{GAPS}]", re.escape(mark)
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"
    return re.compile(rf"(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:e[+-]?\d+)?|inf|infinity")


def other_mark(mark: str) -> str:
    return COMMA if mark == POINT else POINT


DIGITS = {mark: _digits_with(mark) for mark in DECIMAL_MARKS}
TO_PLAIN = {mark: str.maketrans(mark, POINT, other_mark(mark) + GAPS) for mark in DECIMAL_MARKS}


class Amount(NamedTuple):
    """A number taken apart, before its decimal mark is known. One like `<0.01` is `at_limit`.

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
        """Whether it can be read with this decimal mark."""
        return DIGITS[mark].fullmatch(self.digits) is not None

    def value(self, mark: str) -> float | None:
        if not self.fits(mark):
            return None
        plain = self.digits.translate(TO_PLAIN[mark])
        if self.unit != PERCENT:
            size = float(plain)
        elif "e" in plain or plain.startswith("inf"):
            size = float(plain) / 100
        else:
            size = float(f"{plain}e-2")  # to the last bit what the share would be, were it written out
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
