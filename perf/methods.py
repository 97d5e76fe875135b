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
# Those that their default weight sets back on the digits, at the least weight that they search.
MILD = [
    *(kind(invariance=0.1) for kind in (ew.IRM, ew.IBIRM, ew.TwinsIRM, ew.VREx)),
    ew.MLDG(transfer=0.1),
    ew.RDM(alignment=0.1),
    ew.IGA(invariance=0.01),
]


def measure(options: Namespace) -> Iterator[str]:
    """Emphasis is off for the digits, which have no shortcut for it to find."""
    tables = Path(os.environ.get("ELSEWHERE_DATA", "."), "tables")
    heart = ew.read(tables / "heart.csv", target="disease", domain="hospital")
    digits = thinned(ew.benchmark("rotated-mnist"), 1500)
    studies = {
        "heart": (heart, METHODS, {"metric": "auroc"}),
        "rotated-mnist": (digits, METHODS, DIGITS),
        "rotated-mnist-mild": (digits, MILD, DIGITS),
    }
    for title, (data, methods, more) in studies.items():
        yield f"{title}: mean (range over seeds)"
        usual = {"trials": 1, "repeats": SEEDS, "selection": "training-domain", "refit": False, "jobs": 1}
        study = ew.compare(data, methods, **usual, **more, out=options.keep / title, progress=False)
        for name, row in study.summary["methods"].items():
            seeds = np.mean(list(row["by_repeat"].values()), axis=0)
            yield f"  {name}: {seeds.mean():.3f} ({seeds.min():.3f} to {seeds.max():.3f})"
