"""One class for each kind of outcome, with the metrics that score it. `target.py` has the contract."""

from elsewhere.targets.classification import Classification, is_binary
from elsewhere.targets.count import Count
from elsewhere.targets.metrics import decide
from elsewhere.targets.ordinal import Ordinal
from elsewhere.targets.regression import Regression
from elsewhere.targets.survival import Survival
from elsewhere.targets.target import CLASSIFICATION, REGRESSION, Label, Target

__all__ = [
    "CLASSIFICATION",
    "REGRESSION",
    "Classification",
    "Count",
    "Label",
    "Ordinal",
    "Regression",
    "Survival",
    "Target",
    "decide",
    "is_binary",
]
