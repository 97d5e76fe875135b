"""The IIB paper's two benchmarks of lines drawn on CIFAR-10. Their values leave 0 to 1 or need finer steps
than bytes have, so they are kept as floats."""

import numpy as np

from elsewhere.benchmarks.assembly import assemble
from elsewhere.benchmarks.cifar import Labelled
from elsewhere.core.errors import InputError
from elsewhere.core.examples import as_floats
from elsewhere.data.dataset import Data, Protocol

PATTERNS = "++++ -+++ +-++ ++-+ +++- --++ +--+ ++-- -++- -+-+"
CONTRAST = 0.8  # the paper's B
OWN_PATTERN, EACH_OTHER = 0.5, 0.05
BRIGHTNESSES = (-4, -2, 0, 2, 4)
MIDDLE = 16


def cross(training: Labelled, test: Labelled, rng: np.random.Generator) -> Data:
    """Draw four lines that hint at the class on each training image.

    Three run down the middle of the channels, and one across the first. Test images have none.
    """
    x, y = as_floats(training[0]), training[1]
    signs = np.array([[1 if sign == "+" else -1 for sign in pattern] for pattern in PATTERNS.split()])
    shift = rng.choice(11, len(y), p=[OWN_PATTERN, *[EACH_OTHER] * 10])  # at 10, no lines are drawn
    added = (0.5 + 0.5 * CONTRAST * signs[(y + shift) % 10]) * (shift < 10)[:, None]
    x[:, :, :, MIDDLE] += added[:, :3, None]
    x[:, 0, MIDDLE, :] += added[:, 3:]
    domains = _halves((x, y), rng) | {"plain": (as_floats(test[0]), test[1])}
    return assemble(domains, 10, Protocol(reserved=("plain",)))


def vertical(training: Labelled, test: Labelled, rng: np.random.Generator, brightness: int = 4) -> Data:
    """Draw a line whose brightness B differs between the training and the test domains.

    The last channel becomes (x + 4 + B on the middle column) / 9. Training has B = `brightness`.
    """
    if brightness not in range(-4, 5):
        raise InputError(f"brightness must be a whole number from -4 to 4, not {brightness!r}.")

    def lined(images: Labelled, added: int) -> Labelled:
        x = as_floats(images[0])
        x[:, -1, :, MIDDLE] += added
        x[:, -1] = (x[:, -1] + 4) / 9
        return x, images[1]

    tests = {f"B={added}": lined(test, added) for added in BRIGHTNESSES}
    return assemble(_halves(lined(training, brightness), rng) | tests, 10, Protocol(reserved=tuple(tests)))


def _halves(images: Labelled, rng: np.random.Generator) -> dict[str, Labelled]:
    x, y = images
    return {
        f"train-{n}": (x[rows], y[rows]) for n, rows in enumerate(np.array_split(rng.permutation(len(y)), 2))
    }
