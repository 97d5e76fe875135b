"""Stored files: written atomically, and read only in a format that this version knows.

Bytes by 64-bit key, in a file that can be deleted at any time. SQLite makes each write all or nothing.
"""

import glob
import hashlib
import json
import os
import shutil
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from platformdirs import user_cache_path

from elsewhere.core.errors import InputError
from elsewhere.core.types import AnyPath, Array, Json

FORMAT = 3


def as_path(path: AnyPath) -> Path:
    """Return the path, with `~` expanded to the home folder."""
    return Path(path).expanduser()


@contextmanager
def atomically(path: Path, first: str = "") -> Iterator[Path]:
    """Yield a draft path at which to write a file or folder, and move it to `path` once it is complete.

    A folder that exists is filled file by file, beginning with the one named `first`.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield draft
        if draft.is_dir() and path.is_dir():  # it may be someone's working directory, so fill it in place
            for file in sorted(draft.iterdir(), key=lambda file: file.name != first):
                file.replace(path / file.name)
        else:
            draft.replace(path)
    except OSError as error:
        if error.errno and str(error.filename or draft).startswith(str(draft)):  # a full disk names no file
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        remove(draft)


def drafts(folder: Path, of: str | None = None) -> list[Path]:
    """Return the drafts that killed processes have left in a folder, of any file or of the one named."""
    return list(folder.glob(f".{'*' if of is None else glob.escape(of)}.{'[0-9a-f]' * 8}.partial"))


def remove_drafts_of(path: Path) -> None:
    """Delete the drafts of a file that killed processes have left beside it.

    This lists the whole folder, so only a few kinds of write call it.
    """
    for draft in drafts(path.resolve().parent, of=path.resolve().name):
        remove(draft)


def remove(path: Path) -> None:
    """Delete a file or a whole folder, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    elif os.path.lexists(path):  # a read-only disk would refuse even to unlink nothing
        path.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file completely or not at all."""
    with atomically(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file completely or not at all."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def sealed(content: Json) -> Json:
    """Return JSON content as it is stored: with the format's number, and a checksum that shows damage."""
    plain = json.loads(json.dumps(content, allow_nan=False))
    return {"format": FORMAT, **plain, "checksum": _checksum(plain)}


def write_json(path: Path, content: Json, indent: int | None = 2) -> None:
    """Write a JSON file, sealed with the format's number and a checksum."""
    write_text(path, json.dumps(sealed(content), indent=indent, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Json:
    """Return the content that `write_json` wrote, in any format up to this version's."""
    return read_json_with_format(path)[0]


def read_json_with_format(path: Path) -> tuple[Json, int]:
    """Return the content that `write_json` wrote, and the number of its format."""
    try:
        content: Json = json.loads(path.read_text(encoding="utf-8"))
        version = content.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or was not written by elsewhere.") from error
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} has format {version}, and this version reads up to {FORMAT}. Upgrade elsewhere."
        )
    if content.pop("checksum", None) != _checksum(content):
        raise InputError(f"{path} is damaged, or was edited. Copy it again from where it was made.")
    return content, version


def _checksum(content: Json) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def require_unused(folder: Path) -> None:
    """Refuse a folder that already holds something, which writing there could destroy."""
    if folder.exists() and not (folder.is_dir() and set(folder.iterdir()) <= set(drafts(folder))):
        raise InputError(f"{folder} already holds something else. Choose a new or empty folder.")


LOCK_SECONDS = 120
ADVICE = {  # by SQLite's code for the error
    sqlite3.SQLITE_FULL: "Make room on its disk",
    sqlite3.SQLITE_BUSY: "Wait for the process that has locked it",
    sqlite3.SQLITE_READONLY: "Get permission to write to it and its folder",
    sqlite3.SQLITE_CANTOPEN: "Check its path and permissions",
    sqlite3.SQLITE_IOERR: "Check that its disk works, has room and supports locks",
}


def key_of(content: bytes) -> int:
    """Return a 64-bit hash of some bytes, as a key for a `Cache`."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


@dataclass(frozen=True)
class Cache:
    """Bytes by 64-bit key, in an SQLite file that several processes may share."""

    path: Path

    @classmethod
    def named(cls, name: str) -> Self:
        """Return the cache of this name in the user's cache folder, and create it if it is new."""
        folder = as_path(os.environ.get("ELSEWHERE_CACHE") or user_cache_path("elsewhere") / "cache")
        folder.mkdir(parents=True, exist_ok=True)
        cache = cls(folder.resolve() / f"{name}.sqlite")
        with suppress(FileExistsError):
            cache.path.touch(exist_ok=False)  # SQLite would not let a group write, whatever the umask
        with cache._open() as database:
            database.execute("create table if not exists entries (key integer primary key, value blob)")
        return cache

    def put(self, keys: Iterable[int], values: Iterable[bytes]) -> None:
        """Store values under their keys. A key keeps its first value, so no process sees a value change."""
        with self._open() as database:
            entries = zip(map(int, keys), values, strict=True)
            database.executemany("insert or ignore into entries values (?, ?)", entries)

    def get(self, keys: Iterable[int]) -> list[bytes | None]:
        """Return the value for each key, or None where there is none."""
        return self._select("value", keys)

    def rows(self, keys: Array, dtype: DTypeLike) -> Array:
        """Return the equally long arrays whose bytes are stored under the keys, as `[keys, size]`."""
        values = [value for value in self.get(keys) if value is not None]
        if len(values) < len(keys):
            raise InputError(f"{self.path} was emptied while in use. The same command fills it and goes on.")
        return np.frombuffer(bytearray().join(values), dtype).reshape(len(keys), -1)

    def has(self, keys: Iterable[int]) -> list[bool]:
        """Return for each key whether it has a value."""
        return [found is not None for found in self._select("key", keys)]

    def _select(self, column: str, keys: Iterable[int]) -> list[bytes | None]:
        with self._open() as database:
            database.execute("begin")
            query = f"select {column} from entries where key = ?"
            return [(database.execute(query, (int(key),)).fetchone() or [None])[0] for key in keys]

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        if not self.path.is_file():  # SQLite would make an empty one
            raise InputError(
                f"The cache {self.path} is not there. If it was deleted, run the same command again. On a "
                "cluster, every node must see it: name a shared folder in ELSEWHERE_CACHE."
            )
        try:
            # By its path, since SQLite refuses the file: address of a Windows network share.
            with closing(sqlite3.connect(self.path, timeout=LOCK_SECONDS)) as database, database:
                yield database
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) % 256  # the higher bits only add detail
            raise InputError(
                f"Cannot use the cache {self.path}: {error}. {ADVICE.get(code, 'Delete it')}, or name "
                "another folder in ELSEWHERE_CACHE."
            ) from error
