"""How one site's targets depart from a model's outputs: a small regression, with the outputs as its offset.

It has up to three terms: an intercept, a slope on the outputs, and a weight for each input. Each has a normal
prior. The regression is solved under several sets of priors at once, so that its evidence can weigh them.

How far domains depart from a model that has not seen them: the prior for adapting it to one more.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from elsewhere.core.privacy import FEWEST_PEOPLE
from elsewhere.core.types import Array, Json
from elsewhere.data.outliers import tamed
from elsewhere.model.stages.stage import InnerPredictions
from elsewhere.targets import Target

SUREST = 1e-7  # of a probability
MOST_ROUNDS, TOLERANCE = 60, 2e-3


def scores_of(outputs: Array, task: Target) -> Array:
    """What a slope acts on, `[rows, task.n_outputs]`: values, or log-odds. Of two classes, the second's."""
    if not task.classes:
        return outputs[:, None]
    return log_odds(task.predictions(outputs)[:, -task.n_outputs :])


def log_odds(chances: Array) -> Array:
    chances = chances.clip(SUREST, 1 - SUREST)
    return np.asarray(np.log(chances / (1 - chances)))


def moved(outputs: Array, shift: Array) -> Array:
    """The outputs, plus a shift that is shaped like their scores."""
    if outputs.ndim == 1:
        return np.asarray(outputs + shift[..., 0])
    if shift.shape[-1] < outputs.shape[-1]:
        shift = np.concatenate([np.zeros_like(shift), shift], axis=-1)
    return np.asarray(outputs + shift)


class Solution(NamedTuple):
    """The regression under each set of priors.

    Attributes:
        coefficients, variances: for each term, the posterior's mode and variance, `[sets, outputs, width]`.
        evidence: the log of each set's marginal likelihood, by Laplace's approximation.
        shift: what the terms add to the rows' scores, `[sets, rows, outputs]`.
    """

    coefficients: list[Array]
    variances: list[Array]
    evidence: Array
    shift: Array


@dataclass(frozen=True)
class Site:
    """Labelled rows of one site, with a model's outputs for them.

    Attributes:
        person: a number for each row, equal for the rows of one person. None if every row stands alone.
    """

    outputs: Array
    y: Array
    target: Target
    person: Array | None = None

    @cached_property
    def people(self) -> Array:
        """Return each row's person, numbered from 0."""
        return (
            np.arange(len(self.y)) if self.person is None else np.unique(self.person, return_inverse=True)[1]
        )

    @property
    def n_people(self) -> int:
        """Return how many people the rows belong to."""
        return int(self.people.max(initial=-1)) + 1

    @cached_property
    def weights(self) -> Array:
        """Return each row's weight. A person's rows may err alike, so together they count as one row."""
        return np.asarray(1 / np.bincount(self.people)[self.people])

    def mean(self, values: Array) -> Array:
        """Return the mean over the rows, which are the first axis, with every person counting equally."""
        return np.asarray(np.average(values, 0, self.weights))

    def take(self, kept: Array) -> "Site":
        """Return some of the rows."""
        return Site(self.outputs[kept], self.y[kept], self.target, self.people[kept])

    def line_designs(self) -> list[Array]:
        """Return the designs of an intercept, and of a slope around the rows' mean score."""
        scores = scores_of(self.outputs, self.target)
        return [np.ones((1, len(scores), 1)), (scores - self.mean(scores)).T[..., None]]

    def solve(self, designs: list[Array], priors: Array, noise: Array) -> Solution:
        """Fit the terms in turn, until none moves.

        Args:
            designs: each term's `[outputs or 1, rows, width]`, whose columns are orthogonal under `weights`.
            priors: the variances of the terms' coefficients, `[sets, terms]`.
            noise: the variance of a regression's errors in each set. For classes it is 1.
        """
        n_outputs, noise = self.target.n_outputs, noise[:, None, None]
        # A bound on the loss's curvature (Böhning, 1992) makes every step safe.
        bound = (0.25 if n_outputs == 1 else 0.5) if self.target.classes else 1.0
        sizes = [bound * (self.weights @ design**2) / noise for design in designs]
        coefficients = [np.zeros((len(priors), n_outputs, design.shape[2])) for design in designs]
        shift = np.zeros((len(priors), len(self.y), n_outputs))
        for _ in range(MOST_ROUNDS):
            start = shift
            for design, size, own, prior in zip(
                designs, sizes, coefficients, priors.T[..., None, None], strict=True
            ):
                pull = _project(self.errors(shift), design) / noise
                step = (prior * pull - own) / (prior * size + 1)
                own += step
                shift = shift + (design @ step[..., None])[..., 0].swapaxes(1, 2)
            if np.abs((shift - start) / np.sqrt(noise)).max() < TOLERANCE:
                break
        information = self.information(shift) / noise
        evidence = self._log_likelihood(shift, noise[:, 0])
        variances = []
        for design, own, prior in zip(designs, coefficients, priors.T[..., None, None], strict=True):
            narrowing = 1 + prior * _project(information, design**2)
            variances.append(prior / narrowing)
            evidence -= (own**2 / prior + np.log(narrowing)).sum((1, 2)) / 2
        return Solution(coefficients, variances, evidence, shift)

    def errors(self, shift: Array) -> Array:
        """Return the weighted residuals after a shift, and shaped like it."""
        weights = self.weights[:, None]
        if not self.target.classes:
            return np.asarray(weights * ((self.y - self.outputs)[:, None] - shift))
        is_true = self.y[:, None] == np.arange(len(self.target.classes))
        return np.asarray(weights * (is_true - self._chances(shift))[..., -self.target.n_outputs :])

    def information(self, shift: Array) -> Array:
        """Return how much each row tells about its score, at a noise of 1."""
        if not self.target.classes:
            return np.asarray(self.weights[:, None] * np.ones_like(shift))
        chances = self._chances(shift)[..., -self.target.n_outputs :]
        return np.asarray(self.weights[:, None] * chances * (1 - chances))

    def _chances(self, shift: Array) -> Array:
        logits = moved(self.outputs, shift)
        return self.target.predictions(logits.reshape(-1, logits.shape[-1])).reshape(logits.shape)

    def _log_likelihood(self, shift: Array, noise: Array) -> Array:
        """Return the weighted log-likelihood of the targets under each set's shift and noise."""
        if self.target.classes:
            return np.asarray(
                np.log(self._chances(shift)[:, np.arange(len(self.y)), self.y].clip(SUREST)) @ self.weights
            )
        residuals = self.y - self.outputs - shift[..., 0]
        return np.asarray(-(residuals**2 / noise + np.log(noise)) @ self.weights / 2)


def _project(values: Array, design: Array) -> Array:
    """From `[sets, rows, outputs]` to the sums over rows for each column, `[sets, outputs, width]`."""
    return np.asarray((values.swapaxes(1, 2)[:, :, None] @ design)[:, :, 0])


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
        of_scores = scores_of(inner.outputs, inner.target).var(0).mean()
        return cls(
            intercept=float(max(intercepts.mean(), 0) + least),
            slope=float(max(slopes.mean(), 0) + least / max(of_scores, noise)),
            columns=float(max(columns.mean(), 0) + least / size) if size else 0.0,
            noise=float(noise),
            noise_spread=float(np.log(noises.clip(noise / 1000)).var() + LEAST_NOISE_SPREAD),
            reach=0.0 if inner.target.classes else _reach(inner),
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
    task, outputs, y = inner.target, inner.outputs[rows], inner.y[rows]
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
