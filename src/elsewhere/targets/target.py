"""What is predicted: one of some classes, or a real number."""

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from elsewhere.core.types import Array

Label: TypeAlias = str | int | float | bool
CLASSIFICATION, REGRESSION = TASKS = ("classification", "regression")


@dataclass(frozen=True)
class Target:
    """Targets are indices into `classes`, or real numbers when there are none.

    Attributes:
        positive: the index of the class that F1 is about, when there are two.
        positive_is_a_guess: whether it is merely the second in order, since nothing shows which is the event.
    """

    classes: tuple[Label, ...] = ()
    positive: int = 1
    positive_is_a_guess: bool = field(default=False, compare=False)

    @property
    def name(self) -> str:
        return "classification" if self.classes else "regression"

    @property
    def n_outputs(self) -> int:
        """How many numbers a learner gives for a row. Two classes share one logit."""
        return len(self.classes) if len(self.classes) > 2 else 1

    def predictions(self, outputs: Array) -> Array:
        """Probabilities `[rows, classes]` from logits of that shape. Values stay as they are."""
        if not self.classes:
            return outputs
        with np.errstate(invalid="ignore"):  # a diverged model's NaN passes through, to be noticed
            odds = np.exp(outputs - outputs.max(1, keepdims=True), dtype=np.float64)
        probabilities: Array = odds / odds.sum(1, keepdims=True)
        return probabilities


@dataclass(frozen=True)
class Classification(Target):
    """An outcome that is one of some classes."""


@dataclass(frozen=True)
class Regression(Target):
    """An outcome that is a real number."""


def decide(probabilities: Array, threshold: float | None = None, positive: int = 1) -> Array:
    """The index of the class that is predicted for each row. Every label and every score comes from here.

    It is the likeliest, or of two classes the `positive` one wherever its probability reaches a `threshold`.

    >>> probabilities = np.array([[0.8, 0.2], [0.4, 0.6]])
    >>> decide(probabilities).tolist(), decide(probabilities, threshold=0.2).tolist()
    ([0, 1], [1, 1])
    """
    if threshold is None:
        return np.asarray(probabilities.argmax(1))
    return np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)
