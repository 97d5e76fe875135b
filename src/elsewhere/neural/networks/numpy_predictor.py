"""A trained network on a table, as a predictor in NumPy, so that serving it need not import PyTorch."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.inputs import Inputs, as_floats, chunks
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.features.examples import SMALL_ENCODERS
from elsewhere.learners import Predictor
from elsewhere.neural.networks.architecture import Architecture, bins_between

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph

CHUNK_ROWS = 1024


@dataclass(frozen=True)
class TableNetwork(Predictor):
    """The forward pass of the encoders `linear` and `mlp`, with any head and context.

    It computes in double precision, since in single precision a row's seventh digit would depend on the other
    rows of the call. The tests hold it equal to `FittedNetwork`.

    Attributes:
        weights: the arrays, under the names that the PyTorch network gives them.
    """

    architecture: Architecture
    weights: dict[str, Array]

    kind = "table-network"

    @property
    def adapts(self) -> bool:
        """Return whether the network has a context, and so looks at the other rows of a call."""
        return self.architecture.context != "none"

    def outputs(self, x: Inputs) -> Array:
        """Return the head's outputs `[rows, k]`."""
        return self._layers("head.", self.z(x))

    def z(self, x: Inputs) -> Array:
        """Return the head's input `[rows, width]`. Any context is the mean over all these rows."""
        context, count = self.architecture.context, max(len(x), 1)
        shift: Array | float = 0.0
        if context == "input":
            summaries = (self._layers("context.layers.", as_floats(rows)) for rows in chunks(x, CHUNK_ROWS))
            shift = sum(summary.sum(0) for summary in summaries) / count
        z = np.concatenate([self._encode(as_floats(r).astype(float) + shift) for r in chunks(x, CHUNK_ROWS)])
        if context == "embedding":
            z += self.weights["context.mix.weight"] @ (z.sum(0) / count)
        return z

    def onnx(self, graph: "Graph", x: str) -> str:
        """Add the operators by way of the same network in PyTorch, which is imported only here."""
        from elsewhere.neural.networks.torch_predictor import FittedNetwork

        attachments = Attachments()
        return FittedNetwork.restore(self.dump(attachments), attachments).onnx(graph, x)

    def dump(self, attachments: Attachments) -> Json:
        """Return the architecture, and attach the weights."""
        return {"architecture": self.architecture.dump(), "weights": attachments.add_arrays(self.weights)}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        """Return the network that `dump` described."""
        return cls(Architecture.restore(stored["architecture"]), attachments.arrays(stored["weights"]))

    def _encode(self, x: Array) -> Array:
        """Return the encoder's output for one chunk of rows."""
        if self.architecture.encoder == "mlp":  # see `encoders.Ramps`
            column, middle, width = self._bins
            x = np.hstack([np.arcsinh(x), ((x[:, column] - middle) / width).clip(-0.5, 0.5)])
        return self._layers("encoder.", x)

    @cached_property
    def _bins(self) -> tuple[Array, Array, Array]:
        """Return the column, the middle and the width of every quantile bin."""
        return bins_between(self.architecture.knots)

    def _layers(self, prefix: str, x: Array) -> Array:
        """Apply the linear layers whose names start with `prefix`, with a ReLU between any two."""
        layers = sorted({name.rpartition(".")[0] for name in self.weights if name.startswith(prefix)})
        for depth, layer in enumerate(layers):
            x = np.maximum(x, 0) if depth else x
            x = x @ self.weights[f"{layer}.weight"].T.astype(float) + self.weights[f"{layer}.bias"]
        return x


def is_for_tables(architecture: Architecture) -> bool:
    """Return whether a `TableNetwork` can compute a network of this architecture."""
    is_small = architecture.encoder in SMALL_ENCODERS and len(architecture.shape) == 1
    return is_small and not architecture.context_rows
