"""How long models take to explain a thousand rows."""

import json
import os
import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import elsewhere as ew
from elsewhere.core.reproducibility import threads

ROWS = 1000


def measure(options: Namespace) -> Iterator[str]:
    """Time the default blends that `python -m perf sites` has saved in its run folders."""
    folder = Path(os.environ["ELSEWHERE_DATA"], "sites")
    for entry in json.loads((folder / "manifest.json").read_text()):
        for saved in (options.keep / entry["name"]).glob("**/model/model.json"):
            model, rows = ew.load(saved.parent), pd.read_csv(folder / entry["file"])
            yield f"{entry['name']}: {timed(model, rows)}"


def largest_forests(options: Namespace) -> Iterator[str]:
    """Time a default forest on some of the largest tables, whose rows are nearly as many as a tree takes."""
    folder = Path(os.environ["ELSEWHERE_DATA"], "sites")
    entries = {entry["name"]: entry for entry in json.loads((folder / "manifest.json").read_text())}
    for name in ("king-county-houses", "weight-lifting-form", "australia-rain"):
        entry = entries[name]
        rows = pd.read_csv(folder / "full" / entry["file"])
        data = ew.read(rows, target=entry["target"], domain=entry["domain"], task=entry["task"], time="none")
        model = ew.fit(data, "forest", selection="training-domain", trials=1, jobs=1, progress=False)
        leaves = len(model.pipeline.members[0].predictor.values)
        yield f"{name}, {len(rows):,} rows and {leaves:,} leaves: {timed(model, rows)}"


def timed(model: ew.Model, table: pd.DataFrame) -> str:
    """Return the processor's seconds for a first call on one thread, and how far the sums are off."""
    rows = table.sample(ROWS, replace=len(table) < ROWS, random_state=0)
    with threads(1), warnings.catch_warnings(action="ignore"):
        began = time.process_time()
        sums = model.explain(rows).sum(axis=1).to_numpy()
        seconds = time.process_time() - began
        expected = _log_odds(model.predict_proba(rows)) if model.classes else model.predict(rows)
    error = np.abs(np.abs(sums) - np.abs(expected)).max() / expected.std()
    size = f"{len(model.pipeline.members)} members, {len(model.schema.columns)} columns"
    return (
        f"{size}, {len(model.classes) or 'no'} classes: {seconds:.1f} s, sums within {error:.0e} deviations"
    )


def _log_odds(chances: np.ndarray) -> np.ndarray:
    rising = np.sort(chances)
    return np.log(rising[:, -1] / rising[:, :-1].sum(1))
