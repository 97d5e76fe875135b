"""Data that needs no files: the linear unit tests, the demo's clinics, and stand-ins for benchmarks.

- The linear unit tests are those of Aubin et al., with the constants behind the published figures.
- The demo's patients are made up on the premise of the bottleneck methods. A faint cause tells everything,
  beside a loud shortcut that holds at three clinics and fails at the fourth.
- A stand-in has a benchmark's domains but only a few generated images, so that an experiment can be tried or
  timed without the files. Unless `full_size` is given, its images are as small as they can be.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from elsewhere.core.errors import require_count
from elsewhere.core.reproducibility import generator
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data, Protocol
from elsewhere.data.schema import Schema
from elsewhere.targets import Classification, Regression

TARGET, DOMAIN = "ill", "clinic"
PATIENTS = 300

DIMENSIONS = 5  # of the invariant columns, and of the spurious ones

# Draws the invariant columns, the spurious columns and the target of n rows of an environment.
Sampler = Callable[[int, int], tuple[Array, Array, Array]]

SMALL_SIDE = 8


def assemble(domains: Mapping[str, tuple[Array, Array]], n_classes: int, protocol: Protocol) -> Data:
    """Return `Data` from the inputs and targets of each domain. `n_classes` is 0 for a regression.

    The inputs are used as they are, since their scales are part of each problem.
    """
    inputs, targets = zip(*domains.values(), strict=True)
    x = np.concatenate(inputs)
    return Data(
        x,
        np.concatenate(targets).astype(np.int64 if n_classes else np.float64),
        np.arange(len(domains)).repeat([len(y) for y in targets]),
        tuple(domains),
        Classification(tuple(range(n_classes))) if n_classes else Regression(),
        Schema().with_array(x),
        protocol=protocol,
    )


def unit_test(
    example: int, scrambled: bool, seed: int, environments: int = 3, rows: int = 10_000, oracle: int = False
) -> Data:
    """Generate the data of example 1, 2 or 3.

    Each environment has a test domain, in which the spurious columns are shuffled across rows. For the
    `oracle`, they are shuffled in training too. `scrambled` rotates the columns.
    """
    require_count("environments", environments, 2)
    require_count("rows", rows, 2)
    rng = generator(seed, "linear", example)
    sample = (_causes_and_effects, _cows_and_camels, _small_margin)[example - 1](environments, rng)
    rotation = np.eye(2 * DIMENSIONS)
    if scrambled:
        from scipy.stats import ortho_group  # slow to import

        rotation = ortho_group.rvs(2 * DIMENSIONS, random_state=generator(seed, "rotation"))
    domains = {}
    for prefix in ("", "test-"):
        for environment in range(environments):
            invariant, spurious, y = sample(environment, rows)
            if prefix or oracle:
                spurious = (rng if prefix else generator(seed, "oracle", environment)).permutation(spurious)
            x = np.hstack([invariant, spurious]) @ rotation
            domains[f"{prefix}E{environment}"] = x.astype(np.float32), y
    protocol = Protocol(reserved=tuple(domains)[environments:], encoder="linear", standardise_target=False)
    return assemble(domains, 0 if example == 1 else 2, protocol)


class Clinic(NamedTuple):
    """Describes one clinic of the demo.

    Attributes:
        habit: how far it turns its scanner up for the ill, in standard deviations of a reading.
        drift: how much too high its second test reads.
    """

    name: str
    habit: float
    drift: float


KNOWN = (Clinic("north", 3, 2), Clinic("south", 2, -2), Clinic("east", 1, 0), Clinic("west", -1, 0))
NEW = Clinic("harbour", 0, 10)


def table(*clinics: Clinic) -> pd.DataFrame:
    """Return the patients of these clinics, who are the same at every call."""
    return pd.concat(map(_patients, clinics), ignore_index=True).round(1)


def digits_stand_in(make: Callable[..., Data], full_size: bool) -> Data:
    """Return what a benchmark's `make` builds from generated images like MNIST's."""
    side = 28 if full_size else SMALL_SIDE
    return make(*_images(240, 10, (side, side)), generator(0, "stand-in"))


def cifar_stand_in(make: Callable[..., Data], full_size: bool, **options: int) -> Data:
    """Return what a benchmark's `make` builds from generated images like CIFAR-10's, at their size."""
    x, y = _images(120, 10, (3, 32, 32))
    return make((x[:90], y[:90]), (x[90:], y[90:]), generator(0, "stand-in"), **options)


def photos_stand_in(domains: Sequence[str], full_size: bool) -> Data:
    """Return twenty generated images of three classes for each of the named domains."""
    side = 224 if full_size else SMALL_SIDE
    x, y = _images(20 * len(domains), 3, (3, side, side))
    parts = np.array_split(np.arange(len(y)), len(domains))
    return assemble({name: (x[r], y[r]) for name, r in zip(domains, parts, strict=True)}, 3, Protocol())


def _causes_and_effects(environments: int, rng: np.random.Generator) -> Sampler:
    """Return example 1: a regression whose noise varies by environment, and leaks into the effects."""
    to_target, to_effects = rng.standard_normal((2, DIMENSIONS, DIMENSIONS)) / DIMENSIONS
    deviations = [0.1, 1.5, 2.0, *10 ** rng.uniform(-2, 1, environments)]

    def sample(environment: int, n: int) -> tuple[Array, Array, Array]:
        causes, noise = rng.normal(0, deviations[environment], (2, n, DIMENSIONS))
        parts = causes @ to_target + noise
        return causes, parts @ to_effects + rng.standard_normal((n, DIMENSIONS)), parts.sum(1)

    return sample


def _cows_and_camels(environments: int, rng: np.random.Generator) -> Sampler:
    """Return example 2: the animal decides the label, but its background is a hundred times louder."""
    at_home = [0.95, 0.97, 0.99, *rng.uniform(0.9, 1, environments)]
    cows = [0.3, 0.5, 0.7, *rng.uniform(0.3, 0.7, environments)]

    def sample(environment: int, n: int) -> tuple[Array, Array, Array]:
        animal = np.where(rng.random((n, 1)) < cows[environment], 1, -1)
        ground = np.where(rng.random((n, 1)) < at_home[environment], animal, -animal)
        noise = rng.normal(0, 0.1**0.5, (2, n, DIMENSIONS))
        invariant = (animal + noise[0]) * 1e-2
        return invariant, ground + noise[1], invariant.sum(1) > 0

    return sample


def _small_margin(environments: int, rng: np.random.Generator) -> Sampler:
    """Return example 3: a small margin that holds everywhere, beside a large one that is redrawn."""
    shortcuts = rng.standard_normal((environments, DIMENSIONS))

    def sample(environment: int, n: int) -> tuple[Array, Array, Array]:
        y = rng.permutation(n) % 2
        sign, noise = 1 - 2 * y[:, None], rng.normal(0, 0.1, (2, n, DIMENSIONS))
        return 0.1 * sign + noise[0], shortcuts[environment] * sign + noise[1], y

    return sample


def _patients(clinic: Clinic) -> pd.DataFrame:
    """Return one clinic's patients. The gap between their two tests shows who is ill."""
    rng = generator(0, "clinics", clinic.name)
    sign = rng.choice([-1, 1], PATIENTS)
    first = rng.normal(50, 10, PATIENTS)
    tests = {"first_test": first, "second_test": first + rng.normal(10 * sign + clinic.drift, 3.5)}
    scanner = {
        name: rng.normal(100 + 5 * clinic.habit * sign, 5) for name in ("brightness", "contrast", "exposure")
    }
    return pd.DataFrame({DOMAIN: clinic.name, **tests, **scanner, TARGET: np.where(sign > 0, "yes", "no")})


def _images(count: int, classes: int, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Generate images and labels. Each class has its own pixels lit, at random brightnesses."""
    rng, y = generator(0, "images"), np.arange(count) % classes
    lit = rng.random((classes, *shape)) < 0.5
    return lit[y] * rng.integers(256, size=(count, *shape), dtype=np.uint8), y
