"""The risk alone, and the base of the methods that add penalties to it."""

from torch import Tensor

from elsewhere.core.settings import setting
from elsewhere.methods.base import Method, Step


class ERM(Method):
    """Empirical risk minimisation: the mean loss, and nothing else."""

    name = "erm"
    stacks = True

    def loss(self, step: Step) -> Tensor:
        return step.log("risk", step.risk(step.outputs))


class Penalised(ERM):
    """Each subclass adds a term to `super().loss`, so inheriting from two of them adds both."""

    # A strong penalty from the first step can fix features before the labels have given them a meaning.
    warmup: float = setting(0.1, "share of the run before the penalties start", at_most=0.9)

    def warmed(self, weight: float, step: Step) -> float:
        return weight * (step.progress >= self.warmup)
