"""Measurements of a checkpoint that explain its score. They are for the report, and no choice reads them."""

import numpy as np
import pandas as pd

from elsewhere.core.types import Array

SHRINKAGE, ROWS_PER_COLUMN = 1e-4, 4


def domain_accuracy(z: Array, domain: Array) -> float | None:
    """The balanced accuracy with which a linear discriminant tells the domains from z, on rows new to it."""
    z, (_, domain) = z.reshape(len(z), -1).astype(float), np.unique(domain, return_inverse=True)
    sizes = np.bincount(domain)
    if len(sizes) < 2 or sizes.min() < 2 or not np.isfinite(z).all():
        return None
    z = (z - z.mean(0)) / np.where(z.std(0) > 1e-9, z.std(0), np.inf)
    half, right = pd.Series(domain).groupby(domain).cumcount().to_numpy() % 2 == 0, np.empty(len(z))
    for known in (half, ~half):
        means = np.stack([z[known & (domain == index)].mean(0) for index in range(len(sizes))])
        within = z[known] - means[domain[known]]
        # With enough rows, a faint direction of z should count as much as a loud one.
        crowding = z.shape[1] / len(within)
        ridge = (SHRINKAGE if crowding * ROWS_PER_COLUMN < 1 else crowding) * np.eye(z.shape[1])
        weights = np.linalg.solve(within.T @ within / len(within) + ridge, means.T)
        right[~known] = (z[~known] @ weights - (means.T * weights).sum(0) / 2).argmax(1) == domain[~known]
    return float(np.mean(np.bincount(domain, right) / sizes))
