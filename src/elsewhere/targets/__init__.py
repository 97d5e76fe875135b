"""One class for each kind of outcome, with the metrics that score it."""

from elsewhere.targets.target import (
    CLASSIFICATION,
    REGRESSION,
    TASKS,
    Classification,
    Label,
    Regression,
    Target,
    decide,
)

__all__ = [
    "CLASSIFICATION",
    "REGRESSION",
    "TASKS",
    "Classification",
    "Label",
    "Regression",
    "Target",
    "decide",
]
