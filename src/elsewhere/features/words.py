"""A text as the words that it holds."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from elsewhere.core.people import FEWEST_PEOPLE, count_people
from elsewhere.core.sparse import SparseRows
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.features.base import Featurizer
from elsewhere.features.text import distinct_texts
from elsewhere.io.words import words_of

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
