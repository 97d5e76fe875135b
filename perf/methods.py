"""Every method at its defaults on real data, beside ERM: one trial, and three seeds."""

import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import elsewhere as ew
from elsewhere.experiments.sweep import thinned
from elsewhere.methods import METHODS

SEEDS = 3
DIGITS = {"steps": 300, "settings": {"batch_size": 60, "emphasis": 1, "checkpoints": 2}, "test_domains": "75"}


def measure(options: Namespace) -> Iterator[str]:
    """Emphasis is off for the digits, which have no shortcut for it to find."""
    tables = Path(os.environ.get("ELSEWHERE_DATA", "."), "tables")
    heart = ew.read(tables / "heart.csv", target="disease", domain="hospital")
    studies = {
        "heart, AUROC": (heart, {"metric": "auroc"}),
        "rotated-mnist at 75 degrees, accuracy": (thinned(ew.benchmark("rotated-mnist"), 1500), DIGITS),
    }
    for title, (data, more) in studies.items():
        yield f"{title}: mean (range over seeds)"
        usual = {"trials": 1, "repeats": SEEDS, "selection": "training-domain", "refit": False, "jobs": 1}
        study = ew.compare(data, METHODS, **usual, **more, out=options.keep / data.name, progress=False)
        for name, row in study.summary["methods"].items():
            seeds = np.mean(list(row["by_repeat"].values()), axis=0)
            yield f"  {name}: {seeds.mean():.3f} ({seeds.min():.3f} to {seeds.max():.3f})"
