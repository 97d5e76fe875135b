"""Free text that gives the target away."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from elsewhere.core.finding import Finding
from elsewhere.core.people import FEWEST_PEOPLE, n_people
from elsewhere.core.quoting import quoting
from elsewhere.core.streams import spaced
from elsewhere.data.dataset import Data
from elsewhere.features.text import distinct_texts
from elsewhere.features.words import terms_of
from elsewhere.io.kinds import TEXT

MOST_ROWS, FEWEST_ROWS = 5000, 15  # that are examined, and that a class and the rest must each have
TELLING = 0.95  # the share of a class's rows that have a term, less that of the other rows


def telling_terms(data: Data) -> Iterator[Finding]:
    """A note that was written after the outcome was known often names it."""
    rows = spaced(np.arange(len(data)), MOST_ROWS)
    for name in data.schema.columns_of(TEXT) if data.task.classes else ():
        texts, places = distinct_texts(data.inputs[name][rows])
        by_class, overall = defaultdict[int, Counter[str]](Counter), Counter[str]()
        for place, label in zip(places, data.y[rows].tolist(), strict=True):
            terms = set(terms_of(texts[place]))
            by_class[label].update(terms)
            overall.update(terms)
        sizes = np.bincount(data.y[rows])
        leads = [
            (
                count / sizes[label] - (overall[term] - count) / (len(rows) - sizes[label]),
                -len(term),
                term,
                label,
            )
            for label, counts in by_class.items()
            for term, count in counts.items()
            if count >= FEWEST_ROWS and sizes[label] <= len(rows) - FEWEST_ROWS
        ]
        if leads and (best := max(leads))[0] >= TELLING:
            term, told = best[2], data.task.classes[best[3]]
            where = f"in nearly every row of {told}, and in hardly any other."
            message = f"{name} has {term!r} {where}"
            if n_people(data.y == best[3], data.subject) < FEWEST_PEOPLE:  # it may be one patient's name
                message = quoting(message, stored=f"{name} has one term {where}")
            fix = (
                "If the text was written once the outcome was known, remove that part, or --drop the column."
            )
            yield Finding("leak", (name,), message, fix)
