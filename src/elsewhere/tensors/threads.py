"""PyTorch's generator and thread count, which all the threads of a process share. See `core.threads`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from elsewhere.core.threads import TURN, threads


@contextmanager
def borrowed_generator(gpus: Sequence[torch.device] = ()) -> Iterator[None]:
    """Use the global generator, the only one that layers draw from, and leave it as it was."""
    with TURN, torch.random.fork_rng(gpus):
        yield


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Limit PyTorch, and the other numerical libraries, to so many threads."""
    with TURN:
        before = torch.get_num_threads()
        torch.set_num_threads(count)
        try:
            with threads(count):
                yield
        finally:
            torch.set_num_threads(before)
