"""The statistics of adapting to labels: a small Bayesian regression at one site, and its prior.

The regression has a model's outputs as its offset, and up to three terms: an intercept, a slope on the
outputs, and a weight for each input. Each term has a normal prior, whose variance is how far the training
domains differed in that term. `SiteRegression` solves it, and `SiteSpread` holds those variances.
"""

import math
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from elsewhere.core.privacy import FEWEST_PEOPLE
from elsewhere.core.types import Array, Json
from elsewhere.data.outliers import tamed
from elsewhere.model.stages.stage import SUREST, InnerPredictions, chances_of, log_odds
from elsewhere.targets import Regression, Target, is_binary

MOST_ROUNDS, TOLERANCE = 60, 2e-3
FARTHEST_INPUT = 3.0  # standard deviations
FEWEST_ROWS, MOST_ROWS, MOST_DOMAINS = 5, 1000, 40  # that the prior is estimated from
# A few domains that agree do not show that all do. So each variance is at least a share of the noise, which
# falls with the number of domains.
LEAST_SHARE, SHARE_FOR_ONE_DOMAIN = 0.01, 0.1
LEAST_NOISE_SPREAD = 0.1
# A training domain is fitted under broad priors, with these standard deviations. The last is a multiple of
# the domain's root-mean-square error.
BROAD_LOG_ODDS, BROAD_SLOPE, BROAD_ERROR = 3.0, 0.5, 10.0
STEEPEST_TAIL = 10.0  # the most by which a residual grows when it is ten times rarer
TINY = 1e-200


class Posterior(NamedTuple):
    """The result of a `SiteRegression` under each of several sets of priors.

    Attributes:
        coefficients, variances: for each term, the posterior's mode and variance, `[outputs, sets, width]`.
        evidence: the logarithm of each set's marginal likelihood, by Laplace's approximation.
        shift: what the terms add to the rows' scores, `[outputs, sets, rows]`.
    """

    coefficients: list[Array]
    variances: list[Array]
    evidence: Array
    shift: Array


@dataclass(frozen=True)
class SiteRegression:
    """Labelled rows of one site with a model's outputs for them. A subclass gives the likelihood.

    Attributes:
        people: each row's person, numbered from 0.
        weights: each row's weight. They add up to the number of people.
        most_information: the most that a row can tell about its score, at a noise of 1.
    """

    outputs: Array
    y: Array
    target: Target
    people: Array
    weights: Array

    most_information: ClassVar[float]

    @staticmethod
    def of(
        outputs: Array, y: Array, target: Target, person: Array | None = None, weight: Array | None = None
    ) -> "SiteRegression":
        """Return the regression for the target. A person's rows may err alike, so they count as one."""
        people = np.arange(len(y)) if person is None else np.unique(person, return_inverse=True)[1]
        weights = 1 / np.bincount(people)[people]
        if weight is not None:
            weights *= weight / np.average(weight, weights=weights)
        kind = _Normal if isinstance(target, Regression) else _Binary if is_binary(target) else _Multinomial
        return kind(outputs, y, target, people, weights)

    @property
    def n_people(self) -> int:
        """Return how many people the rows belong to."""
        return int(self.people.max(initial=-1)) + 1

    @cached_property
    def scores(self) -> Array:
        """Return the `scores_of` the outputs."""
        return scores_of(self.outputs, self.target)

    def mean(self, values: Array) -> Array:
        """Return the weighted mean of some values `[rows]` or `[..., rows, columns]`."""
        return np.asarray(self.weights @ values / self.weights.sum())

    def line_designs(self) -> list[Array]:
        """Return the designs of an intercept, and of a slope around the rows' mean score."""
        return [np.ones((1, len(self.y), 1)), (self.scores - self.mean(self.scores)).T[..., None]]

    def solve(self, designs: list[Array], priors: Array, noise: Array) -> Posterior:
        """Fit the terms in turn until none moves, under all the sets of priors at once.

        Args:
            designs: each term's `[outputs or 1, rows, width]`, whose columns are orthogonal under `weights`.
            priors: the variances of the terms' coefficients, `[sets, terms]`.
            noise: the variance of a regression's residuals in each set. For classes it is 1.
        """
        noise, priors = noise[:, None], priors.T[..., None]
        shift = np.zeros((self.target.n_outputs, len(noise), len(self.y)))
        coefficients = [np.zeros((*shift.shape[:2], design.shape[2])) for design in designs]
        # A study runs the loop below thousands of times, so all that does not change is computed here.
        terms, tolerance = [], TOLERANCE * np.sqrt(noise)
        for design, prior, own in zip(designs, priors, coefficients, strict=True):
            weighted = design * self.weights[:, None]
            # A bound on the curvature (Böhning, 1992) makes every step safe.
            shrinkage = 1 / (prior * self.most_information * (weighted * design).sum(1)[:, None] / noise + 1)
            terms.append((own, weighted, design.swapaxes(1, 2).copy(), shrinkage, shrinkage * prior / noise))
        for _ in range(MOST_ROUNDS):
            start = shift
            for own, weighted, transposed, shrinkage, gain in terms:
                step = gain * (self.residuals(shift) @ weighted) - shrinkage * own
                own += step
                shift = shift + (step * transposed if own.shape[2] == 1 else step @ transposed)
            if (np.abs(shift - start) < tolerance).all():
                break
        information = self.weights * self.information(shift) / noise
        evidence, variances = self.log_likelihoods(shift, noise) @ self.weights, []
        for design, prior, own in zip(designs, priors, coefficients, strict=True):
            narrowing = 1 + prior * (information @ design**2)
            variances.append(prior / narrowing)
            evidence -= (own**2 / prior + np.log(narrowing)).sum((0, 2)) / 2
        return Posterior(coefficients, variances, evidence, shift)

    def residuals(self, shift: Array) -> Array:
        """Return the outcomes less the predictions after a shift `[outputs, sets, rows]`, in that shape."""
        raise NotImplementedError

    def information(self, shift: Array) -> Array:
        """Return how much each row tells about its score after a shift, at a noise of 1."""
        raise NotImplementedError

    def log_likelihoods(self, shift: Array, noise: Array) -> Array:
        """Return each row's log-likelihood under each set's shift and noise, `[sets, rows]`."""
        raise NotImplementedError


