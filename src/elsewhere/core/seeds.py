"""Each use of randomness has its own generator, derived from the seed and a name."""

import hashlib
import json

import numpy as np


def digest(*parts: object) -> str:
    """A hash of JSON values that is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def derive(seed: int, *names: str | int) -> int:
    """A seed for one named use. It fits a signed 32-bit integer, which every library accepts."""
    return int(digest(seed, *names), 16) % 2**31


def generator(seed: int, *names: str | int) -> np.random.Generator:
    return np.random.default_rng(derive(seed, *names))
