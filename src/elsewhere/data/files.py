"""A file's bytes, unpacked, and the arrays of an `.npz`."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from elsewhere.core.errors import InputError, listing
from elsewhere.core.types import Array

ZIP = b"PK\x03\x04"
UNPACKERS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": gzip.decompress,
    b"BZh": bz2.decompress,
    b"\xfd7zXZ": lzma.decompress,
    b"\x28\xb5\x2f\xfd": lambda content: pa.input_stream(pa.BufferReader(content), "zstd").read(),
}


def read_bytes(path: Path) -> bytes:
    """Compression is known by its first bytes, whatever the file is called. A workbook stays zipped."""
    _require_file(path)
    content = path.read_bytes()
    try:
        for start, unpack in UNPACKERS.items():
            if content.startswith(start):
                return unpack(content)
        if not content.startswith(ZIP):
            return content
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if "xl/workbook.xml" in names:
                return content
            if len(names) != 1:
                raise InputError(f"{path} holds {len(names)} files: {listing(names, 5)}. Unpack it first.")
            return archive.read(names[0])
    except InputError:
        raise
    except (
        OSError,
        EOFError,
        ValueError,
        RuntimeError,
        zlib.error,
        lzma.LZMAError,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(f"{path} is compressed, but is cut off, damaged or encrypted.") from error


def read_arrays(path: Path, required: Sequence[str]) -> dict[str, Array]:
    _require_file(path)
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name.lower(): archive[name] for name in archive.files}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not an .npz file of numeric or text arrays.") from error
    if absent := [name for name in required if name not in arrays]:
        raise InputError(f"{path} needs arrays named {listing(absent)}. It has: {listing(arrays)}.")
    return arrays


def _require_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give either folders of images, or CSV, Parquet or .npz files.")
    if not path.exists():
        raise InputError(f"There is no file {path}.")