class _Normal(SiteRegression):
    """A linear regression, for an outcome that is a real number."""

    most_information = 1.0

    def residuals(self, shift: Array) -> Array:
        """Return the outcomes less the shifted values."""
        return np.asarray(self.y - self.outputs - shift)

    def information(self, shift: Array) -> Array:
        """Return 1 for every row, since a normal residual's variance does not depend on its mean."""
        return np.ones_like(shift)

    def log_likelihoods(self, shift: Array, noise: Array) -> Array:
        """Return the normal log-densities, without their constant."""
        return np.asarray(-(self.residuals(shift)[0] ** 2 / noise + np.log(noise)) / 2)


class _Multinomial(SiteRegression):
    """A logistic regression with a logit for each class."""

    most_information = 0.5

    def residuals(self, shift: Array) -> Array:
        """Return 1 at each row's class, less the probabilities."""
        return np.asarray(self._truth - self._chances(shift))

    def information(self, shift: Array) -> Array:
        """Return p(1 - p) for each probability p."""
        chances = self._chances(shift)
        return np.asarray(chances * (1 - chances))

    def log_likelihoods(self, shift: Array, noise: Array) -> Array:
        """Return the logarithm of the probability of each row's class."""
        return np.asarray(np.log((self._truth * self._chances(shift)).sum(0).clip(SUREST)))

    @cached_property
    def _truth(self) -> Array:
        return np.asarray(self.y == np.arange(self.target.width)[-self.target.n_outputs :, None, None], float)

    def _chances(self, shift: Array) -> Array:
        logits = shift + self.outputs.T[:, None]
        odds = np.exp(logits - logits.max(0))
        return np.asarray(odds / odds.sum(0))


class _Binary(_Multinomial):
    """A logistic regression with one logit for two classes."""

    most_information = 0.25

    def log_likelihoods(self, shift: Array, noise: Array) -> Array:
        """Return the logarithm of the probability of each row's class, from its one logit."""
        return np.asarray(
            -np.logaddexp(0, (1 - 2 * self.y) * (self._logit + shift[0])).clip(max=-np.log(SUREST))
        )

    @cached_property
    def _logit(self) -> Array:
        return np.asarray(self.outputs[:, 1] - self.outputs[:, 0])

    def _chances(self, shift: Array) -> Array:
        return chances_of(self._logit + shift)


@dataclass(frozen=True)
class SiteSpread:
    """The variances between domains, less what the luck of their rows explains. The names are stored.

    Attributes:
        intercept, slope, columns: the variance of a domain's intercept, slope and weight for an input.
        noise: the variance of a regression's residuals within a domain. For classes it is 1.
        noise_spread: the variance of the logarithm of that noise.
        reach: how far a regression's residual may lie from the others of its domain, judging by their tail.
    """

    intercept: float
    slope: float
    columns: float
    noise: float
    noise_spread: float
    reach: float = 0.0

    @classmethod
    def of(cls, inner: InnerPredictions) -> Self:
        """Return moment estimates from a regression at each of the training domains."""
        domains = [own for own in inner.by_domain() if len(own) >= FEWEST_ROWS] or [np.arange(len(inner.y))]
        domains = domains[:: math.ceil(len(domains) / MOST_DOMAINS)]
        found = [_of_domain(inner.take(own[:: math.ceil(len(own) / MOST_ROWS)])) for own in domains]
        intercepts, slopes, columns, noises, sizes = np.array(found).T
        noise, size = noises.mean(), sizes.mean()
        least = (LEAST_SHARE + SHARE_FOR_ONE_DOMAIN / len(found)) * noise
        of_scores = scores_of(inner.outputs, inner.target).var(0).mean()
        return cls(
            intercept=float(max(intercepts.mean(), 0) + least),
            slope=float(max(slopes.mean(), 0) + least / max(of_scores, noise)),
            columns=float(max(columns.mean(), 0) + least / size) if size else 0.0,
            noise=float(noise),
            noise_spread=float(np.log(noises.clip(noise / 1000)).var() + LEAST_NOISE_SPREAD),
            reach=_reach(inner) if isinstance(inner.target, Regression) else 0.0,
        )

    def dump(self) -> Json:
        """Return the variances by their names."""
        return asdict(self)

    @classmethod
    def restore(cls, stored: Json) -> Self:
        """Return the stored variances."""
        return cls(*(stored[field.name] for field in fields(cls)))


