"""A stage that adapts without labels: it moves a site's mean prediction to that of the training domains."""

from dataclasses import dataclass, replace

from elsewhere.model.stages import STAGES, Adapted, Stage
from elsewhere.targets import Regression


@dataclass(frozen=True)
class Recentre(Stage):
    usual: float = 0.0
    offset: float = 0.0

    kind = "recentre"
    adapts = True

    def suits(self, target):
        return isinstance(target, Regression)

    def fit(self, inner):
        return Recentre(float(inner.shares @ inner.outputs))

    def apply(self, outputs, x=None):
        return outputs + self.offset

    def onnx(self, graph, outputs, x=None):
        return graph("Add", outputs, self.offset)

    def adapt(self, site):
        moved = replace(self, offset=self.usual - float(site.outputs.mean()))
        return Adapted((moved,), [f"Centre: moved by {moved.offset:.0f}."], n_rows=len(site.outputs))

    def unadapted(self):
        return Recentre(self.usual)

    def dump(self, attachments):
        return {"usual": self.usual, "offset": self.offset}

    @classmethod
    def restore(cls, stored, attachments):
        return cls(stored["usual"], stored["offset"])


STAGES.append(Recentre())
