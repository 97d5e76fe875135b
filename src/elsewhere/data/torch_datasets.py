"""Reads PyTorch's `Dataset`s as streams, whose rows are fetched when they are needed.

PyTorch is imported only once the user has given a Dataset, and so has imported it already.
"""

import hashlib
import random
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.inputs import Stream
from elsewhere.core.progress import bar
from elsewhere.core.reproducibility import generator
from elsewhere.core.types import Array

# A row's item: which Dataset has it, where, and a hash that stands for it in the data's fingerprint.
ITEM = np.dtype([("source", np.int64), ("index", np.int64), ("hash", np.uint64)])
TRIED_ROWS = 8  # of each training Dataset, to check its labels and to notice a change of its transform
_seeding = threading.RLock()


def is_dataset(value: object) -> bool:
    """Return whether a value is a PyTorch Dataset."""
    return "torch" in sys.modules and isinstance(value, _torch().utils.data.Dataset)


def are_datasets(source: object) -> bool:
    """Return whether a source maps domains to Datasets, or to pairs of them."""
    values = source.values() if isinstance(source, Mapping) else ()
    return any(is_dataset(each) for value in values for each in _as_pair(value))


def read_datasets(domains: Mapping[Any, object], progress: bool) -> tuple[Stream, list[Any], list[str]]:
    """Pass once over each domain's Dataset to take its labels and hashes. No input is kept in memory.

    Args:
        domains: for each domain a Dataset, or a pair of them: one for training and one for scoring.

    Returns:
        The inputs as a stream, each row's label, and the name of each row's domain.
    """
    for name, value in domains.items():
        _require_usable(str(name), _as_pair(value))
    training, scoring = zip(*map(_as_pair, domains.values()), strict=True)
    reader = _DatasetReader(scoring, training, tuple(map(str, domains)))
    places = [(source, index) for source, each in enumerate(scoring) for index in range(len(each))]
    items, y = np.zeros(len(places), ITEM), []
    with bar(f"Reading {len(places):,} rows", progress) as tell, _own_generators():
        first = reader.pair(*places[0])[0]
        for row, place in enumerate(places):
            x, label = reader.pair(*place, like=first)
            items[row] = (*place, _hash(x))
            y.append(label)
            tell((row + 1) / len(places))
    is_augmented = any(ours is not theirs for ours, theirs in zip(training, scoring, strict=True))
    if is_augmented:
        items["hash"] ^= np.uint64(_hash(_training_sample(reader, items, y, first)))
    stream = Stream(items, first.shape, reader.read, reader.augment if is_augmented else None)
    return stream, y, [reader.names[source] for source, _ in places]


def unlabelled(dataset: Any) -> Stream:
    """Return the inputs of a Dataset to predict for, whose items need no labels."""
    _require_usable("to predict for", (dataset, dataset))
    reader = _DatasetReader([dataset], [dataset], ["to predict for"], needs_labels=False)
    items = np.zeros(len(dataset), ITEM)
    items["index"] = np.arange(len(items))
    return Stream(items, reader.read(items[:1]).shape[1:], reader.read)


