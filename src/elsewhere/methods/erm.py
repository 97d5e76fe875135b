"""The risk alone, and the base of the methods that add penalties to it."""

from torch import Tensor

from elsewhere.core.settings import setting
from elsewhere.methods.base import Method, Step


class ERM(Method):
    """Empirical risk minimisation: the mean loss, and nothing else.

    This is ordinary training of a network, and the baseline that the other methods try to beat. It has no
    settings beyond those of the recipe, such as `lr`, which all neural methods share.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.ERM()
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'erm'
    """

    name = "erm"
    stacks = True

    def loss(self, step: Step) -> Tensor:
        return step.log("risk", step.risk(step.outputs))


class Penalised(ERM):
    """The base class for a method that adds a penalty to the risk, after a warm-up.

    Return `super().loss(step)` plus your term, weighted by `warmed`. A class that inherits from two such
    methods then has both penalties.

    >>> import elsewhere as ew
    >>> class SmallZ(ew.Penalised):
    ...     weight: float = ew.setting(0.1, "weight of the squared z")
    ...
    ...     def loss(self, step):
    ...         return super().loss(step) + self.warmed(self.weight, step) * step.z.square().mean()
    >>> data = ew.benchmark("linear-2", rows=50)
    >>> ew.fit(data, SmallZ(warmup=0.5), trials=1, steps=10, jobs=1, progress=False).about["method"]
    'smallz'
    """

    # A strong penalty from the first step can fix features before the labels have given them a meaning.
    warmup: float = setting(0.1, "share of the run before the penalties start", at_most=0.9)

    def warmed(self, weight: float, step: Step) -> float:
        """A penalty's weight at this step: 0 during the warm-up, and `weight` after it."""
        # Stacked trials each have their own warm-up, in a tensor, so this cannot be an `if`.
        return weight * (step.progress >= self.warmup)
