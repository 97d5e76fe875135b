"""The stage that a site's unlabelled rows leave in a model."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.model.stages.stage import Stage
from elsewhere.model.unlabelled.reduction import Reduction
from elsewhere.model.unlabelled.way import Terms

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph


@dataclass(frozen=True, eq=False)
class Correction(Stage):
    """Gives `slope * outputs + intercept + z @ weights + |z - centre| @ bends`, where `z = x @ basis`.

    It looks at one row at a time. Without a `basis`, z is x, and any other array that is None is zero.
    """

    slope: float = 1.0
    intercept: Array | None = None
    weights: Array | None = None
    centre: Array | None = None
    bends: Array | None = None
    basis: Array | None = None

    kind = "correction"

    @classmethod
    def of(cls, terms: Terms, mix: Array, usual: Array, reduction: Reduction) -> Self:
        """Return the stage that adds the leads, the scores and the shift to the `usual` outputs.

        Args:
            mix: the weight of each of those three.
        """
        slope, of_scores, of_shift = mix.tolist()
        intercept = (1 - slope) * usual + of_shift * terms.shift
        if terms.weights is None:
            return cls(slope, intercept)
        intercept, weights = intercept + of_scores * terms.intercept, of_scores * terms.weights
        if terms.bends is None:
            return cls(slope, intercept, weights if reduction.basis is None else reduction.basis @ weights)
        return cls(slope, intercept, weights, terms.centre, of_scores * terms.bends, reduction.basis)

    @property
    def needs_inputs(self) -> bool:
        """Return whether there are weights for the inputs."""
        return self.weights is not None

    def apply(self, outputs: Array, x: Array | None = None) -> Array:
        """Return the corrected outputs."""
        if self.intercept is None:
            return outputs
        added = np.tile(self.intercept, (len(outputs), 1))
        if self.weights is not None:
            assert x is not None
            terms = Terms(self.intercept, self.intercept, self.weights, self.centre, self.bends)
            added = terms.scores(Reduction(self.basis)(x))
        return np.asarray(self.slope * outputs + added.reshape(outputs.shape))

    def onnx(self, graph: "Graph", outputs: str, x: str | None = None) -> str:
        """Add the correction to the graph."""
        if self.intercept is None:
            return outputs
        outputs = graph("Add", graph("Mul", outputs, self.slope), self.intercept)
        if self.weights is None:
            return outputs
        assert x is not None
        z = graph.cast(x, np.float64)
        z = z if self.basis is None else graph("MatMul", z, self.basis.astype(float))
        added = graph("MatMul", z, self.weights)
        if self.bends is not None:
            sizes = graph("Abs", graph("Sub", z, self.centre))
            added = graph("Add", added, graph("MatMul", sizes, self.bends))
        return graph("Add", outputs, graph("Squeeze", added, [1]) if len(self.intercept) == 1 else added)

    def unadapted(self) -> Self:
        """Return a stage that changes nothing."""
        return type(self)()

    def dump(self, attachments: Attachments) -> Json:
        """Return the slope, and attach the arrays."""
        arrays = {
            each.name: own for each in fields(self)[1:] if (own := getattr(self, each.name)) is not None
        }
        return {"slope": self.slope, "arrays": attachments.add_arrays(arrays)}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        """Return the stage with the stored slope and arrays."""
        return cls(stored["slope"], **attachments.arrays(stored["arrays"]))
