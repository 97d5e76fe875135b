"""Whether rows that share a key, such as a day or an ID, tell each other's targets across domains."""

import numpy as np
import pandas as pd

from elsewhere.core.types import Array
from elsewhere.data.dataset import Data

MOST_CLASSES = 10
LEAST_EXPLAINED = 0.02  # of the variance; less would flatter an RMSE by under 1%
CLEAR, WIDESPREAD = 4, 2  # in standard errors, over pairs of domains and over keys


def targets_as_numbers(data: Data) -> Array:
    """Return `[rows, outputs]`: a regression's target less its wildest values, or the commonest classes."""
    if not data.task.classes:
        low, high = np.quantile(data.y, [0.005, 0.995])
        return (data.y.clip(low, high) if low < high else data.y)[:, None]
    commonest = np.argsort(-np.bincount(data.y), kind="stable")[:MOST_CLASSES]
    return np.asarray(data.y[:, None] == commonest[: 1 if len(commonest) == 2 else None], float)


def centred(values: Array, domain: Array) -> Array:
    """Subtract each domain's means from the columns of `values`. A missing value becomes zero."""
    frame = pd.DataFrame(values)
    return (frame - frame.groupby(domain).transform("mean")).fillna(0).to_numpy()


def explained_by_others(residuals: Array, key: Array, domain: Array) -> float:
    """Return the share of the residuals' variance that other domains' rows with the same key explain.

    The share is zero if it is too small to matter, or if chance or a few keys could have caused it.

    Args:
        residuals: `[rows, outputs]`, with a mean of zero in each domain.
        key: a number for each row, or NaN for a row that is linked to none.
        domain: each row's domain.
    """
    known = ~np.isnan(key)
    keys = np.unique(key[known], return_inverse=True)[1]
    n_domains = domain.max() + 1
    cells, cell = np.unique(keys * n_domains + domain[known], return_inverse=True)
    key_of_cell, sizes = cells // n_domains, np.bincount(cell)

    def by_key(values: Array) -> Array:
        return np.bincount(key_of_cell, values)

    shares = [0.0]
    for residual in residuals.T if known.any() else ():
        sums = np.bincount(cell, residual[known])
        # For each key, the sum over pairs of domains of their products, and of those products' squares.
        products = (by_key(sums) ** 2 - by_key(sums**2)) / 2
        squares = (by_key(sums**2) ** 2 - by_key(sums**4)) / 2
        by_chance = max(CLEAR * np.sqrt(abs(squares.sum())), WIDESPREAD * np.linalg.norm(products))
        # The added row shrinks a mean of few rows.
        guess = ((by_key(sums)[key_of_cell] - sums) / (by_key(sizes)[key_of_cell] - sizes + 1))[cell]
        if products.sum() > by_chance and (covariance := guess @ residual[known]) > 0:
            shares.append(covariance**2 / (guess @ guess) / (residual @ residual))
    return float(max(shares)) if max(shares) >= LEAST_EXPLAINED else 0.0
