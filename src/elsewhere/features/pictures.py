"""The former place of the featurizer of images."""

from elsewhere.features.embeddings import ImageFeaturizer

__all__ = ["ImageFeaturizer"]
