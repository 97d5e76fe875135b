"""From the scores at some domains to what the next will score, by a random-effects meta-analysis.

Each domain's true score is normal around a common mean, with a deviation τ between domains. It is observed
with a sampling error of its own. Everything here is on the scale of `Estimates`.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import ndtr, softmax, stdtrit

from elsewhere.core.types import Array

LEVEL = 0.8
FEWEST_DOMAINS = 3
TAUS = np.geomspace(1e-3, 1e2, 300)


class Prior(NamedTuple):
    """A log-normal belief about τ: its median, and the deviation of its logarithm."""

    median: float
    spread: float

    def log_density(self) -> Array:
        """At `TAUS`, up to a constant."""
        return -((np.log(TAUS / self.median) / self.spread) ** 2) / 2


# How much the sites of twenty real tables differ, as `python -m perf intervals` prints it.
PRIORS = {
    "accuracy": Prior(0.35, 0.72),
    "balanced-accuracy": Prior(0.12, 1.10),
    "auroc": Prior(0.21, 0.62),
    "f1": Prior(0.46, 0.85),
    "log-loss": Prior(0.22, 0.64),
    "brier": Prior(0.23, 0.63),
    "rmse": Prior(0.25, 0.62),
    "mse": Prior(0.49, 0.62),
    "mae": Prior(0.26, 0.66),
    "r2": Prior(0.34, 1.29),
}


class Pooled(NamedTuple):
    """The common mean with its 95% interval, and the variance between domains."""

    mean: float
    low: float
    high: float
    tau2: float


class Fits(NamedTuple):
    """For each of some values of τ: the best mean, its variance, and the restricted log-likelihood."""

    means: Array
    variances: Array
    log_likelihoods: Array


def fits(values: Array, errors: Array, taus: Array = TAUS) -> Fits:
    weights = 1 / (errors**2 + taus[:, None] ** 2)
    totals = weights.sum(1)
    means = weights @ values / totals
    misfits = (weights * (values - means[:, None]) ** 2).sum(1)
    return Fits(means, 1 / totals, (np.log(weights).sum(1) - np.log(totals) - misfits) / 2)


def pooled(values: Array, errors: Array) -> Pooled:
    """By restricted maximum likelihood, with Hartung and Knapp's interval where that is the wider one."""
    taus = np.r_[0, TAUS]
    best = int(fits(values, errors, taus).log_likelihoods.argmax())
    tau = minimize_scalar(
        lambda tau: -fits(values, errors, np.array([tau])).log_likelihoods[0],
        bounds=(taus[max(best - 1, 0)], taus[min(best + 1, len(TAUS))]),
    ).x
    (mean,), (variance,), _ = fits(values, errors, np.array([tau]))
    misfit = np.sum((values - mean) ** 2 / (errors**2 + tau**2)) / (len(values) - 1)
    half = stdtrit(len(values) - 1, 0.975) * np.sqrt(variance * max(misfit, 1))
    return Pooled(float(mean), float(mean - half), float(mean + half), float(tau**2) if best else 0.0)


def prediction_interval(values: Array, errors: Array, prior: Prior) -> tuple[float, float]:
    """Where `LEVEL` of new domains' observed values will fall.

    It allows for four things: the doubt about τ, that about the mean, the new domain's own deviation, and a
    sampling error like that of one of these domains.
    """
    means, variances, log_likelihoods = fits(values, errors)
    beliefs = softmax(log_likelihoods + prior.log_density())
    deviations = np.sqrt(variances + TAUS**2 + errors[:, None] ** 2)
    reach = 10 * deviations.max()

    def quantile(share: float) -> float:
        def excess(value: float) -> float:
            return float(ndtr((value - means) / deviations).mean(0) @ beliefs) - share

        return float(brentq(excess, values.min() - reach, values.max() + reach))

    return quantile((1 - LEVEL) / 2), quantile((1 + LEVEL) / 2)
