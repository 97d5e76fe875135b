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
