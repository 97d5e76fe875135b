"""A column of free text, as a cell that may be empty. What it says is in `words.py` and `sentences.py`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn, Self

import numpy as np
import pandas as pd

from elsewhere.core.people import are_several
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.features.base import Featurizer
from elsewhere.io.kinds import TEXT

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph


@dataclass(frozen=True)
class TextFeaturizer(Featurizer):
    """Tells whether there is a text at all. A user's own pipeline gets the text itself.

    Attributes:
        empty: the share of training's cells that had none.
    """

    empty: float = 0.0

    kind = TEXT

    def fit(self, column: pd.Categorical, person: Array | None = None) -> Self:
        """Return a copy that knows the share of empty cells, if five people have one."""
        is_empty = column.isna()
        return type(self)(self.name, float(is_empty.mean()) if are_several(is_empty, person) else 0.0)

    @property
    def had_gaps(self) -> bool:
        return self.empty > 0

    def transform(self, column: pd.Categorical) -> Array:
        flags: Array = (column.isna()[:, None] * self.had_gaps - self.empty).astype(np.float32)
        return flags

    def table(self, column: pd.Categorical) -> pd.DataFrame:
        texts, places = distinct_texts(column)
        return pd.DataFrame({self.name: pd.Series(np.array(texts, object)[places], dtype=object)})

    def gauges(self, cells: pd.Categorical) -> dict[str, float]:
        texts, places = distinct_texts(cells[~cells.isna()])
        lengths = np.array(list(map(len, texts)))[places]
        return {"length in characters": float(np.median(lengths))} if texts else {}

    def dump(self, attachments: Attachments) -> Json:
        return {"name": self.name, "empty": self.empty}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        return cls(stored["name"], stored["empty"])

    def onnx_input(self, graph: "Graph", marks: list[str]) -> NoReturn:
        raise NotImplementedError(f"a featurizer for the free text in {self.name!r}")


def distinct_texts(column: pd.Categorical) -> tuple[list[str], Array]:
    """The texts, with "" for a missing cell, and each row's place among them."""
    codes, places = np.unique(column.codes, return_inverse=True)
    present: list[str] = column.categories[codes[codes >= 0]].tolist()
    return [""] * (len(codes) - len(present)) + present, places
