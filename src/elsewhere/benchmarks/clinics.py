"""The demo's table: made-up patients, and a shortcut that holds at three clinics and fails at the fourth.

It is built on the premise of the bottleneck methods: a cause that tells all, but faintly, beside a loud
shortcut whose strength varies.
"""

from typing import Any

import numpy as np
import pandas as pd

from elsewhere.core.seeds import generator

FILE, TARGET, DOMAIN = "clinics.csv", "ill", "clinic"
PATIENTS = 300
# How far each clinic turns its scanner up for the ill, in standard deviations of a reading.
HABIT = {"north": 3.0, "south": 2.0, "east": 1.0, "west": -1.0}
OPTIONS: dict[str, Any] = {"encoder": "linear", "steps": 600}
STORY = """\
Four made-up clinics record who is ill. The true sign is subtle: a marker rises between two blood tests.
The scanner's settings are a loud shortcut: north, south and east turn them up for the ill, but west turns
them down. The methods are told none of this. Each clinic is held out in turn, with all tuning done without it."""


def table(seed: int = 0) -> pd.DataFrame:
    clinic, habit = np.repeat(list(HABIT), PATIENTS), np.repeat(list(HABIT.values()), PATIENTS)
    rng, n = generator(seed, "clinics"), len(clinic)
    sign = rng.choice([-1, 1], n)
    first_test = rng.normal(50, 10, n)
    scanner = {name: rng.normal(100 + 5 * habit * sign, 5) for name in ("brightness", "contrast", "exposure")}
    columns = {"first_test": first_test, "second_test": first_test + rng.normal(10 * sign, 3.5), **scanner}
    return pd.DataFrame({DOMAIN: clinic, **columns, TARGET: np.where(sign > 0, "yes", "no")}).round(1)
