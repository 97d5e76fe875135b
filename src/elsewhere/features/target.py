"""A target as learners train on it, and their outputs back in the task's own terms."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.task import Task
from elsewhere.core.types import Array, Json
from elsewhere.data.dataset import Data
from elsewhere.data.outliers import tamed

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph


@dataclass(frozen=True)
class TargetCoder:
    """Numbers the classes that training had from zero, or standardises a regression's target.

    >>> coder = TargetCoder(Task(("a", "b", "c")), seen=(0, 2))
    >>> coder.decode(np.array([[1.5]])).tolist()
    [[0.0, -inf, 1.5]]

    Attributes:
        seen: the classes that training had. The others get probability zero.
    """

    task: Task
    seen: tuple[int, ...] = ()
    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, data: Data, rows: Array) -> Self:
        y = _training_targets(data, rows)
        if data.task.classes:
            return cls(data.task, seen=tuple(np.unique(y).tolist()))
        if data.protocol and not data.protocol.standardise_target:
            return cls(data.task)
        return cls(data.task, mean=float(y.mean()), scale=float(y.std()) or 1.0)

    @property
    def training_task(self) -> Task:
        return Task(tuple(self.task.classes[index] for index in self.seen))

    def encode(self, data: Data, rows: Array) -> Array:
        """The targets of the training rows."""
        y = _training_targets(data, rows)
        if self.task.classes:
            return np.searchsorted(self.seen, y)
        return ((y - self.mean) / self.scale).astype(np.float32)

    def decode(self, outputs: Array) -> Array:
        """From a predictor's outputs to logits `[rows, classes]`, or values `[rows]` in their units."""
        if not self.task.classes:
            return outputs[:, 0].astype(np.float64) * self.scale + self.mean
        logits = np.tile(self._offsets, (len(outputs), 1))
        logits[:, self._scored] = outputs
        return logits

    def onnx_decode(self, graph: "Graph", outputs: str) -> str:
        if not self.task.classes:
            return graph("Add", graph("Mul", graph("Squeeze", outputs, [1]), self.scale), self.mean)
        places = np.eye(len(self.task.classes))[self._scored]
        return graph("Add", graph("MatMul", outputs, places), self._offsets)

    def dump(self) -> Json:
        return {
            "classes": list(self.task.classes),
            "positive": self.task.positive,
            "positive_is_a_guess": self.task.positive_is_a_guess,
            "seen": list(self.seen),
            "mean": self.mean,
            "scale": self.scale,
        }

    @classmethod
    def restore(cls, stored: Json) -> Self:
        task = Task(tuple(stored["classes"]), stored["positive"], stored["positive_is_a_guess"])
        return cls(task, tuple(stored["seen"]), stored["mean"], stored["scale"])

    @property
    def _scored(self) -> list[int]:
        """The classes that have an output. Of two, the first has the logit zero."""
        return list(self.seen[1:] if len(self.seen) == 2 else self.seen)

    @property
    def _offsets(self) -> Array:
        offsets = np.full(len(self.task.classes), -np.inf)
        offsets[list(self.seen)] = 0
        return offsets


def _training_targets(data: Data, rows: Array) -> Array:
    """A regression's wild targets are tamed, unless they are a benchmark's."""
    return data.y[rows] if data.task.classes or data.is_benchmark else tamed(data.y[rows])
