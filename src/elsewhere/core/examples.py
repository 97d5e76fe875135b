"""What a learner is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from elsewhere.core.streams import Inputs
from elsewhere.core.task import Task
from elsewhere.core.types import Array, Json

WEIGHTS_FILE, BACKBONE_FILE = "weights.safetensors", "backbone.safetensors"


@dataclass(frozen=True)
class Examples:
    """Preprocessed training rows. Every class and every domain up to `n_domains` has some.

    Attributes:
        head: the weight and bias that a linear head starts from, if not from zero.
        group: an index for each row, such as its subject's, or -1.
    """

    x: Inputs
    y: Array
    domain: Array
    task: Task
    head: tuple[Array, Array] | None = None
    group: Array | None = None

    @property
    def n_domains(self) -> int:
        return int(self.domain.max()) + 1


class Predictor(Protocol):
    def outputs(self, x: Inputs) -> Array:
        """Logits or values `[n, task.n_outputs]` for preprocessed rows."""

    def save(self, folder: Path) -> Json:
        """Write the weights, and return what else is needed to load them."""


def adapts(predictor: Predictor) -> bool:
    """Whether a row's output depends on the others, which must then be those of its domain."""
    return bool(getattr(predictor, "adapts", False))


def by_domain(predict: Callable[[Array], Array], domain: Array) -> Array:
    """Call `predict` with each domain's row numbers, and put the results back in order."""
    parts = [np.flatnonzero(domain == each) for each in np.unique(domain)] or [np.arange(0)]
    results: Array = np.concatenate([predict(rows) for rows in parts])[np.concatenate(parts).argsort()]
    return results


def as_floats(x: Array) -> Array:
    """Images stay bytes until they are used, which quarters their memory."""
    return x.astype(np.float32) / np.float32(255) if x.dtype == np.uint8 else x.astype(np.float32, copy=False)
