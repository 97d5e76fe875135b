"""The first stage, which makes one output of several members'."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.stages.base import Stage

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph


@dataclass(frozen=True)
class Ensemble(Stage):
    """The mean of the logits or values of a method's best trials (Arpit et al., 2022)."""

    kind = "ensemble"

    def apply(self, outputs: Array) -> Array:
        mean: Array = outputs.mean(0, dtype=float)
        return mean

    def onnx(self, graph: "Graph", outputs: str) -> str:
        return graph("ReduceMean", outputs, [0], keepdims=0)

    def dump(self, attachments: Attachments) -> Json:
        return {}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        return cls()
