"""A text as the words that it holds.

A column of free text, as a cell that may be empty. What it says is in `words.py` and `sentences.py`.

A text as a pretrained model's embedding of it.
"""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, NoReturn, Self

import numpy as np
import pandas as pd

from elsewhere.core.inputs import SparseRows
from elsewhere.core.privacy import FEWEST_PEOPLE, are_several, count_people
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.data.tables.cells import words_of
from elsewhere.data.tables.kinds import TEXT
from elsewhere.features.embeddings import EmbeddingFeaturizer
from elsewhere.features.featurizer import Featurizer

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph
    from elsewhere.features.backbones.language import SentenceModel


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


WORDS = "words"
MOST_TERMS, DENSE_TERMS = 100_000, 400
LENGTH = 25.0  # of each row, at which it suits the same penalties as an embedding does
MOST_GAUGED = 2000


@dataclass(frozen=True, eq=False)
class WordsFeaturizer(Featurizer):
    """TF-IDF of words and of pairs of neighbours, which together are the terms.

    A linear model gets all the terms, as sparse rows. The other learners get the most frequent.

    >>> words = WordsFeaturizer("note")
    >>> counts = words.embed(pd.Categorical(["dry cough", "Cough!", "cough", "no cough", "a cough", None]))
    >>> words.fit(counts).transform(counts).ravel().tolist()
    [25.0, 25.0, 25.0, 25.0, 25.0, 0.0]

    Attributes:
        terms: the hash of each, the most frequent first.
        rarity: their inverse document frequencies.
    """

    terms: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    rarity: Array = field(default_factory=lambda: np.zeros(0, np.float32))

    kind = WORDS
    has_cells = False
    is_wide = True

    @property
    def source(self) -> str:
        return WORDS

    def embed(self, column: pd.Categorical) -> SparseRows:
        """How often each row has each term. A term's column is its hash."""
        from scipy.sparse import csr_array
        from sklearn.feature_extraction import FeatureHasher

        texts, places = distinct_texts(column)
        hasher = FeatureHasher(2**31 - 1, input_type="string", dtype=np.float32, alternate_sign=False)
        return SparseRows(csr_array(hasher.transform(map(terms_of, texts or [""])))).take(places)

    def fit(self, column: SparseRows, person: Array | None = None) -> Self:
        """Return a copy that knows the terms in the texts of five or more people."""
        counts = column.matrix
        terms, rows = np.unique(counts.indices, return_counts=True)
        people = rows
        if person is not None:
            writers = person.repeat(np.diff(counts.indptr))
            people = count_people(pd.Index(terms).get_indexer(pd.Index(counts.indices)), writers)
        shared = np.flatnonzero(people >= FEWEST_PEOPLE)
        kept = shared[np.argsort(-rows[shared], kind="stable")[:MOST_TERMS]]
        rarity = 1 + np.log((1 + len(column)) / (1 + rows[kept]))
        return type(self)(self.name, terms[kept].astype(np.int64), rarity.astype(np.float32))

    def sparse(self, column: SparseRows) -> SparseRows:
        from scipy.sparse import csr_array

        counts = column.matrix
        places = pd.Index(self.terms).get_indexer(pd.Index(counts.indices)).astype(np.int32)
        is_known = places >= 0
        starts = np.r_[0, np.cumsum(is_known)][counts.indptr].astype(counts.indptr.dtype)
        values = (1 + np.log(counts.data[is_known])) * self.rarity[places[is_known]]
        rows = np.arange(len(column)).repeat(np.diff(starts))
        values *= LENGTH / np.sqrt(np.bincount(rows, np.square(values))[rows])
        return SparseRows(csr_array((values, places[is_known], starts), (len(column), len(self.terms))))

    def transform(self, column: SparseRows) -> Array:
        return self.sparse(column).matrix[:, :DENSE_TERMS].toarray()

    def gauges(self, cells: pd.Categorical) -> dict[str, float]:
        counts = self.embed(cells[~cells.isna()][:MOST_GAUGED]).matrix
        known = np.isin(counts.indices, self.terms[:DENSE_TERMS])
        return {"share of terms that were common in training": float(known.mean())} if len(known) else {}

    def dump(self, attachments: Attachments) -> Json:
        return {
            "name": self.name,
            "weights": attachments.add_arrays({"terms": self.terms, "rarity": self.rarity}),
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        arrays = attachments.arrays(stored["weights"])
        return cls(stored["name"], arrays["terms"], arrays["rarity"])


def terms_of(text: str) -> list[str]:
    words = words_of(text)
    return words + [f"{first} {second}" for first, second in pairwise(words)]


@dataclass(frozen=True)
class SentenceFeaturizer(EmbeddingFeaturizer):
    """Gives what a frozen sentence model makes of each text. It knows words that training never had."""

    model: "SentenceModel"
    device: str = "cpu"  # in prediction

    kind = "sentences"

    @property
    def source(self) -> str:
        return self.model.name

    def embed(self, column: pd.Categorical) -> Array:
        texts, places = distinct_texts(column)
        features: Array = self.model.uncached(texts, self.device)[places]
        return features

    def embed_cached(self, column: pd.Categorical, device: str, progress: bool) -> Array:
        from elsewhere.core.devices import choose_devices

        texts, places = distinct_texts(column)
        device = choose_devices(device, worth_a_gpu=True)[0]
        features: Array = self.model.cached(texts, device, progress)[places]
        return features

    def on(self, device: str) -> Self:
        return replace(self, device=device)

    def notes(self, column: pd.Categorical) -> list[str]:
        """How many of the texts are too long for the model."""
        texts, places = distinct_texts(column)
        count = self.model.are_cut_off(texts)[places].sum()
        note = (
            f"Texts in {self.name} that {self.model.name} cuts off after {self.model.most_tokens:,} tokens: "
            f"{count:,} of {len(column):,}. Their words are all counted."
        )
        return [note] if count else []

    def dump(self, attachments: Attachments) -> Json:
        return {
            "name": self.name,
            "model": self.model.dump(attachments),
            "centre": list(self.centre),
            "spread": self.spread,
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        from elsewhere.features.backbones.language import SentenceModel

        model = SentenceModel.restore(stored["model"], attachments)
        return cls(stored["name"], model, centre=tuple(stored["centre"]), spread=stored["spread"])
