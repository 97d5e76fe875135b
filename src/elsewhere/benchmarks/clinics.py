"""The demo's made-up patients, with a shortcut that holds at three clinics and fails at the fourth.

They are built on the premise of the bottleneck methods: a cause that tells all, but faintly, beside a loud
shortcut whose strength varies.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from elsewhere.core.seeds import generator

TARGET, DOMAIN = "ill", "clinic"
PATIENTS = 300


class Clinic(NamedTuple):
    name: str
    habit: float  # how far it turns its scanner up for the ill, in standard deviations of a reading
    drift: float  # how much too high its second test reads


KNOWN = (Clinic("north", 3, 2), Clinic("south", 2, -2), Clinic("east", 1, 0), Clinic("west", -1, 0))
NEW = Clinic("harbour", 0, 10)


def table(*clinics: Clinic) -> pd.DataFrame:
    """The patients of these clinics, the same at every call."""
    return pd.concat(map(_patients, clinics), ignore_index=True).round(1)


def _patients(clinic: Clinic) -> pd.DataFrame:
    rng = generator(0, "clinics", clinic.name)
    sign = rng.choice([-1, 1], PATIENTS)
    first = rng.normal(50, 10, PATIENTS)
    tests = {"first_test": first, "second_test": first + rng.normal(10 * sign + clinic.drift, 3.5)}
    scanner = {
        name: rng.normal(100 + 5 * clinic.habit * sign, 5) for name in ("brightness", "contrast", "exposure")
    }
    return pd.DataFrame({DOMAIN: clinic.name, **tests, **scanner, TARGET: np.where(sign > 0, "yes", "no")})
