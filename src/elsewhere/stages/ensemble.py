"""The first stage, which makes one output of several members'."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.stages.base import Stage

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph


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
