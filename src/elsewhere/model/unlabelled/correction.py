"""The stage that a site's unlabelled rows leave in a model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.model.stages.stage import Stage
from elsewhere.model.unlabelled.reduction import Reduction
from elsewhere.model.unlabelled.way import LEAST_CHANCE, Terms

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph


@dataclass(frozen=True, eq=False)
class Correction(Stage):
    """Gives `slope * outputs + shift + share * scores`, where the shift and the scores are the `terms`'.

    It looks at one row at a time. Without terms it changes nothing.

    Attributes:
        basis: what turns the encoded inputs into the terms' `z`, or None if they are the same.
    """

    terms: Terms | None = None
    slope: float = 1.0
    share: float = 0.0
    basis: Array | None = None

    kind = "correction"

    @classmethod
    def of(cls, terms: Terms, mix: Array, usual: Array, reduction: Reduction) -> Self:
        """Return the stage that adds the leads, the scores and the shift to the `usual` outputs.

        Args:
            mix: the weight of each of those three.
        """
        slope, share, of_shift = mix.tolist()
        terms, basis = terms._replace(shift=(1 - slope) * usual + of_shift * terms.shift), reduction.basis
        if terms.bends is not None:
            return cls(terms, slope, share, basis)
        if terms.weights is not None and basis is not None:  # linear terms need no reduction
            terms = terms._replace(weights=basis @ terms.weights)
        return cls(terms, slope, share)

    @property
    def needs_inputs(self) -> bool:
        """Return whether there are weights for the inputs."""
        return self.terms is not None and self.terms.weights is not None

    def apply(self, outputs: Array, x: Array | None = None) -> Array:
        """Return the corrected outputs."""
        if self.terms is None:
            return outputs
        outputs = self.slope * outputs + self.terms.shift
        if self.needs_inputs:
            assert x is not None
            outputs += self.share * self.terms.scores(Reduction(self.basis)(x)).reshape(outputs.shape)
        return outputs

    def onnx(self, graph: "Graph", outputs: str, x: str | None = None) -> str:
        """Add the correction to the graph."""
        if (terms := self.terms) is None:
            return outputs
        outputs = graph("Add", graph("Mul", outputs, self.slope), terms.shift)
        if not self.needs_inputs:
            return outputs
        assert x is not None
        z = graph.cast(x, np.float64)
        z = z if self.basis is None else graph("MatMul", z, self.basis.astype(float))
        scores = graph("Add", graph("MatMul", z, terms.weights), terms.intercept)
        if terms.bends is not None:
            sizes = graph("Abs", graph("Sub", z, terms.centre))
            scores = graph("Add", scores, graph("MatMul", sizes, terms.bends))
        if terms.are_logits:
            scores = graph("Log", graph("Add", graph("Softmax", scores, axis=1), LEAST_CHANCE))
        scores = graph("Squeeze", scores, [1]) if len(terms.shift) == 1 else scores
        return graph("Add", outputs, graph("Mul", scores, self.share))

    def unadapted(self) -> Self:
        """Return a stage that changes nothing."""
        return type(self)()

    def dump(self, attachments: Attachments) -> Json:
        """Return the slope and the share, and attach the arrays."""
        assert self.terms
        parts = self.terms._asdict() | {"basis": self.basis}
        arrays = {name: each for name, each in parts.items() if isinstance(each, np.ndarray)}
        return {
            "slope": self.slope,
            "share": self.share,
            "are_logits": self.terms.are_logits,
            "arrays": attachments.add_arrays(arrays),
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        """Return the stage with the stored terms."""
        arrays = attachments.arrays(stored["arrays"])
        basis = arrays.pop("basis", None)
        return cls(Terms(**arrays, are_logits=stored["are_logits"]), stored["slope"], stored["share"], basis)
