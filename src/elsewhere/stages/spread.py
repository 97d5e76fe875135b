"""How far domains depart from a model that has not seen them: the prior for adapting it to one more."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from elsewhere.core.people import FEWEST_PEOPLE
from elsewhere.core.types import Array, Json
from elsewhere.data.outliers import tamed
from elsewhere.stages.base import InnerPredictions
from elsewhere.stages.site_terms import Site, scores_of

FEWEST_ROWS, MOST_ROWS, MOST_DOMAINS = 5, 1000, 40
FARTHEST_INPUT = 3.0  # standard deviations
# A few domains that agree do not show that all do, so each term adds at least a share of the noise,
# which falls with their number.
LEAST_SHARE, SHARE_FOR_ONE_DOMAIN = 0.01, 0.1
LEAST_NOISE_SPREAD = 0.1
# A training domain is fitted under broad priors. These are their deviations, the last in its own errors.
BROAD_LOG_ODDS, BROAD_SLOPE, BROAD_ERROR = 3.0, 0.5, 10.0
# A site may be plainer or stranger than those of training: factors on their variances, and their chances.
STRANGENESS = {0.25: 0.3, 1: 0.5, 4: 0.15, 16: 0.05}
STEEPEST_TAIL = 10.0  # the most by which an error grows when it is ten times rarer
TINY = 1e-200


@dataclass(frozen=True)
class SiteSpread:
    """Variances between domains, less what the luck of their rows explains.

    Attributes:
        intercept, slope, columns: of a domain's own intercept, slope and weight for an input, around zero.
        noise: within a domain, of a regression's errors. For classes it is 1.
        noise_spread: of its logarithm.
        reach: how far a regression's error may lie from the others of its domain, judging by their tail.
    """

    intercept: float
    slope: float
    columns: float
    noise: float
    noise_spread: float
    reach: float = 0.0

    @classmethod
    def of(cls, inner: InnerPredictions) -> Self:
        domains = [own for own in inner.by_domain() if len(own) >= FEWEST_ROWS] or [np.arange(len(inner.y))]
        domains = domains[:: math.ceil(len(domains) / MOST_DOMAINS)]
        found = [_of_domain(inner, own[:: math.ceil(len(own) / MOST_ROWS)]) for own in domains]
        intercepts, slopes, columns, noises, sizes = np.array(found).T
        noise, size = noises.mean(), sizes.mean()
        least = (LEAST_SHARE + SHARE_FOR_ONE_DOMAIN / len(found)) * noise
        of_scores = scores_of(inner.outputs, inner.task).var(0).mean()
        return cls(
            intercept=float(max(intercepts.mean(), 0) + least),
            slope=float(max(slopes.mean(), 0) + least / max(of_scores, noise)),
            columns=float(max(columns.mean(), 0) + least / size) if size else 0.0,
            noise=float(noise),
            noise_spread=float(np.log(noises.clip(noise / 1000)).var() + LEAST_NOISE_SPREAD),
            reach=0.0 if inner.task.classes else _reach(inner),
        )

    def dump(self) -> Json:
        return {
            "intercept": self.intercept,
            "slope": self.slope,
            "columns": self.columns,
            "noise": self.noise,
            "noise_spread": self.noise_spread,
            "reach": self.reach,
        }

    @classmethod
    def restore(cls, stored: Json) -> Self:
        variances = {key: stored[key] for key in ("intercept", "slope", "columns", "noise", "noise_spread")}
        return cls(**variances, reach=stored["reach"])


def bounded(x: Array) -> Array:
    """Inputs as the weights take them. A few labels cannot vouch for a weight far out."""
    return x.astype(float).clip(-FARTHEST_INPUT, FARTHEST_INPUT)


def _reach(inner: InnerPredictions) -> float:
    """Return how far from its site's median error a true label may lie.

    The rarer an error, the larger it is. The growth from the fiftieth largest to the fifth largest is carried
    on to errors that are a hundred times rarer still. Of normal errors that gives about six deviations.
    """
    errors = pd.Series(inner.y - inner.outputs)
    distances = (errors - errors.groupby(inner.domain).transform("median")).abs()
    if inner.subject is not None:
        distances = distances.groupby(inner.subject).max()
    falling = np.sort(distances)[::-1]
    if len(falling) < 4 * FEWEST_PEOPLE:
        return 0.0
    rank = min(10 * FEWEST_PEOPLE, len(falling) // 2)
    far, near = falling[FEWEST_PEOPLE - 1], falling[rank - 1]
    growth = min(far / max(near, TINY), STEEPEST_TAIL) ** (1 / np.log10(rank / FEWEST_PEOPLE))
    return float(far * min(growth, STEEPEST_TAIL) ** 2)


def _of_domain(inner: InnerPredictions, rows: Array) -> tuple[float, float, float, float, float]:
    """Return a domain's moment estimates of the three variances, its noise, and its inputs' variance."""
    task, outputs, y = inner.task, inner.outputs[rows], inner.y[rows]
    noise, broad = 1.0, BROAD_LOG_ODDS**2
    if not task.classes:
        errors = tamed(y - outputs)
        y, broad = outputs + errors, BROAD_ERROR**2 * np.mean(errors**2) + TINY
        noise = max(float(errors.var()), broad * 1e-12)  # a perfect fit must still have some
    person = None if inner.subject is None else inner.subject[rows]
    site, priors = Site(outputs, y, task, person), np.array([broad, BROAD_SLOPE**2])
    line = site.solve(site.line_designs(), priors[None], np.array([noise]))
    variances = []
    for prior, estimate, variance in zip(priors, line.coefficients, line.variances, strict=True):
        seen = 1 - variance / prior  # the share of a true coefficient that its estimate keeps
        variances.append(float(np.mean(estimate**2 - seen * variance) / max(np.mean(seen**2), 0.25)))
    if inner.x is None:
        return variances[0], variances[1], 0.0, noise, 0.0
    x = bounded(inner.x[rows])
    x -= site.mean(x)
    errors, information = site.errors(line.shift)[0], site.information(line.shift)[0]
    # With weights of variance v, the errors of two people covary by v times the product of their inputs.
    own = (x**2).sum(1) @ (errors**2).sum(1)
    if site.n_people < len(x):
        own = ((x @ x.T) * (errors @ errors.T))[site.people[:, None] == site.people].sum()
    excess = ((x.T @ errors) ** 2).sum() - own
    weighted = x * np.sqrt(site.weights)[:, None]
    gram = weighted.T @ weighted if x.shape[1] < len(x) else weighted @ weighted.T
    per_variance = (gram**2).sum() * ((information.sum(0) / site.n_people) ** 2).sum()
    return variances[0], variances[1], excess / max(per_variance, TINY), noise, float(x.var(0).sum())
