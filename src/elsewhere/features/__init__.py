"""From typed columns to a learner's numbers: one featurizer for each kind of column."""

from elsewhere.features.array import ArrayFeaturizer
from elsewhere.features.base import Featurizer
from elsewhere.features.category import CategoryFeaturizer
from elsewhere.features.date import DateFeaturizer
from elsewhere.features.image import ImageFeaturizer
from elsewhere.features.number import NumberFeaturizer

__all__ = [
    "ArrayFeaturizer",
    "CategoryFeaturizer",
    "DateFeaturizer",
    "Featurizer",
    "ImageFeaturizer",
    "NumberFeaturizer",
]
