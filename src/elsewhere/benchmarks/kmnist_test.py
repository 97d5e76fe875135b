"""KMNIST's 10,000 test images alone, in its makers' files for NumPy, where the rest is not to be had."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from elsewhere.benchmarks.idx import KMNIST
from elsewhere.core.errors import InputError
from elsewhere.core.types import Array

FOLDER, IMAGES = "kmnist-test", 10_000
SHAPES = {"kmnist-test-imgs.npz": (IMAGES, 28, 28), "kmnist-test-labels.npz": (IMAGES,)}


def is_in(data_dir: Path) -> bool:
    return all((data_dir / FOLDER / name).exists() for name in SHAPES)


def load(data_dir: Path) -> tuple[Array, Array]:
    if not is_in(data_dir):
        raise InputError(f"Put {' and '.join(SHAPES)} from {KMNIST.url} in {data_dir / FOLDER}.")
    images, labels = (_array(data_dir / FOLDER / name, shape) for name, shape in SHAPES.items())
    return images, labels.astype(np.int64)


def _array(path: Path, shape: tuple[int, ...]) -> Array:
    try:
        with path.open("rb") as file:
            array: Array = np.load(file)["arr_0"]
        if array.shape == shape and array.dtype == np.uint8:
            return array
    except (OSError, EOFError, ValueError, LookupError, zipfile.BadZipFile, zlib.error):
        pass
    raise InputError(f"{path} is damaged, or is not KMNIST's.")
