"""What makes a seed give the same bits: separate random generators, and fixed thread counts.

Each use of randomness has its own generator, derived from the study's seed and a name.

The numerical libraries' thread counts are global to a process. A Python thread holds the lock `TURN` for as
long as it changes such global state. Fits in several threads therefore take turns, and give the results that
they would give in sequence. Predicting does not wait.
"""

import hashlib
import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
from threadpoolctl import ThreadpoolController

TURN = threading.RLock()


def digest(*parts: object) -> str:
    """Return a hash of some JSON values, which is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def derive(seed: int, *names: str | int | None) -> int:
    """Return a seed for one named use. It fits a signed 32-bit integer, which every library accepts."""
    return int(digest(seed, *names), 16) % 2**31


def generator(seed: int, *names: str | int | None) -> np.random.Generator:
    """Return a random generator for one named use."""
    return np.random.default_rng(derive(seed, *names))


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
