"""The weights of a blend of methods, from their inner predictions."""

import numpy as np

from elsewhere.core.metrics import Groups, Metric, loss_for
from elsewhere.core.types import Array
from elsewhere.stages.base import InnerPredictions

ROUNDS = 10
SHRINKAGE = 0.4  # the share of the weight that is spread evenly


def blend_weights(inner: InnerPredictions, even: Array) -> Array:
    """A weight for each method, whose outputs are `inner.outputs[method]`.

    Each round adds the method that most lowers the loss (Caruana et al., 2004), with every domain counting
    equally. A few domains are a noisy guide to the next, so the result is shrunk toward the `even` weights.
    """
    loss, counts = loss_for(inner.task), np.zeros(len(inner.outputs))
    total = np.zeros_like(inner.outputs[0], float)
    for done in range(1, ROUNDS + 1):
        best = np.argmin([mean_score(loss, inner, (total + outputs) / done) for outputs in inner.outputs])
        counts[best], total = counts[best] + 1, total + inner.outputs[best]
    weights: Array = SHRINKAGE * even / even.sum() + (1 - SHRINKAGE) * counts / ROUNDS
    return weights


def mean_score(metric: Metric, inner: InnerPredictions, outputs: Array) -> float:
    """The mean over the domains where it is defined, or 0 if there are none."""
    domains = Groups(inner.domain, inner.domain.max(initial=0) + 1)
    scores = metric.by_group(inner.y, inner.task.predictions(outputs), inner.task, domains)
    return float(np.nanmean(scores)) if np.isfinite(scores).any() else 0.0
