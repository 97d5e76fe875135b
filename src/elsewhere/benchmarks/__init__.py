"""Generated and public data sets, by name."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pooch

from elsewhere.benchmarks import digits, idx, linear
from elsewhere.core.errors import unknown
from elsewhere.core.files import as_path
from elsewhere.core.seeds import generator
from elsewhere.core.types import AnyPath, Array
from elsewhere.data.dataset import Data


@dataclass(frozen=True)
class Benchmark:
    """`make` takes the data folder, a seed, and any of the named options."""

    about: str
    make: Callable[..., Data]
    options: tuple[str, ...] = ()


def _from_images(
    about: str, source: idx.Source, make: Callable[[Array, Array, np.random.Generator], Data]
) -> Benchmark:
    return Benchmark(about, lambda folder, seed: make(*source.load(folder), generator(seed, "benchmark")))


def _linear(about: str, example: int, scrambled: bool) -> Benchmark:
    make = partial(linear.unit_test, example, scrambled)
    about += ", with the columns rotated" if scrambled else ""
    return Benchmark(about, lambda folder, seed, **options: make(seed, **options), ("environments", "rows"))


_LINEAR = {
    1: "Linear regression from causes, beside effects of the target",
    2: "Cows and camels: a faint cause beside a loud background",
    3: "A small invariant margin beside a large spurious one",
}
BENCHMARKS = {
    "cs-cmnist": _from_images(
        "MNIST tinted by class, tested on random tints", idx.MNIST, digits.covariate_shift
    ),
    "cs-fashion": _from_images("The same for Fashion-MNIST", idx.FASHION, digits.covariate_shift),
    "cs-kmnist": _from_images("The same for Kuzushiji-MNIST", idx.KMNIST, digits.covariate_shift),
    "colored-mnist": _from_images(
        "Noisy labels, and a colour that reverses in one domain", idx.MNIST, digits.colored
    ),
    "rotated-mnist": _from_images("MNIST turned by 0 to 75 degrees", idx.MNIST, digits.rotated),
    **{
        f"linear-{example}{suffix}": _linear(about, example, bool(suffix))
        for example, about in _LINEAR.items()
        for suffix in ("", "s")
    },
}


def benchmark(name: str, *, data_dir: AnyPath | None = None, seed: int = 0, **options: int) -> Data:
    """Build a benchmark, downloading what it needs.

    Args:
        data_dir: where its files are kept. Default: `ELSEWHERE_DATA`, or else the user's cache folder.
        seed: draws the data itself. A study's seed does not change it.
        options: `environments` and `rows`, for the `linear-*` benchmarks.
    """
    if name not in BENCHMARKS:
        raise unknown("benchmark", name, BENCHMARKS)
    for option in options.keys() - BENCHMARKS[name].options:
        raise unknown(f"option of {name}:", option, BENCHMARKS[name].options)
    folder = as_path(data_dir or os.environ.get("ELSEWHERE_DATA") or pooch.os_cache("elsewhere"))
    return replace(BENCHMARKS[name].make(folder, seed, **options), name=name)
