"""Turns typed columns into a learner's numbers, with one featurizer for each kind of column.

Importing a featurizer registers its kind, which is how a stored model finds it.
"""

from elsewhere.features.categories import CategoryFeaturizer
from elsewhere.features.embeddings import FrozenFeaturizer, ImageFeaturizer
from elsewhere.features.featurizer import Featurizer
from elsewhere.features.numeric import ArrayFeaturizer, DateFeaturizer, NumberFeaturizer
from elsewhere.features.signals import SignalConvolutions, SignalFeaturizer, SignalStatistics
from elsewhere.features.sound import SoundBands, SoundCepstra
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
    "SoundBands",
    "SoundCepstra",
    "TextFeaturizer",
    "WordsFeaturizer",
]
