"""How the columns differ between the domains."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from elsewhere.checks.balance import FEWEST_IN_A_DOMAIN
from elsewhere.checks.finding import Finding, drop
from elsewhere.checks.sample import SIGNIFICANT, Sample, binned
from elsewhere.core.errors import listing
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data

TELLING = 0.88  # balanced accuracy for one domain against the rest
MISSING_SHIFT, CORRELATION_SHIFT, CLEAR_CORRELATION = 0.4, 0.4, 0.1
MOST_LEVELS, MOST_SHOWN = 8, 6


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
    classes, target = sample.data.task.classes, sample.data.schema.target
    targets = (
        [sample.y == sample.data.task.positive]
        if len(classes) == 2
        else _levels(sample.y)
        if classes
        else [sample.y]
    )
    tests = [
        (name, *_correlations(values, y, sample.domain, ~np.isnan(x)))
        for name, x in sample.columns.items()
        for values in (_levels(x) if sample.is_category(name) else [x])
        for y in targets
    ]
    found: dict[str, str] = {}
    for name, correlation, size in sorted(
        tests, key=lambda test: test[1].min() - test[1].max() if len(test[1]) else 0
    ):
        if len(size) < 2 or name in found:
            continue
        z, weight = np.arctanh(correlation.clip(-0.999, 0.999)), (size - 3) / 1.06
        spread = (weight * (z - np.average(z, weights=weight)) ** 2).sum()
        low, high = correlation.min(), correlation.max()
        reverses = low < -CLEAR_CORRELATION and high > CLEAR_CORRELATION
        if (reverses or high - low > CORRELATION_SHIFT) and stats.chi2.sf(
            spread, len(z) - 1
        ) < SIGNIFICANT / len(tests):
            ends = (
                f"{correlation[end]:+.2f} in {sample.data.domains[end]}"
                for end in map(int, correlation.sort_values().index[[0, -1]])
            )
            found[name] = f"{name} ({', '.join(ends)})"
    if found:
        message = f"The correlation with {target} changes by domain: {listing(found.values(), MOST_SHOWN)}."
        fix = f"These may be shortcuts, which iib is made to ignore. Also {_try_without(found)}"
        yield Finding("changing-relation", tuple(found), message, fix)


def _try_without(found: dict[str, str]) -> str:
    return f"try {drop(list(found)[:MOST_SHOWN])}"


def _levels(codes: Array) -> list[Array]:
    return [codes == level for level in pd.Series(codes).value_counts().index[:MOST_LEVELS]]


def _correlations(x: Array, y: Array, domain: Array, known: Array) -> tuple[pd.Series, pd.Series]:
    """With the number of rows, for the domains in which both vary enough."""
    correlations, sizes = {}, {}
    for index in np.unique(domain[known]):
        rows = known & (domain == index)
        pair = [values[rows].astype(float) for values in (x, y)]
        if rows.sum() >= FEWEST_IN_A_DOMAIN and all((v != np.median(v)).sum() >= 10 for v in pair):
            correlations[index], sizes[index] = float(stats.spearmanr(pair[0], pair[1]).statistic), rows.sum()
    return pd.Series(correlations, dtype=float), pd.Series(sizes, dtype=float)
