"""Files of predictions, which replace earlier predictions and nothing else.

A table of the user's may have a column named `prediction` too, and may even have begun as one of ours.
So the cache remembers each file that was written, by its place and by its checksum.
"""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import pandas as pd

from elsewhere.core.cache import Cache, key_of
from elsewhere.core.errors import InputError
from elsewhere.core.files import as_path, atomically, remove_drafts_of
from elsewhere.io.dialect import Dialect
from elsewhere.io.formats import read_blocks
from elsewhere.io.writing import write_delimited, writer_for

PREDICTION, PROBABILITY = "prediction", "probability_"
INTERVAL = ["lower", "upper"]
CACHE = "predictions"
TYPED_DIGITS = 6


def require_writable(out: Path, sources: Sequence[str]) -> None:
    """Refuse before any work is done what `write_predictions` would refuse, and the input itself."""
    writer_for(out)
    if out.exists() and any(path.exists() and out.samefile(path) for path in map(as_path, sources)):
        raise InputError(f"--out {out} would overwrite the input. Choose another file.")
    _require_replaceable(out, None)


def write_predictions(blocks: Iterable[pd.DataFrame], out: Path | TextIO) -> int:
    """To a file in the format that its name asks for, or to a stream as CSV. Returns the number of rows."""
    count, columns = 0, set[str]()

    def counted() -> Iterator[pd.DataFrame]:
        nonlocal count
        for block in blocks:
            count += len(block)
            columns.update(block.columns)
            yield block

    if not isinstance(out, Path):
        write_delimited(counted(), out)
        return count
    with atomically(out) as draft:
        writer_for(out)(counted(), draft)
        _require_replaceable(out, columns)
        keys = _keys(out, draft)
    remove_drafts_of(out)
    with suppress(InputError, OSError):  # predicting needs no cache
        Cache.named(CACHE).put(keys, [b""] * len(keys))
    return count


def _require_replaceable(out: Path, columns: Collection[str] | None) -> None:
    """`columns` are those of the new predictions, once they are known."""
    if not out.exists() or (out.is_file() and out.stat().st_size == 0):
        return
    wrote_there = wrote_this = False
    with suppress(InputError, OSError):
        if out.is_file():
            wrote_there, wrote_this = Cache.named(CACHE).has(_keys(out, out))
    if wrote_this:
        return
    if wrote_there:
        raise InputError(
            f"--out {out} holds something other than predictions: it has changed since they were written. "
            "Name a new file, or delete it."
        )
    if not _looks_like_predictions(out, columns):
        raise InputError(f"--out {out} holds something other than predictions. Name a new file.")


def _keys(place: Path, content: Path) -> list[int]:
    with content.open("rb") as file:
        return [key_of(os.fsencode(place.resolve())), key_of(hashlib.file_digest(file, "sha256").digest())]


def _looks_like_predictions(path: Path, columns: Collection[str] | None) -> bool:
    """For a file that the cache does not know, as one from another machine or an earlier version.

    It must end in the columns that a model gives, and have no other that the new predictions lack.
    """
    try:
        cells = next(read_blocks(path, Dialect())).cells if path.is_file() else pd.DataFrame()
    except InputError:
        return False
    if PREDICTION not in (names := list(cells.columns)):
        return False
    probabilities = names[names.index(PREDICTION) + 1 :]
    if probabilities == INTERVAL:
        probabilities = []
    if not all(name.startswith(PROBABILITY) for name in probabilities):
        return False
    if columns is None:
        return True
    if probabilities:
        return {*names} <= {*columns}
    return {*names} == {*columns} and _were_computed(cells[PREDICTION])


def _were_computed(cells: pd.Series) -> bool:
    """Whether most are numbers with more digits than anyone would type."""
    significant = cells.astype(str).str.extract(r"^-?[0.]*(\d[\d.]*)(?:e[+-]\d+)?$")[0]
    return bool((significant.str.count(r"\d") > TYPED_DIGITS).mean() > 0.5)
