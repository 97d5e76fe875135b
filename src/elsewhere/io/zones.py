"""Time zones. Times are read by their own clock, but a database that turns them to UTC changes their hour."""

import re
import warnings

import numpy as np
import pandas as pd

from elsewhere.core.types import Array
from elsewhere.io.column import Column
from elsewhere.io.faults import Fault

UTC, NO_OFFSET, OR = "UTC", "+00:00", " or "
OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?(?:[ap]m ?)?(?:(?:utc|gmt)? ?([+-]\d\d):?(\d\d)?|z|utc|gmt)")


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
