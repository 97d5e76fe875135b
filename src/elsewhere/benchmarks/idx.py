"""The files of MNIST and its relatives: found in a folder or downloaded, and verified."""

import gzip
import hashlib
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.types import Array

FILES = (
    "train-images-idx3-ubyte",
    "t10k-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-labels-idx1-ubyte",
)
IMAGES = 70_000


@dataclass(frozen=True)
class Source:
    """Where a data set in MNIST's format is kept and downloaded from, and how it is verified.

    Attributes:
        md5s: the sums of the unpacked FILES, since mirrors compress them differently.
        of_archives: the sums are those of the archives, since no others are published. Downloads are then
            held to those, and local files to the format alone.
    """

    folder: str
    url: str
    md5s: tuple[str, ...]
    of_archives: bool = False

    def load(self, data_dir: Path) -> tuple[Array, Array]:
        """All images `[n, 28, 28]` and labels, training and test sets together."""
        folder = data_dir / self.folder / "raw"
        arrays = [self._array(folder, name, md5) for name, md5 in zip(FILES, self.md5s, strict=True)]
        images, labels = np.concatenate(arrays[:2]), np.concatenate(arrays[2:])
        if len(images) != len(labels):
            raise InputError(f"{folder} has {len(images)} images but {len(labels)} labels.")
        return images, labels.astype(np.int64)

    def is_in(self, data_dir: Path) -> bool:
        return all(_path(data_dir / self.folder / "raw", name).exists() for name in FILES)

    def _array(self, folder: Path, name: str, md5: str) -> Array:
        path = _path(folder, name)
        of_archive, of_content = (md5, None) if self.of_archives else (None, md5)

        def read(file: Path) -> Array | None:
            return _verified(file.read_bytes(), of_content)

        if not path.exists():
            from elsewhere.benchmarks.downloads import download

            by_hand = f"Put a copy of {name}.gz in {folder}, or name another folder with --data-dir."
            download(f"{self.url}{name}.gz", path, by_hand, of_archive, lambda file: read(file) is not None)
        array = read(path)
        if array is None:
            raise InputError(f"{path} is damaged, or is not {self.folder}'s. Delete it to download it again.")
        return array


def _path(folder: Path, name: str) -> Path:
    return folder / name if (folder / name).exists() else folder / f"{name}.gz"


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def _verified(content: bytes, md5: str | None) -> Array | None:
    """The array in an IDX file, compressed or not, or None if it is not the expected one."""
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        if not content.startswith(b"\0\0\x08") or md5 not in (None, _md5(content)):
            return None
        shape = struct.unpack_from(f">{content[3]}I", content, 4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, zlib.error, struct.error):
        return None


MNIST = Source(
    "MNIST",
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    (
        "6bbc9ace898e44ae57da46a324031adb",
        "2646ac647ad5339dbf082846283269ea",
        "a25bea736e30d166cdddb491f175f624",
        "27ae3e4e09519cfbb04c329615203637",
    ),
)
FASHION = Source(
    "FashionMNIST",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    (
        "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "8181f5470baa50b63fa0f6fddb340f0a",
        "9018921c3c673c538a1fc5bad174d6f9",
        "15d484375f8d13e6eb1aabb0c3f46965",
    ),
)
KMNIST = Source(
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
