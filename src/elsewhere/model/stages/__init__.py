"""The stages that follow training, and the order in which a model has them. `stage.py` has the contract."""

from elsewhere.model.stages.adaptation import Adaptation
from elsewhere.model.stages.baseline_hazard import BaselineHazard
from elsewhere.model.stages.bounds import Bounds
from elsewhere.model.stages.calibration import Calibration, RateCalibration
from elsewhere.model.stages.ensemble import Ensemble
from elsewhere.model.stages.intervals import CountIntervals, Intervals
from elsewhere.model.stages.label_sets import LabelSets
from elsewhere.model.stages.stage import Adapted, InnerPredictions, Rules, Site, Stage
from elsewhere.model.stages.threshold import Threshold
from elsewhere.targets import Target

__all__ = [
    "FOR_A_NEW_SITE",
    "STAGES",
    "Adaptation",
    "Adapted",
    "BaselineHazard",
    "Bounds",
    "Calibration",
    "CountIntervals",
    "Ensemble",
    "InnerPredictions",
    "Intervals",
    "LabelSets",
    "RateCalibration",
    "Rules",
    "Site",
    "Stage",
    "Threshold",
    "stages_for",
]

# A stage from outside the package joins this list, and then follows the ensemble wherever it suits.
STAGES: list[Stage] = []
# These come last. They change no held-out score, so only the model that is recommended or saved gets them.
FOR_A_NEW_SITE: list[Stage] = [Adaptation(), Intervals(), CountIntervals(), LabelSets()]


def stages_for(target: Target, threshold: float | str | None, calibrate: bool = True) -> tuple[Stage, ...]:
    """Return the stages, yet to be fitted, that follow the ensemble and decide a model's scores.

    Args:
        target: the outcome. A stage that does not suit it is left out.
        threshold: the user's option, as `Threshold.parse` takes it.
        calibrate: whether to have the stages that correct the outputs, which a benchmark's protocol does not.
    """
    stages = [*STAGES, Calibration(), RateCalibration(), Bounds(), BaselineHazard()] if calibrate else STAGES
    asked = [] if threshold is None else [Threshold.parse(threshold, target)]
    return (*(stage for stage in stages if stage.suits(target)), *asked)
