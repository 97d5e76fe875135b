"""What the featurizers of pretrained models have in common."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.streams import Inputs, Stream
from elsewhere.core.types import Array
from elsewhere.features.base import Featurizer

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph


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
