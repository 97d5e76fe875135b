"""What the property tests share. ELSEWHERE_CASES=2000 makes them a fuzzing run."""

import os

import numpy as np
import pandas as pd

CASES = int(os.environ.get("ELSEWHERE_CASES", 12))
PIECES = [b"e999", *(bytes([byte]) for byte in b',;\t"\n\r.-%\xff\0 {[:')]


def mutated(content, rng):
    """The bytes, with up to three stretches cut out or replaced."""
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(content) + 1)
        piece = [b"", rng.bytes(1), PIECES[rng.integers(len(PIECES))]][rng.integers(3)]
        content[start : start + rng.choice([0, 1, 1, 5, 10**6], p=[0.3, 0.3, 0.2, 0.15, 0.05])] = piece
    return bytes(content)


def random_table(rng):
    """Numbers of any size, codes, names and dates, with gaps, and a site, a target and a group."""
    n = rng.integers(12, 80)
    table = pd.DataFrame(
        {
            "amount": rng.normal(size=n) * 10.0 ** rng.integers(-90, 90),
            "code": rng.integers(rng.integers(1, 6), size=n).astype(float),
            "name": rng.choice([f"kind {k}" for k in range(rng.integers(1, n))], n),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
        }
    )
    table = table.mask(rng.random(table.shape) < rng.choice([0, 0.2, 1], 4, p=[0.4, 0.5, 0.1]))
    labels = {"site": rng.choice(list("abc"), n), "y": np.arange(n) % rng.integers(2, 5)}
    return table.assign(**labels, group=rng.integers(rng.integers(5, 3 * n), size=n))
