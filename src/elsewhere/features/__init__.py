"""From typed columns to a learner's numbers: one featurizer for each kind of column."""

from elsewhere.features.array import ArrayFeaturizer
from elsewhere.features.base import Featurizer
from elsewhere.features.category import CategoryFeaturizer
from elsewhere.features.date import DateFeaturizer
from elsewhere.features.frozen import FrozenFeaturizer
from elsewhere.features.image import ImageFeaturizer
from elsewhere.features.number import NumberFeaturizer
from elsewhere.features.sentences import SentenceFeaturizer
from elsewhere.features.signal import SignalConvolutions, SignalFeaturizer, SignalStatistics
from elsewhere.features.text import TextFeaturizer
from elsewhere.features.words import WordsFeaturizer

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
