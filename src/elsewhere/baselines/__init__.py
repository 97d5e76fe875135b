"""The simple models that every method must beat."""

from elsewhere.baselines.base import Baseline
from elsewhere.baselines.linear import Constant, Linear
from elsewhere.baselines.trees import Trees

BASELINES: tuple[type[Baseline], ...] = (Constant, Linear, Trees)  # simplest first

__all__ = ["BASELINES", "Baseline", "Constant", "Linear", "Trees"]
