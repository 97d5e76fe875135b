"""At which steps a trial is scored: only once its penalty has acted, and as often as ERM is.

Until its warm-up ends a method is ERM, so an earlier checkpoint would credit the penalty with what ERM did.
Selection, ensembles, pruning and the refit all choose among these steps, and need no rule of their own.
"""

import math
from bisect import bisect_left

import numpy as np

from elsewhere.learners.neural.recipe import Recipe
from elsewhere.methods import DANN, Method, Penalised

UNPENALISED_SHARE = 0.1  # of the averaged weights, at most, at the first checkpoint
LEAST_DELAY = 1.25  # times the warm-up: a step or two after it, the weights are still ERM's
CROWDING = 5  # postponed checkpoints lie so many times closer than evenly spaced ones


def checkpoint_steps(method: Method, recipe: Recipe, n_rows: int) -> list[int]:
    """ERM's checkpoints, with the early ones postponed until just after the warm-up.

    >>> from elsewhere.methods import ERM, IIB
    >>> checkpoint_steps(ERM(), Recipe(steps=1000), 1)
    [10, 40, 90, 160, 250, 360, 490, 640, 810, 1000]
    >>> checkpoint_steps(IIB(warmup=0.2), Recipe(steps=1000), 1)
    [266, 280, 294, 308, 322, 360, 490, 640, 810, 1000]
    """
    usual = recipe.stops(n_rows)
    total, count = usual[-1], len(usual)
    if not (warmup := _unpenalised_steps(method, total)):
        return usual
    # At step t, the first w steps make up about (w / t) ** (1 / averaging) of the averaged weights.
    settled = math.ceil(warmup * max(UNPENALISED_SHARE**-recipe.averaging, LEAST_DELAY))
    start = max(warmup, min(settled, (warmup + total) // 2, total - count))
    gap = max((total - start) // (CROWDING * count), 1)
    return sorted({min(max(step, start + gap * n), total) for n, step in enumerate(usual, 1)})


def ending_its_warmup(method: Method, total_steps: int) -> Method:
    """The method, with a shorter warm-up if that would outlast a run of very few steps."""
    last = (total_steps - 1) / total_steps
    if isinstance(method, Penalised) and method.warmup > last:
        return method.fix({"warmup": last})
    return method


def _unpenalised_steps(method: Method, total: int) -> int:
    if isinstance(method, Penalised):  # in float32, as the loss compares them
        return bisect_left(range(total - 1), np.float32(method.warmup), key=lambda n: np.float32(n / total))
    return 1 if isinstance(method, DANN) and total > 1 else 0  # its weight rises from zero
