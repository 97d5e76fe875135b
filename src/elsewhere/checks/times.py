"""Domains that follow each other in time, or share it."""

import shlex
from collections.abc import Iterator

import numpy as np
import pandas as pd

from elsewhere.core.errors import listing
from elsewhere.core.finding import Finding
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data

FEWEST_DAYS = 10
# Dates that span longer are probably of births. Fewer shared ones count if the target moves with them.
MOSTLY_SHARED, LONGEST_DAYS = 0.9, 15 * 365
PARTLY_SHARED, LINKED = 0.3, 0.2


def periods(data: Data) -> Iterator[Finding]:
    if data.timeline:
        message = f"The domains follow each other in time: {listing(data.timeline, 8)}."
        fix = "Holding out an early one trains on its future. To train on the past only, add --ordered."
        yield Finding("periods", tuple(filter(None, [data.schema.domain])), message, fix)


def shared_dates(data: Data) -> Iterator[Finding]:
    """For the column of dates that the domains share most."""
    if data.time or data.timeline:
        return
    shares = {name: _shared(data, days) for name, days in data.dates.items()}
    if any(shares.values()):
        name = max(shares, key=shares.__getitem__)
        message = (
            f"The domains share their dates: by {name}, {shares[name]:.0%} of the rows are from a day that "
            "another domain has too."
        )
        fix = (
            "A model may learn those days from the other domains, and do worse on later ones. "
            f"To score it on the future, add --time {shlex.quote(name)}"
        )
        yield Finding("shared-dates", (name,), message, fix)


def _shared(data: Data, days: Array) -> float:
    """The share of the rows whose day another domain has, or 0 if that is no cause for doubt."""
    y = data.y == data.task.positive if data.task.classes else data.y
    rows = pd.DataFrame({"day": np.floor(days), "domain": data.domain, "y": y.astype(float)}).dropna()
    if rows["day"].nunique() < FEWEST_DAYS:
        return 0.0
    share = float((rows.groupby("day")["domain"].transform("nunique") > 1).mean())
    if share >= MOSTLY_SHARED and np.ptp(rows["day"].to_numpy()) <= LONGEST_DAYS:
        return share
    return share if share >= PARTLY_SHARED and _moves_together(rows) else 0.0


def _moves_together(rows: pd.DataFrame) -> bool:
    """Whether a domain's target on a day goes with the other domains' on that day."""
    centred = rows["y"] - rows.groupby("domain")["y"].transform("mean")
    own = centred.groupby([rows["day"], rows["domain"]]).mean()
    by_day = own.groupby("day")
    others = ((by_day.transform("sum") - own) / (by_day.transform("size") - 1)).dropna()
    if min(others.nunique(), own[others.index].nunique()) < 2:
        return False
    return bool(own.corr(others) > max(LINKED, 5 / np.sqrt(len(others))))
