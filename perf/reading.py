"""Reading a clean CSV file, wide or long, beside pandas."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import elsewhere as ew
from perf.timing import OURS, in_turn, seconds, spread

SHAPES = [(2_000, 5_000), (500_000, 30)]


def measure(options: Namespace) -> Iterator[str]:
    for rows, columns in SHAPES:
        with tempfile.TemporaryDirectory() as name:
            path = Path(name, "table.csv")
            table(rows, columns).to_csv(path, index=False)
            named = {"target": "y", "domain": "site", "progress": False}
            works = {
                OURS: partial(ew.read, path, **named),
                "check": partial(ew.check, path, **named),
                "pandas": partial(pd.read_csv, path),
            }
            taken = in_turn({name: partial(seconds, work) for name, work in works.items()}, options.rounds)
        yield (
            f"{rows:,} rows of {columns:,}: pandas {spread(taken['pandas'], ' s')}; read takes "
            f"{spread(taken[OURS] / taken['pandas'])} that, and check {spread(taken['check'], ' s')}"
        )


def table(rows: int, columns: int) -> pd.DataFrame:
    """Of ten columns, one is a category, one has whole numbers, and one has gaps. One is a date."""
    rng = np.random.default_rng(0)
    kinds = {
        1: lambda: rng.choice(["mild", "moderate", "severe"], rows),
        2: lambda: rng.integers(100, size=rows),
        3: lambda: np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows).round(4)),
    }
    cells = {f"x{n}": kinds.get(n % 10, lambda: rng.normal(size=rows).round(4))() for n in range(columns - 3)}
    cells["day"] = np.datetime64("2020-01-01") + rng.integers(1000, size=rows)
    cells["site"] = rng.choice(["north", "south", "east", "west"], rows)
    return pd.DataFrame(cells | {"y": (cells["x0"] + rng.normal(size=rows) > 0).astype(int)})
