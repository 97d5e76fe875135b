"""What is predicted: one of some classes, or a real number."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.special import expit, softmax

from elsewhere.core.types import Array

Label: TypeAlias = str | int | float | bool
TASKS = ("classification", "regression")


@dataclass(frozen=True)
class Task:
    """Targets are indices into `classes`, or real numbers when there are none.

    Attributes:
        positive: the index of the class that F1 is about, when there are two.
    """

    classes: tuple[Label, ...] = ()
    positive: int = 1

    @property
    def name(self) -> str:
        return "classification" if self.classes else "regression"

    @property
    def n_outputs(self) -> int:
        """Two classes share one logit."""
        return len(self.classes) if len(self.classes) > 2 else 1

    def predictions(self, outputs: Array) -> Array:
        """Turn outputs `[n, n_outputs]` into probabilities `[n, classes]` or values `[n]`."""
        outputs = outputs.astype(np.float64)
        if not self.classes:
            return outputs[:, 0]
        if len(self.classes) == 1:
            return np.ones_like(outputs)
        with np.errstate(invalid="ignore"):  # a diverged model's NaN passes through, to be noticed
            return expit(outputs * [-1, 1]) if len(self.classes) == 2 else softmax(outputs, axis=1)
