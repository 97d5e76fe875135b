"""Generated and public data sets, by name."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from elsewhere.core.errors import InputError, unknown
from elsewhere.core.files import as_path
from elsewhere.core.seeds import generator
from elsewhere.core.types import AnyPath, Array
from elsewhere.data.benchmarks import cifar, digits, photo_sets, stand_ins
from elsewhere.data.benchmarks import cifar as lines
from elsewhere.data.benchmarks import digits as idx
from elsewhere.data.benchmarks import digits as kmnist_test
from elsewhere.data.benchmarks import generated as linear
from elsewhere.data.dataset import Data


@dataclass(frozen=True)
class Benchmark:
    """A benchmark's entry in the catalogue: how to get its files, and how to build its data.

    Attributes:
        make: takes the data folder, a seed, whether to show progress, and any of the `options`.
        install: takes the data folder and the user's archives or folders, and downloads if there are none.
        is_in: whether a data folder has its files.
        stand_in: makes the same domains from a few generated images. It takes the options.
        images: how many the real one has, in all its domains.
        needs_archive: there is no address to download it from.
    """

    about: str
    make: Callable[..., Data]
    options: tuple[str, ...] = ()
    install: Callable[[Path, Sequence[Path]], None] | None = None
    is_in: Callable[[Path], bool] = lambda _: True
    stand_in: Callable[..., Data] | None = None
    images: int = 0
    needs_archive: bool = False


def _from_images(
    about: str, source: idx.Source, make: Callable[[Array, Array, np.random.Generator], Data]
) -> Benchmark:
    return Benchmark(
        about,
        lambda folder, seed, _: make(*source.load(folder), generator(seed, "benchmark")),
        is_in=source.is_in,
        stand_in=partial(stand_ins.digits, make),
        images=3 * digits.CS_ROWS if make is digits.covariate_shift else idx.IMAGES,
    )


def _linear(about: str, example: int, scrambled: bool) -> Benchmark:
    make = partial(linear.unit_test, example, scrambled)
    if scrambled:
        about += ", with the columns rotated"
    return Benchmark(
        about, lambda folder, seed, _, **options: make(seed, **options), ("environments", "rows", "oracle")
    )


def _lines(about: str, make: Callable[..., Data], *options: str) -> Benchmark:
    def build(folder: Path, seed: int, progress: bool, **given: int) -> Data:
        training, test, notes = cifar.load(folder, progress)
        return replace(make(training, test, generator(seed, "benchmark"), **given), notes=notes)

    stand_in = partial(stand_ins.lines, make)
    return Benchmark(about, build, options, cifar.install, cifar.is_in, stand_in, cifar.PUBLISHED)


def _photos(of: photo_sets.Photos) -> Benchmark:
    stand_in = partial(stand_ins.photos, of.domains)
    return Benchmark(of.about, of.load, (), of.install, of.is_in, stand_in, of.images, not of.urls)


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
    "cs-kmnist-reduced": Benchmark(
        "The same from its 10,000 test images alone",
        lambda folder, seed, _: digits.covariate_shift(
            *kmnist_test.load(folder), generator(seed, "benchmark")
        ),
        is_in=kmnist_test.is_in,
        stand_in=partial(stand_ins.digits, digits.covariate_shift),
        images=kmnist_test.KMNIST_TEST_IMAGES,
    ),
    "colored-mnist": _from_images(
        "Noisy labels, and a colour that reverses in one domain", idx.MNIST, digits.colored
    ),
    "rotated-mnist": _from_images("MNIST turned by 0 to 75 degrees", idx.MNIST, digits.rotated),
    "cross-lines": _lines("CIFAR-10 with lines that hint at the class, tested without them", lines.cross),
    "vertical-line": _lines("CIFAR-10 with a line whose brightness changes", lines.vertical, "brightness"),
    **{name: _photos(each) for name, each in photo_sets.PHOTOS.items()},
    **{
        f"linear-{example}{suffix}": _linear(about, example, bool(suffix))
        for example, about in _LINEAR.items()
        for suffix in ("", "s")
    },
}


def benchmark(
    name: str, *, data_dir: AnyPath | None = None, seed: int = 0, progress: bool = True, **options: int
) -> Data:
    """Load a standard data set of domain generalization, ready for `compare` or `fit`.

    The `linear-*` ones are generated. MNIST, its relatives and CIFAR-10 are downloaded on first use. Photos
    need `elsewhere prepare` first.

    Args:
        name: one of those that `elsewhere list benchmarks` gives.
        data_dir: where its files are kept. Default: `ELSEWHERE_DATA`, or else the user's cache folder.
        seed: draws the data itself. A study's seed does not change it.
        progress: show a bar on standard error while images are read.
        **options: `environments`, `rows` and `oracle`, for `linear-*`; `brightness`, for `vertical-line`.

    >>> import elsewhere as ew
    >>> data = ew.benchmark("linear-2", environments=2, rows=100)
    >>> data.domains, data.x.shape
    (('E0', 'E1', 'test-E0', 'test-E1'), (400, 10))
    """
    if name not in BENCHMARKS:
        raise unknown("benchmark", name, BENCHMARKS)
    for option in options.keys() - BENCHMARKS[name].options:
        raise unknown(f"option of {name}:", option, BENCHMARKS[name].options)
    return replace(BENCHMARKS[name].make(_folder(data_dir), seed, progress, **options), name=name)


def prepare(name: str, sources: Sequence[AnyPath], data_dir: AnyPath | None) -> Data:
    """Install a benchmark's files from `sources`, or download them if there are none, and load it."""
    if name in BENCHMARKS and (install := BENCHMARKS[name].install):
        install(_folder(data_dir), [as_path(source) for source in sources])
    elif name in BENCHMARKS and sources:
        raise InputError(
            f"{name} takes no --from. For a copy of its files, name their folder with --data-dir."
        )
    return benchmark(name, data_dir=data_dir)


def lacking(name: str, data_dir: AnyPath | None) -> str | None:
    """The command that gets a benchmark's files, or None if they are there."""
    if BENCHMARKS[name].is_in(_folder(data_dir)):
        return None
    command = f"elsewhere prepare {name}"
    if BENCHMARKS[name].needs_archive:
        command += " --from ARCHIVE"
    if data_dir:
        command += f" --data-dir {shlex.quote(str(data_dir))}"
    return command


def _folder(data_dir: AnyPath | None) -> Path:
    return as_path(data_dir or os.environ.get("ELSEWHERE_DATA") or user_cache_path("elsewhere"))
