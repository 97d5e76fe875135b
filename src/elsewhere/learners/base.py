"""The contract of a method that is not a neural network."""

import math
from typing import ClassVar

from elsewhere.core.examples import Examples, Predictor, as_floats
from elsewhere.core.settings import Settings
from elsewhere.core.streams import Inputs
from elsewhere.core.types import Array


class Baseline(Settings):
    """Fitted in one go on the pooled rows, as a practitioner would."""

    name: ClassVar[str]

    def for_wide_rows(self) -> "Baseline":
        """The same baseline with the defaults that suit very many columns, such as a backbone's features."""
        return self

    def import_library(self) -> None:
        """Called before `fit`, so that thread limits reach the library and no timing includes its import."""

    def fit(self, examples: Examples, seed: int) -> Predictor:
        raise NotImplementedError


def as_matrix(x: Inputs) -> Array:
    return as_floats(x[:]).reshape(len(x), math.prod(x.shape[1:]))
