"""From typed columns to a learner's numbers: one featurizer for each kind of column."""

from elsewhere.features.categories import CategoryFeaturizer
from elsewhere.features.embeddings import FrozenFeaturizer
from elsewhere.features.featurizer import Featurizer
from elsewhere.features.numeric import ArrayFeaturizer, DateFeaturizer, NumberFeaturizer
from elsewhere.features.pictures import ImageFeaturizer
from elsewhere.features.signals import SignalConvolutions, SignalFeaturizer, SignalStatistics
from elsewhere.features.texts import SentenceFeaturizer, TextFeaturizer, WordsFeaturizer

__all__ = [
    "ArrayFeaturizer",
    "CategoryFeaturizer",
    "DateFeaturizer",
    "Featurizer",
    "FrozenFeaturizer",
    "ImageFeaturizer",
    "NumberFeaturizer",
    "SentenceFeaturizer",
    "SignalConvolutions",
    "SignalFeaturizer",
    "SignalStatistics",
    "TextFeaturizer",
    "WordsFeaturizer",
]
