"""A kind of column: a place such as `52.5N 13.4E`, as its latitude and longitude."""

import re
from dataclasses import dataclass, replace

import numpy as np

from elsewhere.features import Featurizer

PLACE = re.compile(r"([\d.]+)n ([\d.]+)e", re.IGNORECASE)


@dataclass(frozen=True)
class PlaceFeaturizer(Featurizer):
    centre: tuple = ()

    kind = "place"

    @staticmethod
    def claims(texts):
        return all(PLACE.fullmatch(text) for text in texts if text)

    def embed(self, column):
        return np.array([PLACE.fullmatch(text).groups() for text in column], float)

    def fit(self, column, person):
        return replace(self, centre=tuple(column.mean(0)))

    def transform(self, column):
        return column - self.centre

    def dump(self, attachments):
        return {"name": self.name, "centre": self.centre}

    @classmethod
    def restore(cls, stored, attachments):
        return cls(stored["name"], tuple(stored["centre"]))
