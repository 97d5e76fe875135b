"""Conformal quantiles that allow for sites: what intervals and sets of labels have in common.

Each inner row has a *score*, which says how far its interval or set would have to reach to hold its outcome.
A quantile of the scores then holds that share of the outcomes at a new domain.
"""

from decimal import ROUND_UP, Context
from numbers import Real

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.privacy import FEWEST_PEOPLE, n_people
from elsewhere.core.types import Array
from elsewhere.model.stages.stage import InnerPredictions

LEVELS = np.sort([*np.arange(1, 100) / 100, 0.975, 0.995, 0.999])  # part of the stored format
USUAL_LEVEL = 0.9  # the level that reports give
NARROWEST_TAIL = 0.1  # as a share of the tail that a level leaves, so that one wild score sets no quantile

Quantiles = tuple[float, ...]  # one for each of the `LEVELS`, as far as there were rows enough to tell


def conformal_quantiles(scores: Array, inner: InnerPredictions) -> Quantiles:
    """Return, for each level, the score that this share of a new domain's rows should not exceed.

    Every domain counts equally, since the next site is like a domain and not like a row.
    """
    domains, weight, shares = inner.by_domain(), inner.weight_or_ones, inner.shares
    # The next row counts as one more score, of unknown size.
    levels = LEVELS * (1 + 1 / inner.effective_rows)
    levels = levels[levels <= 1 + 1e-9]
    # So does the next domain, as far as a domain's scores go together.
    by_domain = [(scores[own], weight[own]) for own in domains]
    alike = _correlations(by_domain, weighted_quantiles(scores, shares, levels))
    raised = np.minimum(levels * (1 + alike / len(domains)), 1 - (1 - levels) * NARROWEST_TAIL)
    found = [_blurred(each, scores, inner.subject) for each in weighted_quantiles(scores, shares, raised)]
    return tuple(np.maximum.accumulate(found).tolist())


def weighted_quantiles(values: Array, weight: Array, shares: Array) -> Array:
    """Return, for each share, the least value at or below which that share of the weight lies.

    >>> weighted_quantiles(np.array([10, 20, 30]), np.array([1, 1, 2]), np.array([0.5, 0.6])).tolist()
    [20, 30]
    """
    order = np.argsort(values)
    reached = weight[order].cumsum() / weight.sum() + 1e-9
    return np.asarray(values[order][np.searchsorted(reached, shares.clip(max=1))])


def reaches(quantiles: Quantiles, level: float) -> bool:
    """Return whether there were scores enough for a quantile at this level."""
    return bool(quantiles) and bool(level <= LEVELS[len(quantiles) - 1])


def quantile_at(quantiles: Quantiles, level: float) -> float:
    """Return the quantile at any level, or raise an `InputError` for one that is no share or out of reach."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"An interval's level is a share between 0 and 1, such as 0.9, not {level!r}.")
    if not reaches(quantiles, level):
        raise InputError(
            f"The model has too few held-out errors for an interval of {level:g}. "
            f"The highest level that it can give is {LEVELS[len(quantiles) - 1]:g}."
        )
    return float(np.interp(level, [0, *LEVELS[: len(quantiles)]], [0, *quantiles]))


def _blurred(quantile: float, scores: Array, subject: Array | None) -> float:
    """Return a quantile, rounded up to two digits if fewer than five people's scores are as large."""
    if quantile == 0 or n_people(scores >= quantile, subject) >= FEWEST_PEOPLE:
        return float(quantile)
    return float(Context(prec=2, rounding=ROUND_UP).create_decimal_from_float(float(quantile)))


def _correlations(domains: list[tuple[Array, Array]], quantiles: Array) -> Array:
    """Return, for each quantile, the correlation between two rows of one domain in being within it.

    Each domain comes as its rows' scores and their weights.
    """
    if len(domains) < 2:
        return np.zeros(len(quantiles))
    shares = np.array([np.average(scores <= quantiles[:, None], 1, weight) for scores, weight in domains])
    by_luck = np.mean([weight @ weight / weight.sum() ** 2 for _, weight in domains])
    by_row = shares.mean(0) * (1 - shares.mean(0))
    return np.asarray((shares.var(0, ddof=1) / by_row.clip(1e-9) - by_luck).clip(0, 1))
