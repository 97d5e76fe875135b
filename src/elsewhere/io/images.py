"""Images as rows: where each one is, and what it shows."""

import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from elsewhere.core.cache import Cache, key_of
from elsewhere.core.errors import InputError
from elsewhere.core.progress import bar
from elsewhere.core.types import Array
from elsewhere.io.decoding import JPEG_END, JPEG_START, UnreadableError, decode, in_threads

CHUNK = 256
ENTRY = struct.Struct("<q")


@dataclass(frozen=True, eq=False)
class Images:
    """`sources` are paths, or bytes `[n, channels, height, width]`. Equal pixels have equal `keys`."""

    sources: Array
    keys: Array

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Array | slice) -> "Images":
        return Images(self.sources[rows], self.keys[rows])

    @classmethod
    def of_pixels(cls, pixels: Array) -> Self:
        return cls(pixels, np.array([key_of(f"{row.shape}".encode() + row.tobytes()) for row in pixels]))


def scan(
    files: Sequence[str], *, skip: bool, progress: bool, whole: bool = True
) -> tuple[Images, Array, list[str]]:
    """Decode each file that is new or has changed. Returns the readable ones, their mask, and notes."""
    paths = np.array([os.path.abspath(file) for file in files], dtype=object)  # noqa: PTH100
    cache, stamps = Cache.named("files"), np.array([_stamp(path, whole) for path in paths])
    entries, faults = cache.get(stamps), []
    new = [row for row, entry in enumerate(entries) if entry is None]
    with bar(f"Scanning {len(new):,} images", progress and len(new) > CHUNK) as tell:
        for start in range(0, len(new), CHUNK):
            rows = new[start : start + CHUNK]
            found = dict(zip(rows, in_threads(lambda row: _look(paths[row], whole), rows), strict=True))
            faults += [result for result in found.values() if isinstance(result, str)]
            good = {row: ENTRY.pack(key) for row, key in found.items() if isinstance(key, int)}
            cache.put(stamps[list(good)], good.values())
            for row, entry in good.items():
                entries[row] = entry
            tell((start + CHUNK) / len(new))
    if faults and (not skip or len(faults) == len(paths)):
        raise unreadable(faults, len(paths))
    readable = np.array([entry is not None for entry in entries], dtype=bool)
    keys = np.frombuffer(b"".join(filter(None, entries)), "<i8")
    notes = [f"Left out, unreadable: {fault}" for fault in faults]
    return Images(paths[readable], keys), readable, notes


def faults_of(files: Sequence[str]) -> list[str | None]:
    """For each file, why it cannot be read, if it cannot."""
    results = in_threads(lambda file: _look(file, whole=False), files)
    return [result if isinstance(result, str) else None for result in results]


def is_cut_off(file: str) -> bool:
    """Only a JPEG without its end mark is decoded to find out."""
    with suppress(OSError, ValueError), Path(file).open("rb") as opened:
        start, _, end = opened.read(2), opened.seek(-2, os.SEEK_END), opened.read()
        if start == JPEG_START and end != JPEG_END:
            return isinstance(_look(file, whole=True), str) and isinstance(_look(file, whole=False), int)
    return False


def unreadable(faults: Sequence[str], total: int) -> InputError:
    advice = "Replace or remove them" + ", or add --skip-unreadable" * (len(faults) < total)
    lines = "".join(f"\n  {fault}" for fault in faults)
    return InputError(f"{len(faults):,} of {total:,} images cannot be read. {advice}.{lines}")


def _stamp(path: str, whole: bool) -> int:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return 0
    return key_of(repr((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns, whole)).encode())


def _look(path: str, whole: bool) -> int | str:
    """The key of a file's pixels, or its fault."""
    try:
        image = decode(path, whole)
    except UnreadableError as error:
        return str(error)
    return key_of(f"{image.size}".encode() + image.tobytes())
