"""A fitted model: preprocessing, weights and labels."""

from elsewhere.model.model import Model, load

__all__ = ["Model", "load"]
