"""Rows that occur more than once."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from elsewhere.core.finding import Finding
from elsewhere.core.seeds import generator
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.features.text import distinct_texts
from elsewhere.io.kinds import SCALARS, TEXT
from elsewhere.io.rows import hashes_of

BEYOND_CHANCE = 3
LONG_TEXT = 50  # characters


def rows(data: Data) -> Iterator[Finding]:
    """Rows of a few discrete columns repeat by chance, so the counts are held against shuffled columns'."""
    columns = [data.inputs[name] for name in data.schema.columns_of(*SCALARS, TEXT)]
    hashes = data.row_hashes if columns else hashes_of(data.x)  # an image is a copy under any label
    within, across = _copies(hashes, data.domain)
    chance = (0, 0)
    if (within or across) and data.schema.columns_of(TEXT):
        within, across = _among_long_texts(data)
    elif (within or across) and columns:
        chance = _copies(
            _shuffled([data.y, *columns, *([data.images.keys] if data.images else [])]), data.domain
        )
    if within > BEYOND_CHANCE * chance[0]:
        message = f"{within:,} rows repeat an earlier row of their domain."
        fix = "Splits keep the copies together. If they were saved twice by mistake, remove them."
        yield Finding("duplicates", (), message, fix)
    if across > BEYOND_CHANCE * chance[1]:
        message = f"{across:,} rows repeat a row of another domain, which flatters held-out scores."
        yield Finding("duplicates", (), message, "Keep each row in one domain only.")


def _among_long_texts(data: Data) -> tuple[int, int]:
    """A text of some length is not written twice by chance, as `no change` is."""
    texts = (distinct_texts(data.inputs[name]) for name in data.schema.columns_of(TEXT))
    is_long = np.any([np.array(list(map(len, own)))[places] >= LONG_TEXT for own, places in texts], axis=0)
    return _copies(data.row_hashes[is_long], data.domain[is_long])


def _copies(hashes: Array, domain: Array) -> tuple[int, int]:
    distinct = pd.DataFrame({"hash": hashes, "domain": domain}).drop_duplicates()
    return len(hashes) - len(distinct), int(distinct["hash"].duplicated().sum())


def _shuffled(columns: list[Array]) -> Array:
    """The hashes of rows whose cells are drawn independently from each column."""
    rng, hashes = generator(0, "duplicates"), np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = hashes * np.uint64(31) + rng.permutation(pd.util.hash_array(column))
    return hashes
