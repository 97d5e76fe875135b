"""A cache of bytes by key, such as embeddings, in a file that can be deleted at any time."""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from platformdirs import user_cache_path

from elsewhere.core.errors import InputError
from elsewhere.core.files import as_path
from elsewhere.core.types import Array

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
