"""How the columns differ between the domains."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from elsewhere.checks.balance import FEWEST_IN_A_DOMAIN, large_domains
from elsewhere.checks.finding import MOST_SHOWN
from elsewhere.checks.sample import SIGNIFICANT, Sample, binned
from elsewhere.core.errors import listing
from elsewhere.core.finding import Finding
from elsewhere.core.types import Array

TELLING = 0.88  # balanced accuracy for one domain against the rest
MISSING_SHIFT = 0.4


def giveaways(sample: Sample) -> Iterator[Finding]:
    found = {}
    for name, x in sample.columns.items():
        known = ~np.isnan(x)
        bins = 1000 if sample.is_category(name) else int(np.clip(known.sum() // 20, 2, 50))
        accuracies = _recognition(binned(x[known], bins), sample.domain[known], len(sample.data.domains))
        if accuracies.max() > TELLING:
            found[name] = f"{name} ({sample.data.domains[accuracies.argmax()]!r}, {accuracies.max():.0%})"
    if found:
        message = f"These columns tell a domain from the others: {listing(found.values(), MOST_SHOWN)}."
        fix = "A new domain may have values that no model has seen. The held-out scores include that cost."
        yield Finding("reveals-domain", tuple(found), message, fix)


def _recognition(bins: Array, domain: Array, n_domains: int) -> Array:
    """For each domain, the balanced accuracy of guessing it from a bin, as learnt on the other rows."""
    shape = 2, bins.max(initial=0) + 1, n_domains
    cell = np.ravel_multi_index((np.arange(len(bins)) % 2, bins, domain), shape)
    inside = np.bincount(cell, minlength=np.prod(shape)).reshape(shape)
    counts = np.stack([inside, inside.sum(2, keepdims=True) - inside])
    own, others = counts / np.maximum(counts.sum(2, keepdims=True), 1)
    accuracies = 0.5 + ((own > others)[::-1] * (own - others)).sum((0, 1)) / 4
    return np.where(counts.sum((1, 2)).min(0) >= FEWEST_IN_A_DOMAIN, accuracies, 0)


def missing_patterns(sample: Sample) -> Iterator[Finding]:
    sizes, found = np.bincount(sample.domain), {}
    large = large_domains(sample.data, sizes)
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
        fix = "A new domain may measure other things. The held-out scores include that cost."
        yield Finding("missing-pattern", tuple(found), message, fix)
