"""Lengths of time, as people write them."""

import re
from datetime import timedelta
from typing import TypeAlias

from elsewhere.core.errors import InputError

Duration: TypeAlias = str | float | timedelta

UNITS = {
    **dict.fromkeys(["s", "sec", "second"], 1),
    **dict.fromkeys(["m", "min", "minute"], 60),
    **dict.fromkeys(["h", "hr", "hour"], 3600),
    **dict.fromkeys(["d", "day"], 86400),
}
NUMBER = r"(\d+\.?\d*|\.\d+)"
PART = rf"{NUMBER} *({'|'.join(UNITS)})s? *"


def in_words(seconds: float) -> str:
    """
    >>> in_words(0.2), in_words(150), in_words(4e8)
    ('1 s', '2.5 min', '4,630 days')
    """
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if (count := seconds / length) >= 2:
            return f"{count:,.{int(count < 10)}f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def as_seconds(budget: Duration) -> float:
    """A bare number is seconds.

    >>> as_seconds("1h30m"), as_seconds("2.5 minutes"), as_seconds(90)
    (5400.0, 150.0, 90.0)
    """
    text = str(budget.total_seconds() if isinstance(budget, timedelta) else budget).strip().lower()
    text += "s" if re.fullmatch(NUMBER, text) else ""
    parts = re.findall(rf"{PART}(?![a-z])", text) if re.fullmatch(f"({PART})+", text) else []
    seconds = sum(float(number) * UNITS[unit] for number, unit in parts)
    if not seconds or "ms" in text:
        raise InputError(f"The budget must be a length of time such as 90s, 5m or 1h30m, not {budget!r}.")
    return seconds
