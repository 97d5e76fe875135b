"""State that all the threads of a process share: PyTorch's generator, and the libraries' thread counts.

A thread holds one lock for as long as it needs either its own way, so that fits in several threads take
turns and give what they give in sequence. Predicting needs neither, and does not wait.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

_TURN = threading.RLock()


@contextmanager
def borrowed_generator(gpus: Sequence[torch.device] = ()) -> Iterator[None]:
    """Use the global generator, the only one that layers draw from, and leave it as it was."""
    with _TURN, torch.random.fork_rng(gpus):
        yield


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Sums round differently on more threads, so a fixed number keeps results the same for any `jobs`."""
    with _TURN:
        before = torch.get_num_threads()
        torch.set_num_threads(count)
        try:
            with threadpool_limits(count):
                yield
        finally:
            torch.set_num_threads(before)
