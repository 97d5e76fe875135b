"""A pretrained network of the user's own, frozen, as a source of features.

What the featurizers of pretrained models have in common.
"""

from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.inputs import Inputs, Stream
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.features.examples import OWN_NETWORK
from elsewhere.features.featurizer import Featurizer

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph
    from elsewhere.core.tensors import FrozenModule


@dataclass(frozen=True)
class EmbeddingFeaturizer(Featurizer):
    """Centres a frozen model's features, and divides all by one spread, which keeps their geometry.

    What stays on disk, as pixels and a final block's input do, is left as it is.
    """

    _: KW_ONLY
    centre: tuple[float, ...] = ()
    spread: float = 1.0

    has_cells = False
    is_wide = True

    def fit(self, column: Inputs, person: Array | None = None) -> Self:
        """Return a copy that knows the features' means and their spread."""
        if isinstance(column, Stream):
            return self
        spread = float(np.sqrt(column[:].var(0, dtype=float).mean())) or 1.0
        return replace(self, centre=tuple(column[:].mean(0, dtype=float).tolist()), spread=spread)

    def transform(self, column: Inputs) -> Inputs:
        if not self.centre:
            return column
        features: Array = (column[:] - np.array(self.centre, np.float32)) / np.float32(self.spread)
        return features

    def onnx_transform(self, graph: "Graph", column: str) -> str:
        if not self.centre:
            return column
        return graph("Div", graph("Sub", column, np.array(self.centre, np.float32)), np.float32(self.spread))


@dataclass(frozen=True)
class FrozenFeaturizer(EmbeddingFeaturizer):
    """Runs the network once over all rows, so that every learner can then train on its features.

    Attributes:
        rows: gives the column as the network takes it.
    """

    rows: Featurizer
    module: "FrozenModule"

    kind = "frozen"

    def embed(self, column: Any) -> Array:
        return self.module.features(self.rows.embed(column))

    def embed_cached(self, column: Any, device: str, progress: bool) -> Array:
        from elsewhere.core.devices import choose_devices

        rows = self.rows.embed_cached(column, device, progress)
        return self.module.features(rows, choose_devices(device, worth_a_gpu=True)[0], progress)

    def on(self, device: str) -> Self:
        return replace(self, module=replace(self.module, device=device))

    def dump(self, attachments: Attachments) -> Json:
        return {
            "name": self.name,
            "rows": self.rows.dump_with_kind(attachments),
            "shape": list(self.module.shape),
            "weights": attachments.add("encoder.safetensors", self.module.weights()),
            "centre": list(self.centre),
            "spread": self.spread,
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        from elsewhere.core.tensors import FrozenModule

        if attachments.encoder is None:
            raise InputError(OWN_NETWORK)
        module = FrozenModule.of(attachments.encoder, stored["shape"], attachments.files[stored["weights"]])
        rows = Featurizer.restore_by_kind(stored["rows"], attachments)
        return cls(stored["name"], rows, module, centre=tuple(stored["centre"]), spread=stored["spread"])

    def onnx_input(self, graph: "Graph", marks: list[str]) -> str:
        from elsewhere.core.tensors import add_module

        return add_module(graph, self.module.network, self.rows.onnx_input(graph, marks), self.module.shape)
