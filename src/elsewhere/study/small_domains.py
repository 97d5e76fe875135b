"""The domains that are too small for a report to show."""

import numpy as np

from elsewhere.core.people import FEWEST_PEOPLE, count_people, n_people
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data


def small_domains(data: Data) -> list[str]:
    """Return the domains whose own figures would describe a person. A published benchmark has none."""
    people = count_people(data.domain, data.subject, len(data.domains))
    is_small = (people < FEWEST_PEOPLE) & (not data.is_benchmark)
    return [data.domains[place] for place in np.flatnonzero(is_small)]


def for_totals(data: Data, part: tuple[Array, Array]) -> tuple[Array, Array]:
    """Return the rows, and their predictions, that a figure over all domains may rest on.

    If the small domains hold only a few people in all, the total less the other domains would describe them.
    """
    rows, predictions = part
    is_small = np.isin(data.domains, small_domains(data))[data.domain[rows]]
    if n_people(is_small, data.subject[rows]) >= FEWEST_PEOPLE:
        return part
    return rows[~is_small], predictions[~is_small]
