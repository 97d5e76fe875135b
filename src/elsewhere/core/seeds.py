"""Seeds. Each use of randomness has its own generator, derived from the study's seed and a name."""

import hashlib
import json

import numpy as np


def digest(*parts: object) -> str:
    """Return a hash of some JSON values, which is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def derive(seed: int, *names: str | int) -> int:
    """Return a seed for one named use. It fits a signed 32-bit integer, which every library accepts."""
    return int(digest(seed, *names), 16) % 2**31


def generator(seed: int, *names: str | int) -> np.random.Generator:
    """Return a random generator for one named use."""
    return np.random.default_rng(derive(seed, *names))
