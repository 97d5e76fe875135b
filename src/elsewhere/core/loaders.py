"""Moving rows to a device, with other processes that read the next batches while a GPU works on this one."""

import math
import multiprocessing
import pickle
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import loky
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from elsewhere.core.errors import InputError
from elsewhere.core.inputs import Inputs, Stream, as_floats

MOST_LOADERS = 16
CHUNK_VALUES, GPU_CHUNK_VALUES = 2**20, 2**24
SHARED_MEMORY = Path("/dev/shm")
SHARED_BYTES_FOR_A_LOADER = 2**28  # four of a GPU's chunks, as floats

Loaded = TypeVar("Loaded")


def prefetched(
    read: Callable[[int], Loaded], numbers: Sequence[int], device: torch.device
) -> Iterator[Loaded]:
    """Return `map(read, numbers)`, read ahead. What `read` returns must depend on its number alone."""
    loaders = min(loaders_for(device), len(numbers))
    # A daemon, such as a worker of `multiprocessing.Pool`, may start no process.
    if len(numbers) < 2 or not loaders or multiprocessing.current_process().daemon:
        return map(read, numbers)
    if multiprocessing.get_start_method() not in multiprocessing.get_all_start_methods():
        # In its workers, loky makes its own way of starting processes the default, which PyTorch cannot use.
        multiprocessing.set_start_method(None, force=True)
    loader = DataLoader(
        _ByNumber(read),
        collate_fn=None if _has_shared_memory_for(loaders) else _Piped,
        batch_size=None,
        sampler=numbers,
        num_workers=loaders,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or it would draw from the global one, which dropout uses
    )
    return map(_unless_an_error, loader)


def loaders_for(device: torch.device) -> int:
    """Return how many loader processes a device gets: a GPU's share of the cores, and none for the CPU."""
    if device.type == "cpu":
        return 0
    return min(int(loky.cpu_count()) // max(torch.cuda.device_count(), 1), MOST_LOADERS)


def chunk_size(shape: Sequence[int], device: torch.device) -> int:
    """Return how many rows of this shape to predict at once. A GPU needs more rows to stay busy."""
    values = CHUNK_VALUES if device.type == "cpu" else GPU_CHUNK_VALUES
    return min(max(values // math.prod(shape), 8), 256 if len(shape) > 1 else 1024)


def chunks_on(x: Inputs, size: int, device: torch.device) -> Iterator[Tensor]:
    """Return the rows in chunks of `size`, as floats on a device.

    There is at least one chunk, so that an empty input still gives a result of the right shape.
    """

    def read(start: int) -> Tensor:
        rows = x[start : start + size]
        return torch.tensor(rows if rows.dtype == np.uint8 else as_floats(rows))

    starts = range(0, len(x) or 1, size)
    chunks = prefetched(read, starts, device) if isinstance(x, Stream) else map(read, starts)
    return (floats_on(chunk, device) for chunk in chunks)


def floats_on(values: Tensor, device: torch.device) -> Tensor:
    """Move a tensor to a device, and there turn any bytes into floats from 0 to 1.

    Pixels travel as bytes, which is a quarter of the traffic.
    """
    moved = values.to(device, non_blocking=device.type == "cuda")
    return moved.float() / 255 if moved.dtype == torch.uint8 else moved


def _has_shared_memory_for(loaders: int) -> bool:
    """Return whether the batches of every GPU's loaders fit in shared memory. Docker gives only 64 MB."""
    needed = SHARED_BYTES_FOR_A_LOADER * loaders * max(torch.cuda.device_count(), 1)
    return not SHARED_MEMORY.is_dir() or shutil.disk_usage(SHARED_MEMORY).free >= needed


def _unless_an_error(loaded: Loaded | Exception) -> Loaded:
    """Return what a loader has read, or raise the error that it has sent."""
    if isinstance(loaded, Exception):
        raise loaded
    return loaded


class _Piped:
    """Sends a value's tensors as bytes through the loader's pipe, and not through shared memory."""

    def __init__(self, value: object) -> None:
        self.content = pickle.dumps(value)

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle as the value itself."""
        return pickle.loads, (self.content,)


class _ByNumber(Dataset[Any]):
    """Presents a function of a number as the `Dataset` that a loader takes."""

    def __init__(self, read: Callable[[int], Any]) -> None:
        self.read = read

    def __getitem__(self, number: int) -> Any:
        """Read a batch. An error for the user is returned, since PyTorch would bury it in a traceback."""
        try:
            return self.read(number)
        except (InputError, OSError) as error:
            return error

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle with cloudpickle, which can send a user's own classes to loaders that are not forked."""
        return _unpickled, (cloudpickle.dumps(self.read),)


def _unpickled(read: bytes) -> _ByNumber:
    """Rebuild the dataset that `_ByNumber.__reduce__` sent."""
    return _ByNumber(cloudpickle.loads(read))
