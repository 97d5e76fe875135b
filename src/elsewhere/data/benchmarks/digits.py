"""The benchmarks that tint or turn images like MNIST's, and the files from which those images come."""

import gzip
import hashlib
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.phrasing import option
from elsewhere.core.types import Array
from elsewhere.data.benchmarks.downloads import download
from elsewhere.data.benchmarks.generated import assemble
from elsewhere.data.dataset import Data, Protocol
from elsewhere.data.tables.packed_files import DAMAGE

FILES = (
    "train-images-idx3-ubyte",
    "t10k-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-labels-idx1-ubyte",
)
IMAGES = 70_000


KMNIST_TEST_FOLDER, KMNIST_TEST_IMAGES = "kmnist-test", 10_000
KMNIST_TEST_SHAPES = {
    "kmnist-test-imgs.npz": (KMNIST_TEST_IMAGES, 28, 28),
    "kmnist-test-labels.npz": (KMNIST_TEST_IMAGES,),
}


# The colour of each class in CS-CMNIST.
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


@dataclass(frozen=True)
class DigitFiles:
    """Says where a data set in MNIST's format is kept and downloaded from, and how it is verified.

    Attributes:
        md5s: the checksums of the unpacked `FILES`, since mirrors compress them differently.
        of_archives: whether the checksums are those of the compressed files, as no others are published. A
            download is then held to them, and a local file only to the format.
    """

    folder: str
    url: str
    md5s: tuple[str, ...]
    of_archives: bool = False

    def load(self, data_dir: Path) -> tuple[Array, Array]:
        """Return all the images `[n, 28, 28]` and labels, the training and test sets together."""
        folder = data_dir / self.folder / "raw"
        arrays = [self._array(folder, name, md5) for name, md5 in zip(FILES, self.md5s, strict=True)]
        images, labels = np.concatenate(arrays[:2]), np.concatenate(arrays[2:])
        if len(images) != len(labels):
            raise InputError(f"{folder} has {len(images)} images but {len(labels)} labels.")
        return images, labels.astype(np.int64)

    def is_in(self, data_dir: Path) -> bool:
        """Tell whether a data folder has all four files."""
        return all(_path(data_dir / self.folder / "raw", name).exists() for name in FILES)

    def _array(self, folder: Path, name: str, md5: str) -> Array:
        """Return the array in one of the files, which is downloaded if it is absent."""
        path = _path(folder, name)
        of_archive, of_content = (md5, None) if self.of_archives else (None, md5)

        def read(file: Path) -> Array | None:
            return _verified(file.read_bytes(), of_content)

        if not path.exists():
            by_hand = (
                f"Put a copy of {name}.gz in {folder}, or name another folder with {option('data_dir')}."
            )
            download(f"{self.url}{name}.gz", path, by_hand, of_archive, lambda file: read(file) is not None)
        array = read(path)
        if array is None:
            raise InputError(f"{path} is damaged, or is not {self.folder}'s. Delete it to download it again.")
        return array


MNIST = DigitFiles(
    "MNIST",
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    (
        "6bbc9ace898e44ae57da46a324031adb",
        "2646ac647ad5339dbf082846283269ea",
        "a25bea736e30d166cdddb491f175f624",
        "27ae3e4e09519cfbb04c329615203637",
    ),
)
FASHION = DigitFiles(
    "FashionMNIST",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    (
        "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "8181f5470baa50b63fa0f6fddb340f0a",
        "9018921c3c673c538a1fc5bad174d6f9",
        "15d484375f8d13e6eb1aabb0c3f46965",
    ),
)
KMNIST = DigitFiles(
    "KMNIST",
    "https://codh.rois.ac.jp/kmnist/dataset/kmnist/",
    (
        "bdb82020997e1d708af4cf47b453dcf7",
        "5c965bf0a639b31b8f53240b1b52f4d7",
        "e144d726b3acfaa3e44228e80efcd344",
        "7320c461ea6c1c855c0b718fb2a4b134",
    ),
    of_archives=True,
)


def has_kmnist_test(data_dir: Path) -> bool:
    """Tell whether a data folder has the NumPy files of KMNIST's test set."""
    return all((data_dir / KMNIST_TEST_FOLDER / name).exists() for name in KMNIST_TEST_SHAPES)


def load_kmnist_test(data_dir: Path) -> tuple[Array, Array]:
    """Return KMNIST's 10,000 test images and their labels, for use where the rest cannot be had."""
    if not has_kmnist_test(data_dir):
        raise InputError(
            f"Put {' and '.join(KMNIST_TEST_SHAPES)} from {KMNIST.url} in {data_dir / KMNIST_TEST_FOLDER}."
        )
    images, labels = (
        _kmnist_array(data_dir / KMNIST_TEST_FOLDER / name, shape)
        for name, shape in KMNIST_TEST_SHAPES.items()
    )
    return images, labels.astype(np.int64)


def _deal(n_rows: int, n_domains: int, rng: np.random.Generator) -> list[Array]:
    """Deal the rows out at random, and return those of each domain."""
    return np.array_split(rng.permutation(n_rows), n_domains)


def _path(folder: Path, name: str) -> Path:
    """Return the path of a file as it is kept, unpacked or else compressed."""
    return folder / name if (folder / name).exists() else folder / f"{name}.gz"


def _verified(content: bytes, md5: str | None) -> Array | None:
    """Return the array in an IDX file, compressed or not, or None if it is not the expected one."""
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        found = hashlib.md5(content, usedforsecurity=False).hexdigest()
        if not content.startswith(b"\0\0\x08") or md5 not in (None, found):
            return None
        shape = struct.unpack_from(f">{content[3]}I", content, 4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except (*DAMAGE, IndexError, struct.error):
        return None


def _kmnist_array(path: Path, shape: tuple[int, ...]) -> Array:
    """Return the array in one of KMNIST's NumPy files, or refuse it if it has another shape or type."""
    with suppress(*DAMAGE, LookupError), path.open("rb") as file:
        array: Array = np.load(file)["arr_0"]
        if array.shape == shape and array.dtype == np.uint8:
            return array
    raise InputError(f"{path} is damaged, or is not KMNIST's.")
