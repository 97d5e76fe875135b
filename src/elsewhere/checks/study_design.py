"""Findings about a comparison's design: what reading has decided, and where rows are too few to score."""

from collections.abc import Iterator

import numpy as np

from elsewhere.checks.sample import FEWEST_IN_A_DOMAIN
from elsewhere.core.errors import listing
from elsewhere.core.finding import Finding
from elsewhere.core.phrasing import option, quoting
from elsewhere.data.dataset import Data
from elsewhere.targets import Classification

FEWEST_IN_A_CLASS = 10
DOMINANT = 0.85  # the share of the commonest class


def identifiers(data: Data) -> Iterator[Finding]:
    """Yield a finding for each identifier that was left out of the inputs, or became the group."""
    group = data.schema.group if data.group_is_inferred else None
    for name in dict.fromkeys([*data.identifiers, *filter(None, [group])]):
        keep = f"If it is a real predictor, add {option('keep', name)}"
        if name != group:
            yield Finding("identifier", (name,), f"{name} is an identifier, so it is no input.", keep)
            continue
        message = f"{name} is an identifier, so it is no input, and the rows that share it are a group."
        fix = f"A group is never split between training and testing. To allow that, add {_no('group')}"
        yield Finding("identifier", (name,), message, f"{fix}. {keep}" if name in data.identifiers else fix)


def copies(data: Data) -> Iterator[Finding]:
    """Yield a finding for copies within domains, and another for copies across them."""
    if data.copies is None:
        return
    in_domains = len(np.unique(data.copies * len(data.domains) + data.domain))
    if within := len(data) - in_domains:
        message = f"{within:,} rows repeat an earlier row of their domain."
        fix = "Splits keep the copies together. If they were saved twice by mistake, remove them."
        yield Finding("duplicates", (), message, fix)
    if across := in_domains - len(np.unique(data.copies)):
        message = f"{across:,} rows repeat a row of another domain, so copies are held out with a domain."
        fix = f"If new sites will repeat known rows too, add {_no('group')}"
        yield Finding("duplicates", (), message, fix)


def periods(data: Data) -> Iterator[Finding]:
    """Yield a finding if the domains are periods, for a comparison that scores each from its past."""
    if data.timeline:
        message = f"The domains follow each other in time: {listing(data.timeline, 8)}."
        fix = f"Each is scored from its past. To train on later domains too, add {option('ordered', False)}"
        yield Finding("periods", _domain_column(data), message, fix)


def shared_time(data: Data) -> Iterator[Finding]:
    """Yield a finding if reading found a time that the domains share."""
    if data.time and data.time.is_inferred:
        message = (
            f"By {data.time.name}, other domains' rows of the same time predict a domain's target. So models "
            "are trained on the past, and scored on what follows."
        )
        fix = f"If you will predict for times that the training sites cover, add {_no('time')}"
        yield Finding("shared-dates", (data.time.name,), message, fix)


def rare_outcome(data: Data) -> Iterator[Finding]:
    """Yield a finding if nearly all rows are of one class."""
    if not isinstance(data.target, Classification):
        return
    shares, column = data.target.usual_prediction(data.y), data.schema.target
    if shares.max() >= DOMINANT:
        message = f"{shares.max():.1%} of the rows have {column} = {data.target.classes[shares.argmax()]}."
        fix = f"A constant has an accuracy of {shares.max():.3f}, so AUROC and log-loss tell more."
        yield Finding("rare-outcome", (column,), message, fix)


def tiny_domains(data: Data) -> Iterator[Finding]:
    """Yield a finding if some domains have too few rows to score well."""
    if tiny := [f"{name!r} ({size})" for name, size in data.sizes.items() if size < FEWEST_IN_A_DOMAIN]:
        message = f"Some domains have few rows: {listing(tiny, 8)}. Their scores are noisy."
        yield Finding("tiny-domain", _domain_column(data), message, "Merge them with others, or add rows.")


def tiny_classes(data: Data) -> Iterator[Finding]:
    """Yield a finding if some domains that are large enough have too few rows of a class."""
    if not isinstance(data.target, Classification):
        return
    counts = data.class_counts
    rare = [
        f"{name!r} has {counts[domain, index] or 'none'} of class {label!r}"
        for domain, name in enumerate(data.domains)
        for index, label in enumerate(data.target.classes)
        if counts[domain, index] < FEWEST_IN_A_CLASS and data.sizes[name] >= FEWEST_IN_A_DOMAIN
    ]
    if rare:
        fix = "Read those domains' scores with care, or merge rare classes."
        if data.task_is_a_guess and data.target.width > 2:
            fix += f" If they are amounts, use {option('task', 'regression')}."
        message = quoting(
            f"Some classes are rare or absent: {listing(rare, 6)}.",
            stored=f"Some classes have fewer than {FEWEST_IN_A_CLASS} rows in a domain.",
        )
        yield Finding("tiny-class", (data.schema.target,), message, fix)


def _no(name: str) -> str:
    """Return the option that turns off what reading has inferred."""
    return option(name, "none")


def _domain_column(data: Data) -> tuple[str, ...]:
    return (data.schema.domain,) if data.schema.domain else ()
