"""Why a model predicts what it does: each input's contribution for each row. Start at `explanation.py`."""

from elsewhere.model.explaining.background import Background
from elsewhere.model.explaining.explanation import Explainer, require_explainable

__all__ = ["Background", "Explainer", "require_explainable"]
