"""Files of predictions, which replace earlier predictions and nothing else.

Another program's file may have the same columns as ours, and a user's table may have begun as one of ours.
So the cache remembers each file that was written, by its place and by its checksum.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.files import Cache, as_path, atomically, key_of, remove_drafts_of
from elsewhere.core.spelling import option
from elsewhere.data.writing.table_files import write_delimited, writer_for

CACHE = "predictions"


def require_writable(out: Path, sources: Sequence[str]) -> None:
    """Refuse in advance the input itself, and any file that `write_predictions` would refuse."""
    writer_for(out)
    if out.exists() and any(path.exists() and out.samefile(path) for path in map(as_path, sources)):
        raise InputError(f"{option('out')} {out} would overwrite the input. Choose another file.")
    _require_replaceable(out)


def write_predictions(blocks: Iterable[pd.DataFrame], out: Path | TextIO) -> int:
    """Write a file in the format that its name asks for, or CSV to a stream. Return the number of rows."""
    count = 0

    def counted() -> Iterator[pd.DataFrame]:
        nonlocal count
        for block in blocks:
            count += len(block)
            yield block

    if not isinstance(out, Path):
        write_delimited(counted(), out)
        return count
    with atomically(out) as draft:
        writer_for(out)(counted(), draft)
        _require_replaceable(out)
        keys = _keys(out, draft)
    remove_drafts_of(out)
    with suppress(InputError, OSError):  # predicting needs no cache
        Cache.named(CACHE).put(keys, [b""] * len(keys))
    return count


def _require_replaceable(out: Path) -> None:
    """Refuse a file that has content, unless the cache shows that `write_predictions` wrote that content."""
    if not out.exists() or (out.is_file() and out.stat().st_size == 0):
        return
    wrote_there = wrote_this = False
    with suppress(InputError, OSError):
        if out.is_file():
            wrote_there, wrote_this = Cache.named(CACHE).has(_keys(out, out))
    if wrote_this:
        return
    reason = (
        "it has changed since they were written"
        if wrote_there
        else "there is no record that predict wrote it"
    )
    raise InputError(
        f"{option('out')} {out} holds something other than predictions: {reason}. "
        "Name a new file, or delete it."
    )


def _keys(place: Path, content: Path) -> list[int]:
    """Return the cache's keys for a file's place and for its content."""
    with content.open("rb") as file:
        return [key_of(os.fsencode(place.resolve())), key_of(hashlib.file_digest(file, "sha256").digest())]
