"""The demo's table: made-up patients, and a shortcut that holds at three clinics and fails at the fourth.

It is built on the premise of the bottleneck methods: a cause that tells all, but faintly, beside a loud
shortcut whose strength varies.
"""

from typing import Any

import numpy as np
import pandas as pd

from elsewhere.core.seeds import generator
from elsewhere.core.types import Json

FILE, TARGET, DOMAIN = "clinics.csv", "ill", "clinic"
PATIENTS = 300
# How far each clinic turns its scanner up for the ill, in standard deviations of a reading.
HABIT = {"north": 3.0, "south": 2.0, "east": 1.0, "west": -1.0}
NEW_SITE, TOLERANCE = "west", 0.1
OPTIONS: dict[str, Any] = {"metric": "accuracy", "encoder": "linear", "steps": 600}
STORY = """\
Four made-up clinics record who is ill. The true sign is subtle: a marker rises between two blood tests.
The scanner's settings are a loud shortcut: north, south and east turn them up for the ill, but west turns
them down. No method is told this. Each clinic is held out in turn, and all tuning is done without it."""


def table(seed: int = 0) -> pd.DataFrame:
    clinic, habit = np.repeat(list(HABIT), PATIENTS), np.repeat(list(HABIT.values()), PATIENTS)
    rng, n = generator(seed, "clinics"), len(clinic)
    sign = rng.choice([-1, 1], n)
    first_test = rng.normal(50, 10, n)
    scanner = {name: rng.normal(100 + 5 * habit * sign, 5) for name in ("brightness", "contrast", "exposure")}
    columns = {"first_test": first_test, "second_test": first_test + rng.normal(10 * sign, 3.5), **scanner}
    return pd.DataFrame({DOMAIN: clinic, **columns, TARGET: np.where(sign > 0, "yes", "no")}).round(1)


def moral(summary: Json) -> str:
    """What the results say of the clinic where the shortcut fails."""
    lines = [f"What a random split promises over all clinics, and what happens at {NEW_SITE}:"]
    for name, row in summary["methods"].items():
        promised, found = row["random_split"], row["domains"][NEW_SITE]
        if name != "constant" and None not in (promised, found):
            outcome = "holds up" if found >= promised - TOLERANCE else "fails"
            lines.append(f"  {name:<10} {promised:>4.0%} -> {found:>4.0%}  {outcome}")
    lines.append(
        "This table was made to suit penalties. On real data a simple model often wins: compare tells you."
    )
    return "\n".join(lines)
