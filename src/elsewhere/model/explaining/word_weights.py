"""The words of a text that weigh most, which are found by predicting again without each of them."""

from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from elsewhere.core.inputs import taken
from elsewhere.core.phrasing import number
from elsewhere.core.types import Array
from elsewhere.data.dataset import Columns
from elsewhere.features import Featurizer, SentenceFeaturizer
from elsewhere.features.terms import folded, without_word, words_of

SHOWN_WORDS = 5
MOST_WORDS = 300  # different words of a text that are tried, from its start
TEXTS_AT_ONCE = 16
FAINTEST = 1e-9


def weightiest_words(
    featurizers: list[Featurizer],
    column: pd.Categorical,
    embedded: Columns,
    score: Callable[[Columns, Array], Array],
) -> list[str]:
    """Return for each text its words whose removal changes the score most, such as `fever (+1.2), no (-0.4)`.

    Args:
        featurizers: those of the column.
        embedded: the rows, after each of the model's featurizers has embedded its cells.
        score: gives the score of some changed rows, given the row that each was made from.
    """
    texts, found = ["" if pd.isna(text) else folded(text) for text in column], []
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        some = texts[start : start + TEXTS_AT_ONCE]
        counts = [dict(islice(Counter(words_of(text)).items(), MOST_WORDS)) for text in some]
        sizes = np.array([len(words) + 1 for words in counts])  # the whole text comes first
        rows = start + np.arange(len(some)).repeat(sizes)
        changed = {key: taken(cells, rows) for key, cells in embedded.items()}
        variants = pd.Categorical(
            [without_word(text, word) for text, own in zip(some, counts, strict=True) for word in ["", *own]]
        )
        for each in featurizers:
            if isinstance(each, SentenceFeaturizer):
                changed[each.key] = changed[each.key] - _shares_of_embedding(each, counts)
            else:
                changed[each.key] = each.embed(variants)
        for words, scores in zip(counts, np.split(score(changed, rows), sizes.cumsum()[:-1]), strict=True):
            found.append(_listed(list(words), scores[0] - scores[1:]))
    return found


def _shares_of_embedding(featurizer: SentenceFeaturizer, counts: list[dict[str, int]]) -> Array:
    """Return about how far each word moves its text's embedding, after a row of zeros for each whole text.

    Embedding a text again for each of its words would take a hundred times as long as predicting. So the
    text's embedding is treated as the mean of those that its words have alone.
    """
    words: Any = pd.Categorical([word for own in counts for word in ["", *own]])
    alone = featurizer.embed(words)
    shares = np.split(alone, np.cumsum([len(own) + 1 for own in counts])[:-1])
    for own, vectors in zip(counts, shares, strict=True):
        weights = np.array([0, *own.values()]) / max(sum(own.values()), 1)
        vectors[:] = weights[:, None] * (vectors - weights @ vectors)
    return alone


def _listed(words: list[str], weights: Array) -> str:
    largest = np.argsort(-np.abs(weights).round(9), kind="stable")[:SHOWN_WORDS]
    shown = (place for place in largest if abs(weights[place]) > FAINTEST)
    return ", ".join(f"{words[n]} ({'+' * int(weights[n] > 0)}{number(weights[n], 2)})" for n in shown)
