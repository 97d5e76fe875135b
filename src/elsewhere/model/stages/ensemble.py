"""The first stage, which averages the outputs of a model's members, and the weights of a blend of methods."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import compress
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.model.stages.stage import InnerPredictions, Stage
from elsewhere.targets.metrics import Groups, Metric

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph

ROUNDS = 10
SHRINKAGE = 0.4  # the share of a blend's weight that is spread evenly


@dataclass(frozen=True)
class Ensemble(Stage):
    """Averages the outputs of members, such as a method's best trials (Arpit et al., 2022).

    The mean is on the scale of the link, so it is of logits for classes, and geometric under a log link.

    Attributes:
        weights: a weight for each member, or nothing if they count equally.
    """

    weights: tuple[float, ...] = ()

    kind = "ensemble"

    def apply(self, outputs: Array, x: Array | None = None) -> Array:
        """Return the weighted mean over the first axis, which is the members."""
        weights = self.weights or np.ones(len(outputs))  # without any, NumPy fails on no rows
        return np.asarray(np.average(outputs.astype(float), 0, weights))

    def onnx(self, graph: "Graph", outputs: str, x: str | None = None) -> str:
        """Add the weighted mean to the graph."""
        if not self.weights:
            return graph("ReduceMean", outputs, [0], keepdims=0)
        shares = np.array(self.weights) / sum(self.weights)
        members = (graph("Mul", graph("Gather", outputs, n), share) for n, share in enumerate(shares))
        return reduce(partial(graph, "Add"), members)

    def of_members(self, is_kept: list[bool]) -> Self:
        """Return the ensemble of the members that are kept."""
        return replace(self, weights=tuple(compress(self.weights, is_kept)))

    def dump(self, attachments: Attachments) -> Json:
        """Return the weights."""
        return {"weights": list(self.weights)}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        """Return the ensemble with the stored weights."""
        return cls(tuple(stored["weights"]))


def blend_weights(inner: InnerPredictions, even: Array) -> Array:
    """Return a weight for each method, whose outputs are `inner.outputs[method]`.

    Each of ten rounds picks the method that most lowers the loss of the mean (Caruana et al., 2004). A few
    domains are a noisy guide to the next, so a method's weight is 0.6 times its share of the picks, plus 0.4
    times its share of `even`. Of two methods, one that is picked eight times gets 0.6 * 0.8 + 0.4 * 0.5.
    """
    loss, picks = inner.target.loss_metric, np.zeros(len(inner.outputs))
    total = np.zeros_like(inner.outputs[0], float)
    for done in range(1, ROUNDS + 1):
        best = np.argmin([mean_score(loss, inner, (total + outputs) / done) for outputs in inner.outputs])
        picks[best], total = picks[best] + 1, total + inner.outputs[best]
    return np.asarray(SHRINKAGE * even / even.sum() + (1 - SHRINKAGE) * picks / ROUNDS)


def mean_score(metric: Metric, inner: InnerPredictions, outputs: Array) -> float:
    """Return the mean score of some outputs over the domains where it is defined, or 0 if there are none."""
    domains = Groups(inner.domain, inner.domain.max(initial=0) + 1, inner.weight)
    scores = metric.by_group(inner.y, inner.target.predictions(outputs), inner.target, domains)
    return float(np.nanmean(scores)) if np.isfinite(scores).any() else 0.0
