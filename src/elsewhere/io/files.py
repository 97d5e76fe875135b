"""A file's bytes, unpacked, and the arrays of an `.npz`."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from elsewhere.core.errors import InputError, listing
from elsewhere.core.limits import require_expansion
from elsewhere.core.types import Array

ZIP = b"PK\x03\x04"
OPENERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, "zstd"),
}
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
CHUNK_BYTES = 2**22


def unpacked_size(path: Path) -> int:
    """A compressed file is unpacked once into nothing, which shows that it is whole and of a sane size."""
    _require_file(path)
    if not _start(path).startswith((ZIP, *OPENERS)):
        return path.stat().st_size
    size = 0
    try:
        with unpacked(path) as stream:
            while chunk := stream.read(CHUNK_BYTES):
                size += len(chunk)
                require_expansion(size, path)
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"{path} is compressed, but is cut off, damaged or encrypted.") from error
    return size


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Compression is known by its first bytes, whatever the file is called. A workbook stays zipped."""
    start = _start(path)
    if start.startswith(ZIP):
        with zipfile.ZipFile(path) as archive:
            require_expansion(sum(entry.file_size for entry in archive.infolist()), path)
            names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if "xl/workbook.xml" not in names:
                if len(names) != 1:
                    raise InputError(
                        f"{path} holds {len(names)} files: {listing(names, 5)}. Unpack it first."
                    )
                with archive.open(names[0]) as member:
                    yield member
                return
    opener = next((opener for magic, opener in OPENERS.items() if start.startswith(magic)), None)
    with opener(path) if opener else path.open("rb") as stream:
        yield stream


def read_arrays(path: Path, required: Sequence[str]) -> dict[str, Array]:
    _require_file(path)
    try:
        with np.load(path, allow_pickle=False) as archive:
            require_expansion(sum(entry.file_size for entry in archive.zip.infolist()), path)
            arrays = {name.lower(): archive[name] for name in archive.files}
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{path} declares an array that is too large for the memory.") from error
    except (TypeError, *DAMAGE) as error:
        if isinstance(error, PermissionError):
            raise
        raise InputError(f"{path} is not an .npz file of numeric or text arrays.") from error
    if absent := [name for name in required if name not in arrays]:
        raise InputError(f"{path} needs arrays named {listing(absent)}. It has: {listing(arrays)}.")
    return arrays


def _start(path: Path) -> bytes:
    if not path.is_file():  # a pipe can be read only once
        return b""
    with path.open("rb") as file:
        return file.read(8)


def _require_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give either folders of images, or CSV, Parquet or .npz files.")
    if not path.exists():
        raise InputError(f"There is no file {path}.")
