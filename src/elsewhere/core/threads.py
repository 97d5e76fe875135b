"""The libraries' thread counts, which all the threads of a process share.

A thread holds `TURN` for as long as it needs such state its own way, so that fits in several threads take
turns and give what they give in sequence. Predicting needs none of it, and does not wait.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController

TURN = threading.RLock()


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Limit the numerical libraries that are loaded to so many threads.

    Sums round differently on more threads, so a fixed number keeps results the same for any `jobs`.
    """
    with TURN, _controller(len(sys.modules)).limit(limits=count):
        yield


@lru_cache(maxsize=1)
def _controller(n_modules: int) -> ThreadpoolController:
    """Finding the loaded libraries is slow, and only an import can add one."""
    return ThreadpoolController()
