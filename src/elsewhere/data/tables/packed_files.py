"""A file's bytes, unpacked, and the arrays of an `.npz`."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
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
DOCUMENT_PARTS = {"xl/workbook.xml", "[Content_Types].xml", "content.xml", "Index/Document.iwa"}
START_BYTES, CHUNK_BYTES, LARGE_BYTES = 2**16, 2**22, 2**24


class File:
    """A file whose unpacked bytes can be read any number of times, even those of a pipe.

    Attributes:
        size: in bytes, unpacked.
        start: the first bytes, by which a format is known.
    """

    def __init__(self, path: Path) -> None:
        _require_file(path)
        self.path, self._content = path, None if path.is_file() else path.read_bytes()
        self.size = self._measure() if self._content is None else len(self._content)
        with self.open() as stream:
            self.start = stream.read(START_BYTES)

    @property
    def is_large(self) -> bool:
        return self.size >= LARGE_BYTES

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return _unpacked(self.path) if self._content is None else io.BytesIO(self._content)

    def seekable(self) -> AbstractContextManager[IO[bytes]]:
        """For a format that is not read from start to end."""
        is_plain = self._content is None and not _start(self.path).startswith((ZIP, *OPENERS))
        return self.path.open("rb") if is_plain else io.BytesIO(self.read())

    def _measure(self) -> int:
        """Unpacking a compressed file shows that it is whole and of a sane size. A small one is kept."""
        if not _start(self.path).startswith((ZIP, *OPENERS)):
            return self.path.stat().st_size
        size, kept = 0, []
        try:
            with _unpacked(self.path) as stream:
                while chunk := stream.read(CHUNK_BYTES):
                    size += len(chunk)
                    require_expansion(size, self.path)
                    if size < LARGE_BYTES:
                        kept.append(chunk)
        except InputError:
            raise
        except DAMAGE as error:
            raise InputError(f"{self.path} is compressed, but is cut off, damaged or encrypted.") from error
        self._content = b"".join(kept) if size < LARGE_BYTES else None
        return size


@contextmanager
def _unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Compression is known by its first bytes, whatever the file is called. A document stays zipped."""
    start = _start(path)
    if start.startswith(ZIP):
        with zipfile.ZipFile(path) as archive:
            require_expansion(sum(entry.file_size for entry in archive.infolist()), path)
            names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if not DOCUMENT_PARTS.intersection(names):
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


def for_pyarrow(content: bytes) -> pa.BufferReader:
    """A copy in PyArrow's own memory.

    Its threads let go of a Python object some time after a read. If the program has ended by then, as it may
    after a small file, that aborts it (apache/arrow#34314).
    """
    copy = pa.BufferOutputStream()
    copy.write(content)
    return pa.BufferReader(copy.getvalue())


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
        message = f"{path} is not an .npz file of numeric or text arrays."
        if "Object arrays" in str(error):
            message += " It holds objects. Cut signals of unequal length into windows of one length."
        raise InputError(message) from error
    if absent := [name for name in required if name not in arrays]:
        raise InputError(f"{path} needs arrays named {listing(absent)}. It has: {listing(arrays)}.")
    return arrays


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def _require_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give either folders of images, or tables.")
    if not path.exists():
        raise InputError(f"There is no file {path}.")
