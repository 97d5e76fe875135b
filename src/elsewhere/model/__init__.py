"""A fitted model: featurizers, predictors and stages, with its stored form and its ONNX graph."""

from elsewhere.model.model import Model, load
from elsewhere.model.pipeline import Member, Pipeline

__all__ = ["Member", "Model", "Pipeline", "load"]
