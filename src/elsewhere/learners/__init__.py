"""The simple models that every method must beat."""

from elsewhere.learners.base import Baseline
from elsewhere.learners.linear import Constant, Linear
from elsewhere.learners.trees import Trees

BASELINES: tuple[type[Baseline], ...] = (Constant, Linear, Trees)  # simplest first

__all__ = ["BASELINES", "Baseline", "Constant", "Linear", "Trees"]
