"""What a learner is given, and what it gives back."""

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
    """

    x: Inputs
    y: Array
    domain: Array
    task: Task
    head: tuple[Array, Array] | None = None

    @property
    def n_domains(self) -> int:
        return int(self.domain.max()) + 1


class Predictor(Protocol):
    def outputs(self, x: Inputs) -> Array:
        """Logits or values `[n, task.n_outputs]` for preprocessed rows."""

    def save(self, folder: Path) -> Json:
        """Write the weights, and return what else is needed to load them."""


def as_floats(x: Array) -> Array:
    """Images stay bytes until they are used, which quarters their memory."""
    return x.astype(np.float32) / np.float32(255) if x.dtype == np.uint8 else x.astype(np.float32, copy=False)
