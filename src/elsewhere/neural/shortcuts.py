"""Finding a shortcut with a briefly trained model, and deciding whether it is safe to train against it.

A model that has trained for few steps has learnt only the easiest cue. If that cue is a shortcut, the rows
that the model gets wrong are those that contradict it (Liu et al., 2021). Emphasis draws them more often.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import torch
from scipy.special import chdtrc
from torch import Tensor

from elsewhere.core.types import Array
from elsewhere.features.examples import Examples
from elsewhere.learners import Predictor
from elsewhere.targets import Classification, Target

# A model that is right less often has found no shortcut. It is only young, and cancelling it would cancel
# all that there is to learn.
LEAST_SHARE_RIGHT = 0.8
CHECKED_SHARE = 0.25  # of the training rows, which the model that checks the shortcut does not see
LEAST_GAIN, STANDARD_ERRORS = 0.1, 1.645  # what a second cue must add, outright and against chance
MOST_ACCURACY_LOST = 0.03  # by cancelling a cue that holds equally in all domains
SIGNIFICANCE = 0.01  # of a difference between the domains

# Trains a brief model on some rows. Given the verdicts on those rows, it trains with their emphasis.
BriefTraining: TypeAlias = Callable[[Examples, Tensor | None], Predictor | None]


def verdicts(predictor: Predictor | None, examples: Examples) -> Tensor:
    """Return the probability that a model gives each row's class or, for other targets, each row's residual.

    If the model diverged, all the verdicts are alike.
    """
    y, target = torch.tensor(examples.y), examples.target
    if predictor is None:
        return torch.ones(len(y))
    outputs = torch.from_numpy(predictor.outputs(examples.x))
    if isinstance(target, Classification):
        return (-target.torch_losses(outputs, y)).exp().nan_to_num()
    return target.torch_residuals(outputs, y)[:, 0].nan_to_num()


def emphases(shortcut: Array, target: Target, most: int) -> Array:
    """Return one over each row's likelihood under the shortcut model, up to `most`.

    Among rows that are drawn in these proportions, the shortcut predicts nothing. Residuals are taken to be
    Gaussian.
    """
    likelihood = shortcut = shortcut.astype(float)
    if not isinstance(target, Classification):
        likelihood = np.exp(-(shortcut**2) / (2 * np.mean(shortcut**2) or 1))
    elif not _has_found_a_cue(shortcut):
        return np.ones_like(shortcut)
    weights: Array = 1 / np.maximum(likelihood, 1 / most)
    return weights


def is_safe_to_cancel(
    examples: Examples, shortcut: Array, most: int, train: BriefTraining, rng: np.random.Generator
) -> bool:
    """Return whether the easiest cue looks like a shortcut, and not like the cause of the class.

    Emphasis is tried on most of the training rows, and judged on the rest. It must uncover more of a second
    cue than plain training does. It must also cost little accuracy, unless the first cue is known to be
    unreliable because it varies between the domains.

    Args:
        examples: the training rows.
        shortcut: the shortcut model's verdict on each row.
        most: the largest emphasis.
        train: trains the brief models.
        rng: chooses the rows to judge on.
    """
    is_checked = rows_for_checking(examples, rng)
    if not _has_found_a_cue(shortcut) or (shortcut > 0.5).all() or len(np.unique(is_checked)) < 2:
        return False
    plain = replace(examples, person=None, frozen_features=None)  # these models are never saved or tuned
    seen, unseen = plain.take(np.flatnonzero(~is_checked)), plain.take(np.flatnonzero(is_checked))
    first = train(seen, None)
    second = train(seen, verdicts(first, seen))
    cue_holds, second_holds = _are_right(first, unseen), _are_right(second, unseen)
    weights = 1 / np.maximum(verdicts(first, unseen).numpy(), 1 / most)
    gain, error = _gain_over_the_cue(cue_holds, second_holds, weights)
    if gain <= max(LEAST_GAIN, STANDARD_ERRORS * error):
        return False
    # The first model may only have been young. Then as many steps without emphasis gain as much.
    plain_holds = _are_right(train(seen, torch.ones(len(seen.y))), unseen)
    if gain <= _gain_over_the_cue(cue_holds, plain_holds, weights)[0]:
        return False
    costs_little = second_holds.mean() >= plain_holds.mean() - MOST_ACCURACY_LOST
    return bool(costs_little) or _varies_by_domain(shortcut > 0.5, examples.domain)


def rows_for_checking(examples: Examples, rng: np.random.Generator) -> Array:
    """Return a mask of about a quarter of the rows, which keeps the rows of a person together."""
    unit = np.arange(len(examples.y)) if examples.person is None else examples.person
    is_checked: Array = rng.random(unit.max() + 1)[unit] < CHECKED_SHARE
    return is_checked


def _has_found_a_cue(shortcut: Array) -> bool:
    """Return whether the shortcut model is right about the class of enough rows to have learnt a cue."""
    return bool(np.mean(shortcut > 0.5) >= LEAST_SHARE_RIGHT)


def _are_right(predictor: Predictor | None, examples: Examples) -> Array:
    """Return a mask of the rows whose class a model predicts. A model that diverged predicts none."""
    if predictor is None:
        return np.zeros(len(examples.y), bool)
    outputs = predictor.outputs(examples.x)
    is_right: Array = (outputs.argmax(1) if outputs.shape[1] > 1 else outputs[:, 0] > 0) == examples.y
    return is_right


def _gain_over_the_cue(cue_holds: Array, model_holds: Array, weights: Array) -> tuple[float, float]:
    """Return how much a model knows that the first cue does not, from -1 to 1, and the standard error.

    A model of the cue alone that is right on a share p of the rows that agree with the cue is right on at
    most 1 − p of the others. The gain is what the two shares add up to beyond one.

    Args:
        cue_holds: whether the shortcut model is right about each row that was kept for checking.
        model_holds: whether the other model is right about the row.
        weights: the row's emphasis.
    """
    if cue_holds.all() or not cue_holds.any():
        return 0, 1
    gain, variance = -1.0, 0.0
    for kind in (cue_holds, ~cue_holds):
        share = np.average(model_holds[kind], weights=weights[kind])
        n_rows = weights[kind].sum() ** 2 / (weights[kind] ** 2).sum()  # as if they had equal weights
        hedged = (share * n_rows + 1) / (n_rows + 2)  # so that a few rows never look certain
        gain, variance = gain + share, variance + hedged * (1 - hedged) / (n_rows + 2)
    return float(gain), float(np.sqrt(variance))


def _varies_by_domain(cue_holds: Array, domain: Array) -> bool:
    """Return whether a chi-squared test finds that the cue fails more often in some domains."""
    sizes, share = np.bincount(domain), cue_holds.mean()
    squares = np.sum(sizes * (np.bincount(domain, cue_holds) / sizes - share) ** 2)
    return bool(squares > 0 and chdtrc(len(sizes) - 1, squares / (share * (1 - share))) < SIGNIFICANCE)
