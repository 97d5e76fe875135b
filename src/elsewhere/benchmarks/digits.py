"""Benchmarks made by tinting or turning images like MNIST's."""

import numpy as np

from elsewhere.benchmarks.assembly import assemble
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data, Protocol

COLOURS = np.array(
    [
        (0, 100, 0),
        (188, 143, 143),
        (255, 0, 0),
        (255, 215, 0),
        (0, 255, 0),
        (65, 105, 225),
        (0, 225, 225),
        (0, 0, 255),
        (255, 20, 147),
        (160, 160, 160),
    ],
    dtype=np.uint8,
)
CS_AGREEMENT = {"100%": 1.0, "90%": 0.9, "0%": 0.0}
CS_ROWS = 20_000
COLORED_FLIPS = {"+90%": 0.1, "+80%": 0.2, "-90%": 0.9}
LABEL_NOISE = 0.25
ANGLES = (0, 15, 30, 45, 60, 75)


def _deal(n_rows: int, n_domains: int, rng: np.random.Generator) -> list[Array]:
    return np.array_split(rng.permutation(n_rows), n_domains)


def covariate_shift(images: Array, labels: Array, rng: np.random.Generator) -> Data:
    """Tint the shapes as in CS-CMNIST (Ahuja et al.).

    A shape has its class's colour with the domain's probability, or else any of the ten.
    """
    domains = {}
    for (name, agreement), dealt in zip(CS_AGREEMENT.items(), _deal(len(labels), 3, rng), strict=True):
        rows = dealt[:CS_ROWS]
        y = labels[rows]
        colour = np.where(rng.random(len(y)) < agreement, y, rng.integers(len(COLOURS), size=len(y)))
        domains[name] = (images[rows, None] > 0) * COLOURS[colour, :, None, None], y
    return assemble(domains, 10, Protocol(reserved=("0%",)))


def colored(images: Array, labels: Array, rng: np.random.Generator) -> Data:
    """Tint the digits as in Colored MNIST (Arjovsky et al.).

    The label says, with noise, whether the digit is below five. The colour follows it, or opposes it.
    """
    domains = {}
    for (name, flips), rows in zip(COLORED_FLIPS.items(), _deal(len(labels), 3, rng), strict=True):
        y = (labels[rows] < 5) ^ (rng.random(len(rows)) < LABEL_NOISE)
        colour = y ^ (rng.random(len(rows)) < flips)
        domains[name] = images[rows, None] * np.stack([~colour, colour], axis=1)[:, :, None, None], y
    return assemble(domains, 2, Protocol())


def rotated(images: Array, labels: Array, rng: np.random.Generator) -> Data:
    """Turn each domain anticlockwise by its own angle, as in Rotated MNIST (Ghifary et al.)."""
    from scipy import ndimage  # slow to import

    domains = {}
    for angle, rows in zip(ANGLES, _deal(len(labels), len(ANGLES), rng), strict=True):
        turned = ndimage.rotate(
            images[rows], angle, axes=(1, 2), reshape=False, order=1, mode="grid-constant"
        )
        domains[str(angle)] = turned[:, None], labels[rows]
    return assemble(domains, 10, Protocol())
