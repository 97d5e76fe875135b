"""Everything that can be trained, under one contract: the baselines here, and the networks in `neural/`.

`learner.py` has the contract, and `registry.py` finds a method's learner. Importing this package makes the
predictors of all baselines known to `Predictor.kinds`.
"""

from elsewhere.learners.baseline import Baseline
from elsewhere.learners.forest import Forest
from elsewhere.learners.kernel import Kernel
from elsewhere.learners.learner import Learner, Predictor
from elsewhere.learners.linear import Constant, Linear
from elsewhere.learners.scikit import Estimator
from elsewhere.learners.trees import Trees
from elsewhere.learners.twins_solved import TwinsSolved

__all__ = [
    "Baseline",
    "Constant",
    "Estimator",
    "Forest",
    "Kernel",
    "Learner",
    "Linear",
    "Predictor",
    "Trees",
    "TwinsSolved",
]
