"""CIFAR-10, from the official binary files or from folders `{train,test}/class/image`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from elsewhere.benchmarks import archives
from elsewhere.core.errors import InputError
from elsewhere.core.progress import bar
from elsewhere.core.types import Array
from elsewhere.io.folders import CLASS, FILE, labelled_files

Labelled: TypeAlias = tuple[Array, Array]

FOLDER, BINARY_FOLDER = "CIFAR10", "cifar-10-batches-bin"
URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
MD5 = "c32a1d4ab5d03f1284b67883e8d87530"
BATCHES = {"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "test": ["test_batch.bin"]}
CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
SHAPE, PUBLISHED = (3, 32, 32), 60_000


def is_in(data_dir: Path) -> bool:
    return (data_dir / BINARY_FOLDER).is_dir() or (data_dir / FOLDER).is_dir()


def install(data_dir: Path, sources: Sequence[Path]) -> None:
    if sources or not (data_dir / BINARY_FOLDER).is_dir():
        by_hand = "Get CIFAR-10's binary version, and run: elsewhere prepare cross-lines --from ARCHIVE"
        archives.install(data_dir / FOLDER, sources, [URL], by_hand, _arrange, MD5)


def load(data_dir: Path, progress: bool) -> tuple[Labelled, Labelled, tuple[str, ...]]:
    """The training and the test images as bytes, and notes."""
    install(data_dir, ())
    folder = data_dir / BINARY_FOLDER if (data_dir / BINARY_FOLDER).is_dir() else data_dir / FOLDER
    if (folder / "train").is_dir():
        training, test = (_from_images(folder / part, progress) for part in BATCHES)
        notes = [
            "CIFAR-10 was read from image files. If they are JPEG, they differ from the official pixels."
        ]
    else:
        (training, test), notes = (_from_batches(folder, names) for names in BATCHES.values()), []
    if (count := len(training[1]) + len(test[1])) != PUBLISHED:
        notes.append(f"This copy has {count:,} images, and the published CIFAR-10 has {PUBLISHED:,}.")
    return training, test, tuple(notes)


def _arrange(roots: Sequence[Path], target: Path) -> None:
    for names in ([name for part in BATCHES.values() for name in part], list(BATCHES)):
        for path in (path for root in roots for path in sorted(root.rglob(names[-1]))):
            if "__MACOSX" not in path.parts and all(path.with_name(name).exists() for name in names):
                for name in names:
                    archives.place(path.with_name(name), target / name)
                for name in (name for name in names if name not in BATCHES):
                    _from_batches(target, [name])
                return
    raise InputError(
        "These files hold neither CIFAR-10's binary batches nor folders train and test of images. The "
        "Python version is pickled, and is not read."
    )


def _from_batches(folder: Path, names: Sequence[str]) -> Labelled:
    """Read binary batches, in which each record is a label's byte and then the pixels."""
    parts, size = [], 1 + int(np.prod(SHAPE))
    for name in names:
        content = np.fromfile(folder / name, np.uint8)
        if len(content) == 0 or len(content) % size or content[::size].max() >= len(CLASSES):
            raise InputError(f"{name} is cut off, or is not CIFAR-10's. Get a new copy.")
        parts.append(content.reshape(-1, size))
    records = np.concatenate(parts)
    return records[:, 1:].reshape(-1, *SHAPE), records[:, 0].astype(np.int64)


def _from_images(folder: Path, progress: bool) -> Labelled:
    from elsewhere.io.decoding import decode  # slow to import

    table = labelled_files([folder])[0]
    labels = sorted(set(table[CLASS]), key=str.lower)
    if [label.lower() for label in labels] not in (CLASSES, list("0123456789")):
        raise InputError(f"{folder} must have a folder for each of {', '.join(CLASSES)}.")
    x = np.empty((len(table), *SHAPE), np.uint8)
    with bar(f"Reading {len(x):,} images", progress) as tell:
        for row, file in enumerate(table[FILE]):
            if (image := decode(file, whole=True)).size != SHAPE[1:]:
                raise InputError(f"{file} is not 32 pixels square, as CIFAR-10's images are.")
            x[row] = np.asarray(image).transpose(2, 0, 1)
            tell(row / len(x))
    return x, table[CLASS].map(labels.index).to_numpy(np.int64)
