"""A pretrained network of the user's own, frozen, as a source of features."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from elsewhere.core.encoders import OWN_NETWORK
from elsewhere.core.errors import InputError
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.features.base import Featurizer
from elsewhere.features.embedding import EmbeddingFeaturizer

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph
    from elsewhere.tensors.frozen import FrozenModule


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
        from elsewhere.tensors.devices import choose_devices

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
        from elsewhere.tensors.frozen import FrozenModule

        if attachments.encoder is None:
            raise InputError(OWN_NETWORK)
        module = FrozenModule.of(attachments.encoder, stored["shape"], attachments.files[stored["weights"]])
        rows = Featurizer.restore_by_kind(stored["rows"], attachments)
        return cls(stored["name"], rows, module, centre=tuple(stored["centre"]), spread=stored["spread"])

    def onnx_input(self, graph: "Graph", marks: list[str]) -> str:
        from elsewhere.tensors.export import add_module

        return add_module(graph, self.module.network, self.rows.onnx_input(graph, marks), self.module.shape)
