"""How rows and labels are spread over the domains.

What reading found that changes the design of a comparison, and how to overrule it.
"""

import shlex
from collections.abc import Iterator

import numpy as np
from scipy import stats

from elsewhere.checks.sample import SIGNIFICANT
from elsewhere.core.errors import listing
from elsewhere.core.finding import Finding
from elsewhere.core.phrasing import number, quoting
from elsewhere.core.privacy import FEWEST_PEOPLE, count_people
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data

FEWEST_IN_A_DOMAIN, FEWEST_IN_A_CLASS = 30, 10
DOMINANT = 0.85  # the share of the commonest class
# Standard deviations between domains. The last is in units of that within them. All are about as large.
LOG_ODDS_SHIFT, SHARE_SHIFT, MEAN_SHIFT = 0.9, 0.2, 0.5


def large_domains(data: Data, sizes: Array) -> Array:
    """Return the domains that have enough rows to be compared, and enough people to be described."""
    people = count_people(data.domain, data.subject, len(sizes))
    return np.flatnonzero((sizes >= FEWEST_IN_A_DOMAIN) & (people >= FEWEST_PEOPLE))


def sizes(data: Data) -> Iterator[Finding]:
    """Yield findings of domains, and of classes within a domain, that have too few rows to score well."""
    tiny = [f"{name!r} ({size})" for name, size in data.sizes.items() if size < FEWEST_IN_A_DOMAIN]
    if tiny:
        message = f"Some domains have few rows: {listing(tiny, 8)}. Their scores are noisy."
        yield Finding(
            "tiny-domain", _named(data.schema.domain), message, "Merge them with others, or add rows."
        )
    if not data.target.classes:
        return
    counts, target = data.class_counts, data.schema.target
    rare = [
        f"{name!r} has {counts[domain, index] or 'none'} of class {label!r}"
        for domain, name in enumerate(data.domains)
        for index, label in enumerate(data.target.classes)
        if counts[domain, index] < FEWEST_IN_A_CLASS and data.sizes[name] >= FEWEST_IN_A_DOMAIN
    ]
    if rare:
        fix = "Read those domains' scores with care, or merge rare classes."
        if data.task_is_a_guess and counts.shape[1] > 2:
            fix += " If they are amounts, use --task regression."
        message = quoting(
            f"Some classes are rare or absent: {listing(rare, 6)}.",
            stored=f"Some classes have fewer than {FEWEST_IN_A_CLASS} rows in a domain.",
        )
        yield Finding("tiny-class", (target,), message, fix)


def rare_outcome(data: Data) -> Iterator[Finding]:
    """Yield a finding if nearly all rows are of one class."""
    if not data.target.classes:
        return
    shares, target = data.class_counts.sum(0) / len(data), data.schema.target
    if shares.max() >= DOMINANT:
        usual = data.target.classes[shares.argmax()]
        message = f"{shares.max():.1%} of the rows have {target} = {usual}."
        fix = f"A constant has an accuracy of {shares.max():.3f}, so AUROC and log-loss tell more."
        yield Finding("rare-outcome", (target,), message, fix)


def label_shift(data: Data) -> Iterator[Finding]:
    """Yield a finding if the target differs much between the domains that are large enough to tell."""
    sizes, target = np.bincount(data.domain), data.schema.target
    large = large_domains(data, sizes)
    if len(large) < 2:
        return
    if data.target.classes:
        counts = data.class_counts[large]
        shares = counts / sizes[large, None]
        label = data.target.positive if shares.shape[1] == 2 else shares.std(0).argmax()
        values, what = shares[:, label], f"The share of {target} = {data.target.classes[label]}"
        events, others = counts[:, label] + 0.5, sizes[large] - counts[:, label] + 0.5
        shifted = _is_spread(np.log(events / others), 1 / events + 1 / others, LOG_ODDS_SHIFT)
        shifted |= _is_spread(values, events * others / (events + others) ** 3, SHARE_SHIFT)
    else:
        groups = [data.y[data.domain == index] for index in large]
        values, what = np.array([group.mean() for group in groups]), f"The mean of {target}"
        within = np.mean([group.var() for group in groups]) or data.y.var() * 1e-9 or 1
        shifted = _is_spread(values / np.sqrt(within), 1 / sizes[large], MEAN_SHIFT)
    if shifted:
        written = [f"{value:.0%}" if data.target.classes else number(value, 4) for value in values]
        ends = (
            f"{written[end]} in {data.domains[large[end]]!r}" for end in (values.argmin(), values.argmax())
        )
        fix = (
            "Unless the columns explain that, predictions will be off at a new domain: see the report's "
            "calibration."
        )
        yield Finding("label-shift", (target,), f"{what} runs from {' to '.join(ends)}.", fix)


def _is_spread(values: Array, variances: Array, least: float) -> bool:
    """Whether the values deviate by more than `least`, beyond their sampling `variances`."""
    misfit = np.sum((values - np.average(values, weights=1 / variances)) ** 2 / variances)
    is_real = stats.chi2.sf(misfit, len(values) - 1) < SIGNIFICANT
    return bool(is_real and values.var(ddof=1) - variances.mean() > least**2)


def _named(column: str | None) -> tuple[str, ...]:
    return (column,) if column else ()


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
