"""The thread counts of the numerical libraries, which are global to a process.

A Python thread holds the lock `TURN` for as long as it changes such global state. Fits in several threads
therefore take turns, and give the results that they would give in sequence. Predicting does not wait.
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
    """Limit the numerical libraries that are loaded to `count` threads.

    Sums round differently on more threads, so a fixed number keeps results the same for any `jobs`.
    """
    with TURN, _controller(len(sys.modules)).limit(limits=count):
        yield


@lru_cache(maxsize=1)
def _controller(n_modules: int) -> ThreadpoolController:
    """Return the controller of the loaded libraries, which is slow and only changes with an import."""
    return ThreadpoolController()
