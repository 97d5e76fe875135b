"""What follows training. Each stage is fitted on inner predictions, and then applied to a model's outputs."""

from elsewhere.model.stages.adaptation import Adaptation
from elsewhere.model.stages.bounds import Bounds
from elsewhere.model.stages.calibration import Calibration
from elsewhere.model.stages.ensemble import Ensemble
from elsewhere.model.stages.intervals import Intervals
from elsewhere.model.stages.stage import InnerPredictions, Stage, apply_stages, find_stage, fit_stages
from elsewhere.model.stages.threshold import Threshold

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
