"""How one site's targets depart from a model's outputs: a small regression, with the outputs as its offset.

It has up to three terms: an intercept, a slope on the outputs, and a weight for each input. Each has a normal
prior. The regression is solved under several sets of priors at once, so that its evidence can weigh them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from elsewhere.core.task import Task
from elsewhere.core.types import Array

SUREST = 1e-7  # of a probability
MOST_ROUNDS, TOLERANCE = 60, 2e-3


def scores_of(outputs: Array, task: Task) -> Array:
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
    task: Task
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
        return Site(self.outputs[kept], self.y[kept], self.task, self.people[kept])

    def line_designs(self) -> list[Array]:
        """Return the designs of an intercept, and of a slope around the rows' mean score."""
        scores = scores_of(self.outputs, self.task)
        return [np.ones((1, len(scores), 1)), (scores - self.mean(scores)).T[..., None]]

    def solve(self, designs: list[Array], priors: Array, noise: Array) -> Solution:
        """Fit the terms in turn, until none moves.

        Args:
            designs: each term's `[outputs or 1, rows, width]`, whose columns are orthogonal under `weights`.
            priors: the variances of the terms' coefficients, `[sets, terms]`.
            noise: the variance of a regression's errors in each set. For classes it is 1.
        """
        n_outputs, noise = self.task.n_outputs, noise[:, None, None]
        # A bound on the loss's curvature (Böhning, 1992) makes every step safe.
        bound = (0.25 if n_outputs == 1 else 0.5) if self.task.classes else 1.0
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
        if not self.task.classes:
            return np.asarray(weights * ((self.y - self.outputs)[:, None] - shift))
        is_true = self.y[:, None] == np.arange(len(self.task.classes))
        return np.asarray(weights * (is_true - self._chances(shift))[..., -self.task.n_outputs :])

    def information(self, shift: Array) -> Array:
        """Return how much each row tells about its score, at a noise of 1."""
        if not self.task.classes:
            return np.asarray(self.weights[:, None] * np.ones_like(shift))
        chances = self._chances(shift)[..., -self.task.n_outputs :]
        return np.asarray(self.weights[:, None] * chances * (1 - chances))

    def _chances(self, shift: Array) -> Array:
        logits = moved(self.outputs, shift)
        return self.task.predictions(logits.reshape(-1, logits.shape[-1])).reshape(logits.shape)

    def _log_likelihood(self, shift: Array, noise: Array) -> Array:
        """Return the weighted log-likelihood of the targets under each set's shift and noise."""
        if self.task.classes:
            return np.asarray(
                np.log(self._chances(shift)[:, np.arange(len(self.y)), self.y].clip(SUREST)) @ self.weights
            )
        residuals = self.y - self.outputs - shift[..., 0]
        return np.asarray(-(residuals**2 / noise + np.log(noise)) @ self.weights / 2)


def _project(values: Array, design: Array) -> Array:
    """From `[sets, rows, outputs]` to the sums over rows for each column, `[sets, outputs, width]`."""
    return np.asarray((values.swapaxes(1, 2)[:, :, None] @ design)[:, :, 0])
