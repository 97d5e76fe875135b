"""The peak memory of a comparison on a folder of generated images, at two sizes."""

import multiprocessing
import os
import resource
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import elsewhere as ew

COUNTS, SIDE, DOMAINS, CLASSES = (10_000, 100_000), 64, 4, 5
PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


def memory(options: Namespace) -> Iterator[str]:
    peaks = []
    with tempfile.TemporaryDirectory() as name:
        for start, count in zip((0, *COUNTS), COUNTS, strict=False):
            _draw(Path(name, "photos"), range(start, count))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                peaks.append(pool.apply(_compare, (Path(name),)))
            yield f"{count:,} images of {SIDE} pixels: {peaks[-1] / 1e9:.2f} GB, {peaks[-1] / peaks[0]:.2f}×"


def _draw(folder: Path, numbers: range) -> None:
    for number in numbers:
        rng, domain, label = np.random.default_rng(number), number % DOMAINS, number % CLASSES
        path = folder / f"site{domain}" / f"class{label}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        blocks = (rng.integers(150, size=(4, 4, 3)) + 25 * label).astype(np.uint8)
        Image.fromarray(blocks).resize((SIDE, SIDE)).save(path)


def _compare(folder: Path) -> int:
    """In one process, so that its peak is the whole study's."""
    os.environ["ELSEWHERE_CACHE"] = str(folder / "cache")
    size = {"trials": 1, "steps": 20, "settings": {"checkpoints": 1}, "selection": "training-domain"}
    ew.compare(
        folder / "photos", "erm", encoder="compact-cnn", test_domains="site0", jobs=1, progress=False, **size
    )
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * PEAK_UNIT
