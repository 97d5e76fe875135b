"""The rule that whatever is stored or shown rests on several people.

A person is a group, such as a patient with all their visits, or else a row. `person` is always a number for
each row, as in `Data.subject`. Without it, every row is a person.
"""

import numpy as np
import pandas as pd

from elsewhere.core.types import Array

FEWEST_PEOPLE = 5


def count_people(codes: Array, person: Array | None, n_codes: int = 0) -> Array:
    """Return how many people have each code, as `np.bincount` counts rows. Codes start at 0.

    >>> count_people(np.array([0, 0, 0, 1, 1]), person=np.array([7, 7, 7, 7, 8])).tolist()
    [1, 2]
    """
    if person is not None and len(codes):
        span = int(person.max()) + 1
        codes = pd.unique(codes.astype(np.int64) * span + person) // span
    return np.bincount(codes, minlength=n_codes)
