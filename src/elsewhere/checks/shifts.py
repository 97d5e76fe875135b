"""How the columns differ between the domains."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from elsewhere.checks.balance import FEWEST_IN_A_DOMAIN
from elsewhere.checks.finding import MOST_SHOWN, Finding, drop
from elsewhere.checks.sample import SIGNIFICANT, Sample, binned
from elsewhere.core.errors import listing
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data

TELLING = 0.88  # balanced accuracy for one domain against the rest
MISSING_SHIFT, CORRELATION_SHIFT, CLEAR_CORRELATION = 0.4, 0.4, 0.1
MOST_LEVELS = 8


class Correlation(NamedTuple):
    value: float
    domain: str
    rows: int


def periods(data: Data) -> Iterator[Finding]:
    if data.timeline:
        message = f"The domains follow each other in time: {listing(data.timeline, 8)}."
        fix = "Holding out an early one trains on its future. To train on the past only, add --ordered."
        yield Finding("periods", tuple(filter(None, [data.schema.domain])), message, fix)


def giveaways(sample: Sample) -> Iterator[Finding]:
    found = {}
    for name, x in sample.columns.items():
        known = ~np.isnan(x)
        bins = 1000 if sample.is_category(name) else int(np.clip(known.sum() // 20, 2, 50))
        accuracies = _recognition(binned(x[known], bins), sample.domain[known], len(sample.data.domains))
        if accuracies.max() > TELLING:
            found[name] = f"{name} ({sample.data.domains[accuracies.argmax()]}, {accuracies.max():.0%})"
    if found:
        message = f"These columns tell a domain from the others: {listing(found.values(), MOST_SHOWN)}."
        fix = f"A model may learn the domain from them. Unless they are causes, {_try_without(found)}"
        yield Finding("reveals-domain", tuple(found), message, fix)


def _recognition(bins: Array, domain: Array, n_domains: int) -> Array:
    """For each domain, the balanced accuracy of guessing it from a bin, as learnt on the other rows."""
    counts = np.zeros((2, 2, bins.max(initial=0) + 1, n_domains))
    np.add.at(counts[0], (np.arange(len(bins)) % 2, bins, domain), 1)
    counts[1] = counts[0].sum(2, keepdims=True) - counts[0]
    own, others = counts / np.maximum(counts.sum(2, keepdims=True), 1)
    accuracies = 0.5 + ((own > others)[::-1] * (own - others)).sum((0, 1)) / 4
    return np.where(counts.sum((1, 2)).min(0) >= FEWEST_IN_A_DOMAIN, accuracies, 0)


def missing_patterns(sample: Sample) -> Iterator[Finding]:
    sizes, found = np.bincount(sample.domain), {}
    large = np.flatnonzero(sizes >= FEWEST_IN_A_DOMAIN)
    for name, x in sample.columns.items() if len(large) > 1 else ():
        counts = np.bincount(sample.domain, np.isnan(x))[large]
        shares = counts / sizes[large]
        if (
            np.ptp(shares) > MISSING_SHIFT
            and stats.chi2_contingency([counts, sizes[large] - counts]).pvalue < SIGNIFICANT
        ):
            found[name] = f"{name} ({shares.min():.0%} to {shares.max():.0%})"
    if found:
        message = f"How often a cell is missing gives the domain away: {listing(found.values(), MOST_SHOWN)}."
        fix = f"A new domain may measure other things. To see what that costs, {_try_without(found)}"
        yield Finding("missing-pattern", tuple(found), message, fix)


def relations(sample: Sample) -> Iterator[Finding]:
    """By rank correlations within each domain, and Cochran's test of whether they are all one."""
    data, target = sample.data, sample.data.schema.target
    if len(data.task.classes) == 2:
        targets = [sample.y == data.task.positive]
    else:
        targets = _levels(sample.y) if data.task.classes else [sample.y]
    large = np.flatnonzero(np.bincount(sample.domain) >= FEWEST_IN_A_DOMAIN)
    domains = {data.domains[index]: np.flatnonzero(sample.domain == index) for index in large}
    tests = [
        (name, sorted(_correlations(values, y, domains, ~np.isnan(x))))
        for name, x in sample.columns.items()
        for values in (_levels(x) if sample.is_category(name) else [x])
        for y in targets
    ]
    changed = [(name, each[0], each[-1]) for name, each in tests if _differ(each, SIGNIFICANT / len(tests))]
    found: dict[str, str] = {}
    for name, *ends in sorted(changed, key=lambda test: test[1].value - test[2].value):
        found.setdefault(name, f"{name} ({', '.join(f'{end.value:+.2f} in {end.domain}' for end in ends)})")
    if found:
        message = f"The correlation with {target} changes by domain: {listing(found.values(), MOST_SHOWN)}."
        fix = f"These may be shortcuts, which iib is made to ignore. Also {_try_without(found)}"
        yield Finding("changing-relation", tuple(found), message, fix)


def _try_without(found: dict[str, str]) -> str:
    return f"try {drop(list(found)[:MOST_SHOWN])}"


def _levels(codes: Array) -> list[Array]:
    return [codes == level for level in pd.Series(codes).value_counts().index[:MOST_LEVELS]]


def _correlations(x: Array, y: Array, domains: dict[str, Array], known: Array) -> Iterator[Correlation]:
    """For the domains in which both vary enough."""
    for name, members in domains.items():
        rows = members[known[members]]
        pair = np.array([x[rows], y[rows]], float)
        if len(rows) >= FEWEST_IN_A_DOMAIN and (pair != np.median(pair, 1, keepdims=True)).sum(1).min() >= 10:
            matrix = np.asarray(np.corrcoef(stats.rankdata(pair, axis=1)))
            yield Correlation(matrix[0, 1], name, len(rows))


def _differ(rising: list[Correlation], level: float) -> bool:
    if len(rising) < 2:
        return False
    low, high = rising[0].value, rising[-1].value
    if not ((low < -CLEAR_CORRELATION and high > CLEAR_CORRELATION) or high - low > CORRELATION_SHIFT):
        return False
    z = np.arctanh(np.clip([each.value for each in rising], -0.999, 0.999))
    weight = np.array([(each.rows - 3) / 1.06 for each in rising])
    spread = (weight * (z - np.average(z, weights=weight)) ** 2).sum()
    return bool(stats.chi2.sf(spread, len(z) - 1) < level)
