"""Simple changes to a batch of images `[n, channels, height, width]`."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from elsewhere.core.types import Array


def shifted(images: Array, most: int, rng: np.random.Generator) -> Array:
    """Move each by up to `most` pixels along both axes. The edge is repeated to fill the gap."""
    padded = np.pad(images, [(0, 0), (0, 0), (most, most), (most, most)], mode="edge")
    down, across = rng.integers(2 * most + 1, size=(2, len(images)))
    windows = sliding_window_view(padded, images.shape[2:], axis=(2, 3))
    moved: Array = windows[np.arange(len(images)), :, down, across]
    return moved


def flipped(images: Array, rng: np.random.Generator) -> Array:
    return np.where(rng.random((len(images), 1, 1, 1)) < 0.5, images[..., ::-1], images)
