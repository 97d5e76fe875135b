"""A stage: a straight line from a regression's outputs to its targets."""

from dataclasses import dataclass

import numpy as np

from elsewhere.model.stages import STAGES, Stage
from elsewhere.targets import Regression


@dataclass(frozen=True)
class Stretch(Stage):
    slope: float = 1.0
    offset: float = 0.0

    kind = "stretch"

    def suits(self, target):
        return isinstance(target, Regression)

    def fit(self, inner):
        return Stretch(*np.polyfit(inner.outputs, inner.y, 1).tolist())

    def apply(self, outputs, x=None):
        return self.slope * outputs + self.offset

    def onnx(self, graph, outputs, x=None):
        return graph("Add", graph("Mul", outputs, self.slope), self.offset)

    def dump(self, attachments):
        return {"slope": self.slope, "offset": self.offset}

    @classmethod
    def restore(cls, stored, attachments):
        return cls(stored["slope"], stored["offset"])


STAGES.append(Stretch())
