"""Columns whose relation to the target changes from domain to domain."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy import stats

from elsewhere.checks.balance import FEWEST_IN_A_DOMAIN, large_domains
from elsewhere.checks.finding import MOST_SHOWN
from elsewhere.checks.sample import SIGNIFICANT, Sample
from elsewhere.core.errors import listing
from elsewhere.core.finding import Finding
from elsewhere.core.types import Array

CORRELATION_SHIFT, CLEAR_CORRELATION, STRONGEST = 0.4, 0.1, 0.95
MOST_LEVELS = 8
FEWEST_UNUSUAL = 10  # rows that differ from the median
BATCH_CELLS = 2**20


def changes(sample: Sample) -> Iterator[Finding]:
    """By rank correlations within each domain, and Cochran's test of whether they are all one.

    A correlation also shrinks where a category or a class is rare, though the relation is the same. So a
    change must remain when that is undone.
    """
    data, large = sample.data, large_domains(sample.data, np.bincount(sample.domain))
    if len(large) < 2 or not sample.columns:
        return
    names, (correlations, sizes, variety) = _in_domains(sample, large)
    evened = (correlations / np.sqrt(variety)).clip(-1, 1)
    low, high = np.fmin.reduce(correlations, axis=1), np.fmax.reduce(correlations, axis=1)
    reverses = (low < -CLEAR_CORRELATION) & (high > CLEAR_CORRELATION)
    spread = np.minimum(high - low, np.fmax.reduce(evened, axis=1) - np.fmin.reduce(evened, axis=1))
    changed = np.flatnonzero(reverses | (spread > CORRELATION_SHIFT))
    chances = np.maximum(
        _chance_of_spread(correlations[changed], sizes[changed]),
        _chance_of_spread(evened[changed], (sizes * variety)[changed]),
    )
    changed = changed[chances < SIGNIFICANT / max(len(names), 1)]
    found: dict[str, str] = {}
    for test in changed[np.argsort((low - high)[changed], kind="stable")]:
        each = correlations[test]
        ends = (
            f"{each[i]:+.2f} in {data.domains[large[i]]!r}" for i in (np.nanargmin(each), np.nanargmax(each))
        )
        found.setdefault(names[test], f"{names[test]} ({', '.join(ends)})")
    if found:
        shown = listing(found.values(), MOST_SHOWN)
        message = f"The correlation with {data.schema.target} changes by domain: {shown}."
        fix = (
            "Such a column may be a shortcut, or a cause that acts differently. A new domain may differ "
            "again."
        )
        yield Finding("changing-relation", tuple(found), message, fix)


def _in_domains(sample: Sample, domains: Array) -> tuple[list[str], Array]:
    """Each test's column, and what `_rank_correlations` gives for it, `[3, tests, domains]`.

    A test pairs a column, or two of its categories, with the target, or two of its classes.
    """
    task = sample.data.task
    if len(task.classes) == 2:
        targets = [(sample.y == task.positive).astype(float)]
    else:
        targets = _contrasts(sample.y) if task.classes else [sample.y]
    inputs = (
        (name, values)
        for name, x in sample.columns.items()
        for values in (_contrasts(x) if sample.is_category(name) else [x])
    )
    names, found = list[str](), [np.zeros((3, 0, len(domains)))]
    while batch := list(islice(inputs, BATCH_CELLS // len(sample.y) + 1)):
        x = np.array([values for _, values in batch], float)
        for y in targets:
            names += [name for name, _ in batch]
            parts = ((sample.domain == domain) & ~np.isnan(y) for domain in domains)
            found.append(np.stack([_rank_correlations(x[:, rows], y[rows]) for rows in parts], axis=-1))
    return names, np.concatenate(found, axis=1)


def _contrasts(codes: Array) -> list[Array]:
    """For each frequent code, 1 where a row has it, 0 where it has the most frequent, and else missing.

    Against all the rest, a code's correlation would depend on what the rest are in each domain.
    """
    levels, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    frequent = levels[np.argsort(-counts, kind="stable")[:MOST_LEVELS]]
    return [np.select([codes == level, codes == frequent[0]], [1, 0], np.nan) for level in frequent[1:]]


def _rank_correlations(x: Array, y: Array) -> Array:
    """For inputs `[inputs, rows]`: the correlations, their numbers of rows, and their variety, `[3, inputs]`.

    An input's missing rows are left out. A correlation is NaN unless both sides vary enough. The variety is
    the share of the ranks' variance that ties leave, on both sides together.
    """
    if len(y) < FEWEST_IN_A_DOMAIN:
        return np.full((3, len(x)), np.nan)
    is_known = ~np.isnan(x)
    known, sizes = is_known.astype(float), is_known.sum(1)
    filled = np.where(is_known, x, np.inf)
    x_ranks = (stats.rankdata(filled, axis=1) - (sizes[:, None] + 1) / 2) * known
    y_ranks = stats.rankdata(y) - (len(y) + 1) / 2
    y_spread = known @ y_ranks**2 - (known @ y_ranks) ** 2 / np.maximum(sizes, 1)

    x_median = np.take_along_axis(np.sort(filled), sizes[:, None] // 2, axis=1)
    unusual = np.minimum((is_known & (x != x_median)).sum(1), known @ (y != np.sort(y)[len(y) // 2]))
    varies = (sizes >= FEWEST_IN_A_DOMAIN) & (unusual >= FEWEST_UNUSUAL) & (y_spread > 0.1)
    x_spread = np.where(varies, (x_ranks**2).sum(1), np.nan)
    variety = 12 * x_spread / sizes.clip(1) ** 3 * 12 * y_ranks.var() / len(y) ** 2
    return np.stack([x_ranks @ y_ranks / np.sqrt(x_spread * y_spread), sizes, variety])


def _chance_of_spread(correlations: Array, sizes: Array) -> Array:
    """Cochran's p-value for each row of correlations, on Fisher's scale."""
    is_known = ~np.isnan(correlations)
    z = np.arctanh(np.nan_to_num(correlations).clip(-STRONGEST, STRONGEST))
    weights = np.where(is_known, np.maximum(sizes - 3, 1), 0) / 1.06
    mean = (weights * z).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
    return np.asarray(stats.chi2.sf((weights * (z - mean) ** 2).sum(1), is_known.sum(1) - 1))
