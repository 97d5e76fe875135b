"""Columns whose relation to the target changes from domain to domain."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy import stats

from elsewhere.checks.balance import FEWEST_IN_A_DOMAIN
from elsewhere.checks.finding import MOST_SHOWN, Finding, try_without
from elsewhere.checks.sample import SIGNIFICANT, Sample
from elsewhere.core.errors import listing
from elsewhere.core.types import Array

CORRELATION_SHIFT, CLEAR_CORRELATION = 0.4, 0.1
MOST_LEVELS = 8
FEWEST_UNUSUAL = 10  # rows that differ from the median
BATCH_CELLS = 2**20


def changes(sample: Sample) -> Iterator[Finding]:
    """By rank correlations within each domain, and Cochran's test of whether they are all one."""
    data, large = sample.data, np.flatnonzero(np.bincount(sample.domain) >= FEWEST_IN_A_DOMAIN)
    if len(large) < 2 or not sample.columns:
        return
    names, correlations, sizes = _in_domains(sample, [np.flatnonzero(sample.domain == i) for i in large])
    low, high = np.fmin.reduce(correlations, axis=1), np.fmax.reduce(correlations, axis=1)
    reverses = (low < -CLEAR_CORRELATION) & (high > CLEAR_CORRELATION)
    changed = np.flatnonzero(reverses | (high - low > CORRELATION_SHIFT))
    changed = changed[
        _chance_of_spread(correlations[changed], sizes[changed]) < SIGNIFICANT / max(len(names), 1)
    ]
    found: dict[str, str] = {}
    for test in changed[np.argsort((low - high)[changed], kind="stable")]:
        each = correlations[test]
        ends = (
            f"{each[i]:+.2f} in {data.domains[large[i]]}" for i in (np.nanargmin(each), np.nanargmax(each))
        )
        found.setdefault(names[test], f"{names[test]} ({', '.join(ends)})")
    if found:
        shown = listing(found.values(), MOST_SHOWN)
        message = f"The correlation with {data.schema.target} changes by domain: {shown}."
        fix = f"These may be shortcuts, which iib is made to ignore. Also {try_without(found)}"
        yield Finding("changing-relation", tuple(found), message, fix)


def _in_domains(sample: Sample, domains: list[Array]) -> tuple[list[str], Array, Array]:
    """Each test's column, and its correlations and numbers of rows, `[tests, domains]`.

    A test pairs a column, or one of its categories, with the target, or one of its classes.
    """
    task = sample.data.task
    if len(task.classes) == 2:
        targets = np.array([sample.y == task.positive])
    else:
        targets = np.array(_levels(sample.y) if task.classes else [sample.y], float)
    inputs = (
        (name, values)
        for name, x in sample.columns.items()
        for values in (_levels(x) if sample.is_category(name) else [x])
    )
    names, found = list[str](), [np.zeros((2, 0, len(domains)))]
    while batch := list(islice(inputs, BATCH_CELLS // len(sample.y) + 1)):
        names += [name for name, _ in batch for _ in targets]
        x = np.array([values for _, values in batch], float)
        by_domain = [_rank_correlations(x[:, rows], targets[:, rows]) for rows in domains]
        found.append(np.stack(by_domain, axis=-1).reshape(2, -1, len(domains)))
    correlations, sizes = np.concatenate(found, axis=1)
    return names, correlations, sizes


def _levels(codes: Array) -> list[Array]:
    """For each of the most frequent codes, 1 where a row has it. Missing cells stay missing."""
    is_missing = np.isnan(codes)
    levels, counts = np.unique(codes[~is_missing], return_counts=True)
    frequent = levels[np.argsort(-counts, kind="stable")[:MOST_LEVELS]]
    return [np.where(is_missing, np.nan, codes == level) for level in frequent]


def _rank_correlations(x: Array, y: Array) -> Array:
    """The correlations and their numbers of rows, `[2, inputs, targets]`, from `[inputs or targets, rows]`.

    An input's missing rows are left out. A correlation is NaN unless both sides vary enough.
    """
    is_known = ~np.isnan(x)
    known, sizes = is_known.astype(float), is_known.sum(1, keepdims=True)
    filled = np.where(is_known, x, np.inf)
    x_ranks = (stats.rankdata(filled, axis=1) - (sizes + 1) / 2) * known
    y_ranks = stats.rankdata(y, axis=1) - (y.shape[1] + 1) / 2
    y_spread = known @ (y_ranks**2).T - (known @ y_ranks.T) ** 2 / np.maximum(sizes, 1)
    spreads = (x_ranks**2).sum(1, keepdims=True) * y_spread

    x_median = np.take_along_axis(np.sort(filled), sizes // 2, axis=1)
    x_unusual = (is_known & (x != x_median)).sum(1, keepdims=True)
    y_unusual = known @ (y != np.sort(y)[:, [y.shape[1] // 2]]).T
    varies = (
        (sizes >= FEWEST_IN_A_DOMAIN)
        & (np.minimum(x_unusual, y_unusual) >= FEWEST_UNUSUAL)
        & (y_spread > 0.1)
    )
    correlations = x_ranks @ y_ranks.T / np.sqrt(np.where(varies, spreads, np.nan))
    return np.stack([correlations, sizes * varies])


def _chance_of_spread(correlations: Array, sizes: Array) -> Array:
    """Cochran's p-value for each row of correlations, on Fisher's scale."""
    is_known = ~np.isnan(correlations)
    z, weights = np.arctanh(np.nan_to_num(correlations).clip(-0.999, 0.999)), is_known * (sizes - 3) / 1.06
    mean = (weights * z).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
    return np.asarray(stats.chi2.sf((weights * (z - mean) ** 2).sum(1), is_known.sum(1) - 1))
