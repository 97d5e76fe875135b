"""What reading found that changes the design of a comparison, and how to overrule it."""

import shlex
from collections.abc import Iterator

import numpy as np

from elsewhere.core.errors import listing
from elsewhere.core.finding import Finding
from elsewhere.data.dataset import Data


def identifiers(data: Data) -> Iterator[Finding]:
    """Yield a finding for each identifier that was left out of the inputs, or became the group."""
    group = data.schema.group if data.group_is_inferred else None
    for name in dict.fromkeys([*data.identifiers, *filter(None, [group])]):
        keep = f"If it is a real predictor, add --keep {shlex.quote(name)}"
        if name != group:
            yield Finding("identifier", (name,), f"{name} is an identifier, so it is no input.", keep)
            continue
        message = f"{name} is an identifier, so it is no input, and the rows that share it are a group."
        fix = "A group is never split between training and testing. To allow that, add --group none"
        yield Finding("identifier", (name,), message, f"{fix}. {keep}" if name in data.identifiers else fix)


def copies(data: Data) -> Iterator[Finding]:
    """Yield a finding for copies within domains, and one for copies across them."""
    if data.copies is None:
        return
    in_domains = len(np.unique(data.copies * len(data.domains) + data.domain))
    if within := len(data) - in_domains:
        message = f"{within:,} rows repeat an earlier row of their domain."
        fix = "Splits keep the copies together. If they were saved twice by mistake, remove them."
        yield Finding("duplicates", (), message, fix)
    if across := in_domains - len(np.unique(data.copies)):
        message = f"{across:,} rows repeat a row of another domain, so copies are held out with a domain."
        yield Finding("duplicates", (), message, "If new sites will repeat known rows too, add --group none")


def periods(data: Data) -> Iterator[Finding]:
    """Yield a finding if the domains are periods, for a comparison that scores each from its past."""
    if data.timeline:
        message = f"The domains follow each other in time: {listing(data.timeline, 8)}."
        fix = "Each is scored from its past. To train on later domains too, add --no-ordered"
        yield Finding("periods", tuple(filter(None, [data.schema.domain])), message, fix)


def shared_time(data: Data) -> Iterator[Finding]:
    """Yield a finding if reading found a time that the domains share."""
    if data.time and data.time.is_inferred:
        message = (
            f"By {data.time.name}, other domains' rows of the same time predict a domain's target. So models "
            "are trained on the past, and scored on what follows."
        )
        fix = "If you will predict for times that the training sites cover, add --time none"
        yield Finding("shared-dates", (data.time.name,), message, fix)
