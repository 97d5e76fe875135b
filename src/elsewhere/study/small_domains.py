"""The domains that are too small for a report to show."""

import numpy as np

from elsewhere.core.people import FEWEST_PEOPLE, count_people
from elsewhere.data.dataset import Data


def small_domains(data: Data) -> list[str]:
    """Return the domains whose own figures would describe a person. A published benchmark has none."""
    people = count_people(data.domain, data.subject, len(data.domains))
    is_small = (people < FEWEST_PEOPLE) & (not data.is_benchmark)
    return [data.domains[place] for place in np.flatnonzero(is_small)]
