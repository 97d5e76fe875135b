"""A few generated images in place of a benchmark's, to try its code or to time it without its files.

Each takes `full_size`: without it, images are as small as they can be.
"""

from collections.abc import Callable, Sequence

import numpy as np

from elsewhere.core.seeds import generator
from elsewhere.core.types import Array
from elsewhere.data.benchmarks.generated import assemble
from elsewhere.data.dataset import Data, Protocol

SMALL = 8


def digits(make: Callable[..., Data], full_size: bool) -> Data:
    side = 28 if full_size else SMALL
    return make(*_images(240, 10, (side, side)), generator(0, "stand-in"))


def lines(make: Callable[..., Data], full_size: bool, **options: int) -> Data:
    x, y = _images(120, 10, (3, 32, 32))
    return make((x[:90], y[:90]), (x[90:], y[90:]), generator(0, "stand-in"), **options)


def photos(domains: Sequence[str], full_size: bool) -> Data:
    side = 224 if full_size else SMALL
    x, y = _images(20 * len(domains), 3, (3, side, side))
    parts = np.array_split(np.arange(len(y)), len(domains))
    return assemble({name: (x[r], y[r]) for name, r in zip(domains, parts, strict=True)}, 3, Protocol())


def _images(count: int, classes: int, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Generate images and labels. Each class has its own pixels lit, at random brightnesses."""
    rng, y = generator(0, "images"), np.arange(count) % classes
    lit = rng.random((classes, *shape)) < 0.5
    return lit[y] * rng.integers(256, size=(count, *shape), dtype=np.uint8), y
