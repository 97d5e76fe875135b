"""What follows training. Each stage is fitted on inner predictions, and then applied to a model's outputs."""

from elsewhere.stages.adaptation import Adaptation
from elsewhere.stages.base import InnerPredictions, Stage, apply_stages, find_stage, fit_stages
from elsewhere.stages.bounds import Bounds
from elsewhere.stages.calibration import Calibration
from elsewhere.stages.ensemble import Ensemble
from elsewhere.stages.intervals import Intervals
from elsewhere.stages.threshold import Threshold

# Further stages for every study, wherever they suit the task. They come before the calibration.
STAGES: list[Stage] = []
# These come last. They change no score, so only what is recommended or saved needs them.
FOR_A_NEW_SITE: list[Stage] = [Adaptation(), Intervals()]

__all__ = [
    "FOR_A_NEW_SITE",
    "STAGES",
    "Adaptation",
    "Bounds",
    "Calibration",
    "Ensemble",
    "InnerPredictions",
    "Intervals",
    "Stage",
    "Threshold",
    "apply_stages",
    "find_stage",
    "fit_stages",
]
