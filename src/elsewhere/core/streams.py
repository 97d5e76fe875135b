"""Rows that stay on disk."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Self, TypeAlias, TypeVar, cast

import numpy as np

from elsewhere.core.sparse import SparseRows
from elsewhere.core.types import Array


@dataclass(frozen=True)
class Stream:
    """Indexing it reads rows, as an array. Each row has an item, such as a path or a key.

    Attributes:
        augment: reads rows for a training step, where that differs from `read`.
    """

    items: Array
    row_shape: tuple[int, ...]
    read: Callable[[Array], Array]
    augment: Callable[[Array, np.random.Generator], Array] | None = None

    def __len__(self) -> int:
        return len(self.items)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self[:1].dtype

    def __getitem__(self, rows: Array | slice) -> Array:
        items = self.items[rows]
        return self.read(items) if len(items) else np.zeros((0, *self.row_shape), np.float32)

    def take(self, rows: Array) -> Self:
        return replace(self, items=self.items[rows])


Inputs: TypeAlias = Array | Stream | SparseRows
Indexable = TypeVar("Indexable", bound=Any)
Batch = TypeVar("Batch")


def taken(x: Indexable, rows: Array) -> Indexable:
    """Some rows, which stay on disk if they are there."""
    return cast(Indexable, x[rows] if isinstance(x, np.ndarray) else x.take(rows))


def spaced(rows: Indexable, most: int) -> Indexable:
    """Up to `most` of the rows, at equal distances from the first on.

    >>> spaced("abcdefgh", 3)
    'adg'
    """
    return cast(Indexable, rows[:: len(rows) // most + 1])


def drawn(x: Inputs, rows: Array, rng: np.random.Generator) -> Array:
    """Rows as a training step sees them."""
    return x.augment(x.items[rows], rng) if isinstance(x, Stream) and x.augment else x[rows]


def chunks(x: Inputs, size: int) -> Iterator[Array]:
    """At least one, so that no rows still give a result of the right shape."""
    return (x[start : start + size] for start in range(0, len(x) or 1, size))


def read_ahead(read: Callable[[Array], Batch], batches: Sequence[Array]) -> Iterator[Batch]:
    """`map(read, batches)`, which reads the next batch in a thread while this one is used."""
    with ThreadPoolExecutor(1) as thread:
        waiting = [thread.submit(read, batch) for batch in batches[:1]]
        for batch in batches[1:]:
            waiting.append(thread.submit(read, batch))
            yield waiting.pop(0).result()
        yield from (last.result() for last in waiting)


def in_step(workers: Sequence[Iterator[Batch]]) -> Iterator[Batch]:
    """All that some iterators yield. Several take each step at the same time, in threads."""
    if len(workers) == 1:
        yield from workers[0]
        return
    with ThreadPoolExecutor(len(workers)) as threads:
        while steps := list(chain(*threads.map(lambda worker: list(islice(worker, 1)), workers))):
            yield from steps
