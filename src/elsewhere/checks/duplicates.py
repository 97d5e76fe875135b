"""Rows that occur more than once."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from elsewhere.checks.finding import Finding
from elsewhere.core.seeds import generator
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.io.images import Images

BEYOND_CHANCE = 3


def rows(data: Data) -> Iterator[Finding]:
    """Rows of a few discrete columns repeat by chance, so the counts are held against shuffled columns'."""
    hashes = data.x.keys if isinstance(data.x, Images) else data.row_hashes
    within, across = _copies(hashes, data.domain)
    chance = _copies(_shuffled(data), data.domain) if within or across else (0, 0)
    if within > BEYOND_CHANCE * chance[0]:
        message = f"{within:,} rows repeat an earlier row of their domain."
        fix = "Splits keep the copies together. If they were saved twice by mistake, remove them."
        yield Finding("duplicates", (), message, fix)
    if across > BEYOND_CHANCE * chance[1]:
        message = f"{across:,} rows repeat a row of another domain, which flatters held-out scores."
        yield Finding("duplicates", (), message, "Keep each row in one domain only.")


def _copies(hashes: Array, domain: Array) -> tuple[int, int]:
    distinct = pd.DataFrame({"hash": hashes, "domain": domain}).drop_duplicates()
    return len(hashes) - len(distinct), int(distinct["hash"].duplicated().sum())


def _shuffled(data: Data) -> Array:
    if not isinstance(data.x, pd.DataFrame):
        return np.arange(len(data))
    rng, hashes = generator(0, "duplicates"), np.zeros(len(data), np.uint64)
    for column in (pd.Series(data.y), *(data.x[name] for name in data.x)):
        hashes = hashes * np.uint64(31) + rng.permutation(pd.util.hash_pandas_object(column, index=False))
    return hashes
