"""Domains whose texts are in another language than the others', which shows in the words that they use."""

from collections.abc import Iterator

import numpy as np

from elsewhere.core.errors import listing
from elsewhere.core.finding import Finding
from elsewhere.core.inputs import spaced
from elsewhere.core.privacy import FEWEST_PEOPLE
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.tables.kinds import TEXT
from elsewhere.features.terms import plain_words_of
from elsewhere.targets.metrics import places_by_group

FEWEST_TEXTS, MOST_TEXTS, MOST_CHARACTERS = 20, 200, 1000  # of a domain, and of a text
STEADY = 0.15  # the least overlap of a domain with itself, below which its texts are too few to tell
FOREIGN = 0.25  # the overlap with another domain, as a share of that with itself


def other_languages(data: Data) -> Iterator[Finding]:
    """Yield a finding for each column of texts in which some domains share few words with most others."""
    for name in data.schema.columns_of(TEXT):
        column, texts = data.inputs[name], {}
        for domain, rows in zip(data.domains, places_by_group(data.domain), strict=False):
            written = rows[~column[rows].isna()]
            if len(written) >= FEWEST_TEXTS and len(set(data.subject[written])) >= FEWEST_PEOPLE:
                texts[domain] = [text[:MOST_CHARACTERS] for text in column[spaced(written, MOST_TEXTS)]]
        shares = shared_words(list(texts.values())) if len(texts) > 1 else np.ones(len(texts))
        if apart := [repr(domain) for domain, share in zip(texts, shares, strict=False) if share < FOREIGN]:
            yield Finding(
                "other-language",
                (name,),
                f"The texts in {name} at {listing(apart)} share few words with those of the other domains, "
                "as if they were in another language.",
                "What a model learns from words does not carry from one language to another. Only a "
                "multilingual sentence model does, or else translate the texts first.",
            )


def shared_words(texts: list[list[str]]) -> Array:
    """Return how much each domain's words overlap with another domain's: about 1 if alike, and 0 if apart.

    The overlap of two sets of texts is the Bhattacharyya coefficient of their words' frequencies. Few texts
    overlap little by chance, so it is divided by the overlap between each domain's own two halves. The result
    is the median over the other domains, or 1 where there is too little to tell.
    """
    from sklearn.feature_extraction import FeatureHasher
    from sklearn.preprocessing import normalize

    def roots(half: int) -> Array:
        words = (plain_words_of(" ".join(own[half::2])) for own in texts)
        counts = FeatureHasher(input_type="string", alternate_sign=False).transform(words)
        found: Array = normalize(counts, "l1").sqrt()
        return found

    overlaps = (roots(0) @ roots(1).T).toarray()  # type: ignore[attr-defined]
    is_steady, shares = overlaps.diagonal() >= STEADY, np.ones(len(texts))
    if (count := is_steady.sum()) > 1:
        overlaps = (overlaps + overlaps.T)[np.ix_(is_steady, is_steady)]
        relative = overlaps / np.sqrt(np.outer(overlaps.diagonal(), overlaps.diagonal()))
        shares[is_steady] = np.median(relative[~np.eye(count, dtype=bool)].reshape(count, -1), axis=1)
    return shares
