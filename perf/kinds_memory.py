"""The memory that many texts or windows of signals take."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from perf.large import SITES, command

COUNT = 100_000


def measure(options: Namespace) -> Iterator[str]:
    brief = "--trials", 1, "--jobs", 1, "--selection", "training-domain", "--test-domain", SITES[0]
    with tempfile.TemporaryDirectory() as name:
        texts, windows = _texts(Path(name, "texts.csv")), _windows(Path(name, "windows.npz"))
        works = {
            "texts of 40 words": (
                texts,
                "--target",
                "y",
                "--domain",
                "site",
                "--encoder",
                options.encoder or "mlp",
            ),
            "windows of 6 × 128": (windows,),
        }
        for title, (file, *reading) in works.items():
            run = file.with_suffix("")
            seconds, peak = command(
                "compare", file, *reading, "--methods", "linear,erm", *brief, "--out", run
            )
            yield f"compare, {COUNT:,} {title}: {seconds:.0f} s, and {peak / 1e9:.2f} GB"
            seconds, peak = command("predict", run, file, "--out", run / "predicted.csv")
            yield f"predict, {COUNT:,} {title}: {seconds:.0f} s, and {peak / 1e9:.2f} GB"


def _texts(path: Path) -> Path:
    """Of 50,000 words, with frequencies that fall as a language's do."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 50_001)
    words = rng.choice(len(shares), (COUNT, 40), p=shares / shares.sum())
    notes = [" ".join(f"w{word}" for word in row) for row in words.tolist()]
    y = (words % 7 == 0).sum(1) > (words % 7 == 6).sum(1) + 3
    pd.DataFrame({"note": notes, "y": y, "site": rng.choice(SITES, COUNT)}).to_csv(path, index=False)
    return path


def _windows(path: Path) -> Path:
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((COUNT, 6, 128), np.float32), rng.integers(2, size=COUNT)
    x[:, 0] += np.sin(np.arange(128) * (1 + y[:, None]) / 4) / 4
    np.savez(path, x=x, y=y, domain=rng.choice(SITES, COUNT))
    return path
