"""What a learner is given, and what it gives back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from elsewhere.core.stored import Stored
from elsewhere.core.streams import Inputs, taken
from elsewhere.core.task import Task
from elsewhere.core.types import Array

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph

# The forms of input. Encoded rows are standardised, one-hot and complete. Raw rows have the numbers as they
# were read, a code for each category, and NaN for what is missing or unseen. A table is a pandas frame.
# Sparse rows are encoded ones with every word of a text, and not just the most frequent.
ENCODED, RAW, TABLE, SPARSE = "encoded", "raw", "table", "sparse"

# Data may offer several sources of numbers, such as a text's words and its embedding. A view names those that
# one trial gets. The empty view has all there are.
View: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class Examples:
    """The rows that a learner trains on. Every class and every domain up to `n_domains` has some.

    Attributes:
        x: the inputs `[rows, ...]`, in the form that the learner takes.
        y: indices into `task.classes`, or standardised values.
        domain: an index for each row.
        frozen_features: what a backbone that is to be tuned makes of the rows before that.
        group: an index for each row, such as its subject's, or -1.
        categorical: the columns of raw rows that hold codes of categories.
        values: a regression's targets in their own units. `y` is these less `units[0]`, over `units[1]`.
        person: a number for each row's person, unless every row is a person of its own. See `core.people`.
    """

    x: Inputs
    y: Array
    domain: Array
    task: Task
    frozen_features: Array | None = None
    group: Array | None = None
    categorical: tuple[int, ...] = ()
    values: Array | None = None
    units: tuple[float, float] = (0.0, 1.0)
    person: Array | None = None

    @property
    def n_domains(self) -> int:
        return int(self.domain.max()) + 1

    def sample(self, most: int, rng: np.random.Generator) -> "Examples":
        """Return the inputs, targets, domains and people of up to `most` rows. A rare class may have none."""
        if len(self.y) <= most:
            return self
        rows = np.sort(rng.permutation(len(self.y))[:most])
        domain = np.unique(self.domain[rows], return_inverse=True)[1]
        person = None if self.person is None else self.person[rows]
        return Examples(taken(self.x, rows), self.y[rows], domain, self.task, person=person)


class Predictor(Stored):
    """What a learner has learnt: a function from rows like its examples to logits or values."""

    kinds: ClassVar[dict[str, Any]] = {}

    @property
    def adapts(self) -> bool:
        """Whether a row's output depends on the others, which must then be those of its domain."""
        return False

    def outputs(self, x: Inputs) -> Array:
        """Logits or values `[rows, task.n_outputs]`."""
        raise NotImplementedError

    def z(self, x: Inputs) -> Array:
        """The representation from which it predicts, for the report's probes."""
        return self.outputs(x)

    def onnx(self, graph: "Graph", x: str) -> str:
        """`outputs` as ONNX operators, from floats to doubles."""
        raise NotImplementedError(f"a predictor of the kind {self.kind!r}")

    def outputs_by_domain(self, x: Inputs, domain: Array | None) -> Array:
        """`outputs` for rows that may come from several domains, to each of which it adapts apart."""
        if domain is None or not self.adapts:
            return self.outputs(x)
        return _by_domain(lambda rows: self.outputs(taken(x, rows)), domain)


def _by_domain(predict: Callable[[Array], Array], domain: Array) -> Array:
    """Call `predict` with each domain's row numbers, and put the results back in order."""
    parts = [np.flatnonzero(domain == each) for each in np.unique(domain)] or [np.arange(0)]
    results: Array = np.concatenate([predict(rows) for rows in parts])[np.concatenate(parts).argsort()]
    return results


def as_floats(x: Array) -> Array:
    """Inputs as float32. Images stay bytes until they are used, which quarters their memory."""
    return x.astype(np.float32) / np.float32(255) if x.dtype == np.uint8 else x.astype(np.float32, copy=False)


def as_matrix(x: Inputs) -> Array:
    """Inputs of any shape as float32 `[rows, columns]`, in memory."""
    return as_floats(x[:]).reshape(len(x), math.prod(x.shape[1:]))
