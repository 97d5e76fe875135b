"""The first stage, which makes one output of several members'.

The weights of a blend of methods, from their inner predictions.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.model.stages.stage import InnerPredictions, Stage
from elsewhere.targets.metrics import Groups, Metric, loss_for

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph


@dataclass(frozen=True)
class Ensemble(Stage):
    """A mean of the members' logits or values, such as a method's best trials' (Arpit et al., 2022).

    Attributes:
        weights: one for each member, or none if they count equally.
    """

    weights: tuple[float, ...] = ()

    kind = "ensemble"

    def apply(self, outputs: Array, x: Array | None = None) -> Array:
        weights = self.weights or np.ones(len(outputs))  # without any, NumPy fails on no rows
        mean: Array = np.average(outputs.astype(float), 0, weights)
        return mean

    def of_members(self, is_kept: list[bool]) -> Self:
        """The same, for only some of the members."""
        return (
            replace(self, weights=tuple(np.array(self.weights)[is_kept].tolist())) if self.weights else self
        )

    def onnx(self, graph: "Graph", outputs: str, x: str | None = None) -> str:
        if not self.weights:
            return graph("ReduceMean", outputs, [0], keepdims=0)
        shares = np.array(self.weights) / sum(self.weights)
        members = (graph("Mul", graph("Gather", outputs, n), share) for n, share in enumerate(shares))
        return reduce(partial(graph, "Add"), members)

    def dump(self, attachments: Attachments) -> Json:
        return {"weights": list(self.weights)}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        return cls(tuple(stored["weights"]))


ROUNDS = 10
SHRINKAGE = 0.4  # the share of the weight that is spread evenly


def blend_weights(inner: InnerPredictions, even: Array) -> Array:
    """A weight for each method, whose outputs are `inner.outputs[method]`.

    Each round adds the method that most lowers the loss (Caruana et al., 2004), with every domain counting
    equally. A few domains are a noisy guide to the next, so the result is shrunk toward the `even` weights.
    """
    loss, counts = loss_for(inner.target), np.zeros(len(inner.outputs))
    total = np.zeros_like(inner.outputs[0], float)
    for done in range(1, ROUNDS + 1):
        best = np.argmin([mean_score(loss, inner, (total + outputs) / done) for outputs in inner.outputs])
        counts[best], total = counts[best] + 1, total + inner.outputs[best]
    weights: Array = SHRINKAGE * even / even.sum() + (1 - SHRINKAGE) * counts / ROUNDS
    return weights


def mean_score(metric: Metric, inner: InnerPredictions, outputs: Array) -> float:
    """The mean over the domains where it is defined, or 0 if there are none."""
    domains = Groups(inner.domain, inner.domain.max(initial=0) + 1)
    scores = metric.by_group(inner.y, inner.target.predictions(outputs), inner.target, domains)
    return float(np.nanmean(scores)) if np.isfinite(scores).any() else 0.0