@dataclass(frozen=True)
class _DatasetReader:
    """Fetches and checks the items of several domains' Datasets, with reproducible randomness."""

    scoring: Sequence[Any]
    training: Sequence[Any]
    names: Sequence[str]
    needs_labels: bool = True

    def read(self, items: Array) -> Array:
        """Return the inputs of some items as they are scored."""
        with _own_generators():
            return np.stack([self.pair(source, index)[0] for source, index, _ in items.tolist()])

    def augment(self, items: Array, rng: np.random.Generator) -> Array:
        """Return the inputs of some items as they are trained on, with seeds drawn from `rng`."""
        seeds = rng.integers(2**32, size=len(items)).tolist()
        with _own_generators():
            rows = zip(items.tolist(), seeds, strict=True)
            return np.stack([self.pair(source, index, seed)[0] for (source, index, _), seed in rows])

    def pair(
        self, source: int, index: int, seed: int | None = None, like: Array | None = None
    ) -> tuple[Array, Any]:
        """Return an item's input and label.

        Args:
            source, index: the domain's number, and the item's number in its Dataset.
            seed: for training's transform. Without it, scoring's Dataset is used, seeded by the index.
            like: an input whose shape and type this one must have.
        """
        _seed(index if seed is None else seed)
        item = (self.scoring if seed is None else self.training)[source][index]
        where = f"Item {index} of the Dataset {self.names[source]}"
        # A `TensorDataset` without labels gives tuples of one.
        x, label = (*item, None)[:2] if isinstance(item, tuple | list) and item else (item, None)
        if label is None and self.needs_labels:
            raise InputError(f"{where} is a {type(item).__name__}, and must be a pair (x, y).")
        x = _as_array(x, where)
        if like is not None and (x.shape, x.dtype) != (like.shape, like.dtype):
            raise InputError(
                f"{where} is {x.dtype} {list(x.shape)}, and the first is {like.dtype} {list(like.shape)}. "
                "Give all of them one size and type in their transforms."
            )
        if not self.needs_labels:
            return x, None
        if (y := np.asarray(label)).size != 1:
            raise InputError(f"{where} has a y of shape {list(y.shape)}. It must be one class or number.")
        return x, y.item()


def _torch() -> Any:
    return import_module("torch")


def _as_pair(value: object) -> tuple[Any, ...]:
    """Return a domain's Datasets for training and for scoring, which may be the same."""
    return tuple(value) if isinstance(value, tuple | list) else (value, value)


def _require_usable(name: str, pair: tuple[Any, ...]) -> None:
    if len(pair) != 2 or not all(map(is_dataset, pair)):
        raise InputError(
            f"The domain {name} needs a Dataset, or a pair of them: (for training, for scoring)."
        )
    iterable = _torch().utils.data.IterableDataset
    if any(isinstance(each, iterable) or not isinstance(each, Sized) for each in pair):
        raise InputError(
            f"The Dataset {name} needs __len__ and __getitem__, since its rows are split by number."
        )
    if len(pair[0]) != len(pair[1]) or not len(pair[0]):
        raise InputError(
            f"The Dataset {name} has {len(pair[0]):,} rows for training and {len(pair[1]):,} for scoring. "
            "Both must have the same rows in the same order, and at least one."
        )


def _training_sample(reader: _DatasetReader, items: Array, y: list[Any], first: Array) -> Array:
    """Return a few inputs as training sees them, and check that their labels are those of scoring."""
    found = []
    for source, name in enumerate(reader.names):
        own = np.flatnonzero(items["source"] == source)
        for row in generator(0, "tried rows").permutation(own)[:TRIED_ROWS]:
            with _own_generators():
                x, label = reader.pair(source, int(items["index"][row]), 0, first)
            if str(label) != str(y[row]):
                raise InputError(
                    f"Item {items['index'][row]} of the Dataset {name} is labelled {label!r} for training "
                    f"and {y[row]!r} for scoring. Both must have the same rows in the same order."
                )
            found.append(x)
    return np.stack(found)


def _as_array(x: object, where: str) -> Array:
    """Return an input as float32, or as bytes, which stand for 0 to 1."""
    if isinstance(x, _torch().Tensor):
        x = x.detach().cpu().numpy()
    if not isinstance(x, np.ndarray) or x.dtype.kind not in "biuf" or x.ndim == 0:
        raise InputError(f"{where} has an x of the type {type(x).__name__}. End its transform with a tensor.")
    if x.dtype != np.uint8 and not np.isfinite(x := x.astype(np.float32, copy=False)).all():
        raise InputError(f"{where} has NaN or infinity.")
    return x


def _hash(x: Array) -> int:
    return int.from_bytes(hashlib.blake2b(x.tobytes(), digest_size=8).digest())


@contextmanager
def _own_generators() -> Iterator[None]:
    """Let transforms draw from the global generators, and restore those generators afterwards."""
    with _seeding, _torch().random.fork_rng([]):
        plain, of_numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(plain)
            np.random.set_state(of_numpy)  # noqa: NPY002


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    _torch().default_generator.manual_seed(seed)
