"""Everything that can be trained, under one contract: the baselines here, and the networks in `neural/`."""

from elsewhere.learners.base import Learner
from elsewhere.learners.baseline import Baseline
from elsewhere.learners.linear import Constant, Linear
from elsewhere.learners.trees import Trees

BASELINES: tuple[type[Baseline], ...] = (Constant, Linear, Trees)

__all__ = ["BASELINES", "Baseline", "Constant", "Learner", "Linear", "Trees"]
