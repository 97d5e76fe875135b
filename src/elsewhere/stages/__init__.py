"""What follows training. Each stage is fitted on inner predictions, and then applied to a model's outputs."""

from elsewhere.stages.base import InnerPredictions, Stage, apply_stages, fit_stages
from elsewhere.stages.ensemble import Ensemble

# The stages that follow the ensemble in every study, in their order, wherever they suit the task.
STAGES: list[Stage] = []

__all__ = ["STAGES", "Ensemble", "InnerPredictions", "Stage", "apply_stages", "fit_stages"]