def scores_of(outputs: Array, target: Target) -> Array:
    """Return what a site's slope acts on, `[rows, target.n_outputs]`: the values, or the log-odds."""
    if isinstance(target, Regression):
        return outputs[:, None]
    return log_odds(target.predictions(outputs)[:, -target.n_outputs :])


def moved(outputs: Array, shift: Array) -> Array:
    """Return the outputs plus a shift that is shaped like their scores."""
    if outputs.ndim == 1:
        return np.asarray(outputs + shift[:, 0])
    if shift.shape[1] < outputs.shape[1]:  # the first of two classes has no score
        shift = np.hstack([np.zeros_like(shift), shift])
    return np.asarray(outputs + shift)


def bounded(x: Array) -> Array:
    """Return the inputs as a site's weights take them. A few labels cannot vouch for a weight far out."""
    return x.astype(float).clip(-FARTHEST_INPUT, FARTHEST_INPUT)


def _of_domain(rows: InnerPredictions) -> tuple[float, float, float, float, float]:
    """Return one domain's estimates of the three variances, its noise, and its inputs' total variance."""
    y, noise, broad = rows.y, 1.0, BROAD_LOG_ODDS**2
    if isinstance(rows.target, Regression):
        residuals = tamed(y - rows.outputs)
        y, broad = rows.outputs + residuals, BROAD_ERROR**2 * np.mean(residuals**2) + TINY
        variance = np.average((residuals - rows.shares @ residuals) ** 2, weights=rows.weight)
        noise = max(float(variance), broad * 1e-12)  # a perfect fit must still have some
    site = SiteRegression.of(rows.outputs, y, rows.target, rows.subject, rows.weight)
    priors = np.array([broad, BROAD_SLOPE**2])
    line = site.solve(site.line_designs(), priors[None], np.array([noise]))
    intercept, slope = map(_variance_of_term, priors, line.coefficients, line.variances)
    if rows.x is None:
        return intercept, slope, 0.0, noise, 0.0
    x = bounded(rows.x)
    x -= site.mean(x)
    return intercept, slope, _variance_of_weights(site, x, line.shift), noise, float(x.var(0).sum())


def _variance_of_term(prior: float, estimate: Array, variance: Array) -> float:
    """Return a moment estimate of a term's true variance, from its posterior under a broad prior."""
    seen = 1 - variance / prior  # the share of a true coefficient that its estimate keeps
    return float(np.mean(estimate**2 - seen * variance) / max(np.mean(seen**2), 0.25))


def _variance_of_weights(site: SiteRegression, x: Array, shift: Array) -> float:
    """Return a moment estimate of the variance of a domain's own weights on the centred inputs `x`.

    With weights of variance v, the residuals of two people covary by v times the product of their inputs.
    """
    residuals = (site.weights * site.residuals(shift)[:, 0]).T
    if site.n_people < len(x):
        within_people = ((x @ x.T) * (residuals @ residuals.T))[site.people[:, None] == site.people].sum()
    else:
        within_people = (x**2).sum(1) @ (residuals**2).sum(1)
    between_people = ((x.T @ residuals) ** 2).sum() - within_people
    weighted = x * np.sqrt(site.weights)[:, None]
    gram = weighted.T @ weighted if x.shape[1] < len(x) else weighted @ weighted.T
    per_variance = (gram**2).sum() * (site.mean(site.information(shift)[:, 0].T) ** 2).sum()
    return float(between_people / max(per_variance, TINY))


def _reach(inner: InnerPredictions) -> float:
    """Return how far from its site's median residual a true label may lie.

    The rarer a residual, the larger it is. The growth from the fiftieth largest to the fifth largest is
    carried on to residuals that are a hundred times rarer still. For normal residuals that gives about six
    standard deviations.
    """
    residuals = pd.Series(inner.y - inner.outputs)
    distances = (residuals - residuals.groupby(inner.domain).transform("median")).abs()
    if inner.subject is not None:
        distances = distances.groupby(inner.subject).max()
    falling = np.sort(distances)[::-1]
    if len(falling) < 4 * FEWEST_PEOPLE:
        return 0.0
    rank = min(10 * FEWEST_PEOPLE, len(falling) // 2)
    far, near = falling[FEWEST_PEOPLE - 1], falling[rank - 1]
    growth = min(far / max(near, TINY), STEEPEST_TAIL) ** (1 / np.log10(rank / FEWEST_PEOPLE))
    return float(far * min(growth, STEEPEST_TAIL) ** 2)
