"""Keeping a GPU fed: other processes read and decode the next batches while it works on this one."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import cloudpickle
import loky
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from elsewhere.core.examples import as_floats
from elsewhere.core.streams import Inputs, Stream

MOST_LOADERS = 16
CHUNK_VALUES, GPU_CHUNK_VALUES = 2**20, 2**24

Loaded = TypeVar("Loaded")


def loaders_for(device: torch.device) -> int:
    """A GPU's share of the cores. Where the CPU trains, it has none to spare."""
    if device.type == "cpu":
        return 0
    return min(int(loky.cpu_count()) // max(torch.cuda.device_count(), 1), MOST_LOADERS)


def prefetched(
    read: Callable[[int], Loaded], numbers: Sequence[int], device: torch.device
) -> Iterator[Loaded]:
    """`map(read, numbers)`. What `read` gives must depend on its number alone."""
    if len(numbers) < 2 or not (loaders := min(loaders_for(device), len(numbers))):
        return map(read, numbers)
    loader = DataLoader(
        _ByNumber(read),
        batch_size=None,
        sampler=numbers,
        num_workers=loaders,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or it would draw from the global one, which dropout uses
    )
    return iter(loader)


def chunk_size(shape: Sequence[int], device: torch.device) -> int:
    """How many rows of this shape to predict at once. A GPU needs more, to be kept busy."""
    values = CHUNK_VALUES if device.type == "cpu" else GPU_CHUNK_VALUES
    return min(max(values // math.prod(shape), 8), 256 if len(shape) > 1 else 1024)


def chunks_on(x: Inputs, size: int, device: torch.device) -> Iterator[Tensor]:
    """The rows as floats on a device. There is at least one chunk, so that no rows still have a shape."""

    def read(start: int) -> Tensor:
        rows = x[start : start + size]
        return torch.tensor(rows if rows.dtype == np.uint8 else as_floats(rows))

    starts = range(0, len(x) or 1, size)
    chunks = prefetched(read, starts, device) if isinstance(x, Stream) else map(read, starts)
    return (floats_on(chunk, device) for chunk in chunks)


def floats_on(values: Tensor, device: torch.device) -> Tensor:
    """Bytes stand for 0 to 1. They travel as they are, which is a quarter of the traffic."""
    moved = values.to(device, non_blocking=device.type == "cuda")
    return moved.float() / 255 if moved.dtype == torch.uint8 else moved


class _ByNumber(Dataset[Any]):
    def __init__(self, read: Callable[[int], Any]) -> None:
        self.read = read

    def __getitem__(self, number: int) -> Any:
        return self.read(number)

    def __reduce__(self) -> tuple[Any, ...]:
        """For loaders that are not forked. Plain pickle cannot send the classes of a user's own file."""
        return _unpickled, (cloudpickle.dumps(self.read),)


def _unpickled(read: bytes) -> _ByNumber:
    return _ByNumber(cloudpickle.loads(read))
