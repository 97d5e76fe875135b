"""Whether the domains are periods of time, and in which order."""

import calendar
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from elsewhere.core.types import Array

MONTHS = [name.lower() for name in calendar.month_abbr[1:]]
OVERLAP = 0.01  # the share of a period's rows that may lie in the next


def by_dates(columns: Iterable[Array], domain: Array, names: Sequence[str]) -> tuple[str, ...]:
    """The order in which the domains follow each other in some column of dates, if they do."""
    for days in columns:
        spans = pd.Series(days).groupby(domain).quantile(np.array([OVERLAP, 1 - OVERLAP])).unstack()
        spans = (
            spans.reindex(range(len(names))).set_axis(["start", "end"], axis="columns").sort_values("start")
        )
        starts, ends = spans.to_numpy().T
        if len(names) > 1 and (starts[1:] >= ends[:-1]).all() and (np.diff(starts) > 0).all():
            return tuple(names[index] for index in spans.index)
    return ()


def by_names(names: Sequence[str]) -> tuple[str, ...]:
    """
    >>> by_names(["Q1 2021", "Q4 2020"]), by_names(["Feb", "Jan"]), by_names(["1", "2"])
    (('Q4 2020', 'Q1 2021'), ('Jan', 'Feb'), ())
    """
    times = [_time(name.lower()) for name in names]
    if not all(times) or len(set(times)) < len(times) or len({len(time) for time in times}) > 1:
        return ()
    return tuple(name for _, name in sorted(zip(times, names, strict=True)))


def _time(name: str) -> tuple[int, ...]:
    year = re.search(r"(?<!\d)(19|20)\d\d(?!\d)", name)
    rest = name.replace(year[0], " ", 1) if year else name
    words = re.findall(r"[a-z]+", rest)
    months = [MONTHS.index(word[:3]) + 1 for word in words if _is_month(word)]
    units = [word for word in words if re.fullmatch(r"[qhwm]|fy|wk|week|month|quarter|year|day", word)]
    numbers = [int(number) for number in re.findall(r"\d+", rest)]
    # 01/02/2020 could be either of two days.
    if len(months) + len(units) < len(words) or (len(numbers) > 1 and not (year and year.start() == 0)):
        return ()
    if not (year or months or any(len(unit) > 1 or unit == "q" for unit in units)):
        return ()
    return (*([int(year[0])] if year else []), *months, *numbers)


def _is_month(word: str) -> bool:
    return len(word) > 2 and any(name.lower().startswith(word) for name in calendar.month_name)
