"""Everything that can be trained, under one contract: the baselines here, and the networks in `neural/`."""

from elsewhere.features.examples import Predictor
from elsewhere.learners.forest import Forest
from elsewhere.learners.kernel import Kernel
from elsewhere.learners.learner import Baseline, Learner
from elsewhere.learners.linear import Constant, Linear
from elsewhere.learners.trees import Trees
from elsewhere.learners.twins_solved import TwinsSolved

BASELINES: tuple[type[Baseline], ...] = (Constant, Linear, Trees, Forest, Kernel, TwinsSolved)

__all__ = [
    "BASELINES",
    "Baseline",
    "Constant",
    "Forest",
    "Kernel",
    "Learner",
    "Linear",
    "Predictor",
    "Trees",
    "TwinsSolved",
]
