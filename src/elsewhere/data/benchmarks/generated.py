"""The linear unit tests of Aubin et al., with the constants behind the published figures.

The demo's made-up patients, with a shortcut that holds at three clinics and fails at the fourth.

They are built on the premise of the bottleneck methods: a cause that tells all, but faintly, beside a loud
shortcut whose strength varies.

From generated domains to `Data`.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from elsewhere.core.errors import require_count
from elsewhere.core.seeds import generator
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data, Protocol
from elsewhere.data.schema import Schema
from elsewhere.targets import Classification, Regression


def assemble(domains: Mapping[str, tuple[Array, Array]], n_classes: int, protocol: Protocol) -> Data:
    """The inputs are used as they are, since their scales are part of each problem."""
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


TARGET, DOMAIN = "ill", "clinic"
PATIENTS = 300


class Clinic(NamedTuple):
    name: str
    habit: float  # how far it turns its scanner up for the ill, in standard deviations of a reading
    drift: float  # how much too high its second test reads


KNOWN = (Clinic("north", 3, 2), Clinic("south", 2, -2), Clinic("east", 1, 0), Clinic("west", -1, 0))
NEW = Clinic("harbour", 0, 10)


def table(*clinics: Clinic) -> pd.DataFrame:
    """The patients of these clinics, the same at every call."""
    return pd.concat(map(_patients, clinics), ignore_index=True).round(1)


def _patients(clinic: Clinic) -> pd.DataFrame:
    rng = generator(0, "clinics", clinic.name)
    sign = rng.choice([-1, 1], PATIENTS)
    first = rng.normal(50, 10, PATIENTS)
    tests = {"first_test": first, "second_test": first + rng.normal(10 * sign + clinic.drift, 3.5)}
    scanner = {
        name: rng.normal(100 + 5 * clinic.habit * sign, 5) for name in ("brightness", "contrast", "exposure")
    }
    return pd.DataFrame({DOMAIN: clinic.name, **tests, **scanner, TARGET: np.where(sign > 0, "yes", "no")})


DIMENSIONS = 5

# Draws the invariant columns, the spurious columns and the target of n rows of an environment.
Sampler = Callable[[int, int], tuple[Array, Array, Array]]


def causes_and_effects(environments: int, rng: np.random.Generator) -> Sampler:
    """Example 1: a regression whose noise varies by environment, and leaks into the target's effects."""
    to_target, to_effects = rng.standard_normal((2, DIMENSIONS, DIMENSIONS)) / DIMENSIONS
    deviations = [0.1, 1.5, 2.0, *10 ** rng.uniform(-2, 1, environments)]

    def sample(environment: int, n: int) -> tuple[Array, Array, Array]:
        causes, noise = rng.normal(0, deviations[environment], (2, n, DIMENSIONS))
        parts = causes @ to_target + noise
        return causes, parts @ to_effects + rng.standard_normal((n, DIMENSIONS)), parts.sum(1)

    return sample


def cows_and_camels(environments: int, rng: np.random.Generator) -> Sampler:
    """Example 2: the animal decides the label, but its background is a hundred times louder."""
    at_home = [0.95, 0.97, 0.99, *rng.uniform(0.9, 1, environments)]
    cows = [0.3, 0.5, 0.7, *rng.uniform(0.3, 0.7, environments)]

    def sample(environment: int, n: int) -> tuple[Array, Array, Array]:
        animal = np.where(rng.random((n, 1)) < cows[environment], 1, -1)
        ground = np.where(rng.random((n, 1)) < at_home[environment], animal, -animal)
        noise = rng.normal(0, 0.1**0.5, (2, n, DIMENSIONS))
        invariant = (animal + noise[0]) * 1e-2
        return invariant, ground + noise[1], invariant.sum(1) > 0

    return sample


def small_margin(environments: int, rng: np.random.Generator) -> Sampler:
    """Example 3: a small margin that holds everywhere, beside a large one that each environment redraws."""
    shortcuts = rng.standard_normal((environments, DIMENSIONS))

    def sample(environment: int, n: int) -> tuple[Array, Array, Array]:
        y = rng.permutation(n) % 2
        sign, noise = 1 - 2 * y[:, None], rng.normal(0, 0.1, (2, n, DIMENSIONS))
        return 0.1 * sign + noise[0], shortcuts[environment] * sign + noise[1], y

    return sample


EXAMPLES = {1: causes_and_effects, 2: cows_and_camels, 3: small_margin}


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
    sample = EXAMPLES[example](environments, rng)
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
