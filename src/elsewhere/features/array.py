"""An array whose rows are used as they are, such as a benchmark's digits or a set of signals."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.features.base import Featurizer
from elsewhere.io.kinds import ARRAY

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph


@dataclass(frozen=True)
class ArrayFeaturizer(Featurizer):
    """Leaves an array as it is, since its scales and its shape are part of the problem.

    Attributes:
        shape: that of one row.
        pixels: whether it holds bytes, which stand for 0 to 1.
    """

    shape: tuple[int, ...] = ()
    pixels: bool = False

    kind = ARRAY
    has_cells = False

    def fit(self, column: Array, person: Array | None = None) -> Self:
        """Return a copy that knows the shape and type of a row."""
        return replace(self, shape=column.shape[1:], pixels=column.dtype == np.uint8)

    def transform(self, column: Array) -> Array:
        return column

    def dump(self, attachments: Attachments) -> Json:
        return {"name": self.name, "shape": list(self.shape), "pixels": self.pixels}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        return cls(stored["name"], tuple(stored["shape"]), stored["pixels"])

    def onnx_input(self, graph: "Graph", marks: list[str]) -> str:
        if self.pixels:
            return onnx_pixels(graph, self.shape)
        return graph.input("x", np.float32, f"float {_in_words(self.shape)}", self.shape)

    def onnx_transform(self, graph: "Graph", column: str) -> str:
        return column


def onnx_pixels(graph: "Graph", shape: tuple[int, ...], instructions: str = "") -> str:
    """Add an input of bytes, and return it as floats from 0 to 1."""
    pixels = graph.input("pixels", np.uint8, f"uint8 {_in_words(shape)}{instructions}", shape)
    return graph("Div", graph.cast(pixels, np.float32), np.float32(255))


def _in_words(shape: tuple[int, ...]) -> str:
    return f"[rows, {', '.join(map(str, shape))}]"
