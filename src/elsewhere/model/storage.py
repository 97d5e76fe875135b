"""The model folder: `model.json`, and the weights."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from elsewhere.core.errors import InputError
from elsewhere.core.examples import BACKBONE_FILE, WEIGHTS_FILE, Predictor
from elsewhere.core.files import atomically, drafts, read_json, require_unused, write_json
from elsewhere.core.types import Json
from elsewhere.learners.linear import FittedLinear
from elsewhere.learners.trees import TREES_FILE, FittedTrees

if TYPE_CHECKING:
    from torch import nn

    from elsewhere.features.vision.embedder import Embedder

MODEL_FILE = "model.json"
MODEL_FILES = (MODEL_FILE, WEIGHTS_FILE, TREES_FILE, BACKBONE_FILE)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_folder(folder: Path, description: Json, predictor: Predictor, lens: "Embedder | None") -> None:
    require_unused(folder)
    with atomically(folder) as draft:
        draft.mkdir()
        described, backbone = lens.dump() if lens else (None, None)
        if backbone:
            (draft / BACKBONE_FILE).write_bytes(backbone)
        parts = {"predictor": predictor.save(draft), "lens": described}
        files = {path.name: _checksum(path.read_bytes()) for path in draft.iterdir()}
        write_json(draft / MODEL_FILE, {**description, **parts, "files": files})


def read_folder(folder: Path, encoder: "nn.Module | None") -> tuple[Json, Predictor, "Embedder | None"]:
    """Read a model folder, or the one inside a run folder."""
    if (folder / "model" / MODEL_FILE).is_file():
        folder /= "model"
    if not (folder / MODEL_FILE).is_file():
        raise InputError(f"There is no model in {folder}. Give a folder that fit or compare wrote.")
    description, files = _read_files(folder)
    config, lens = description["predictor"], None
    if description["lens"]:
        from elsewhere.features.vision.embedder import Embedder

        lens = Embedder.restore(description["lens"], files.get(BACKBONE_FILE))
        encoder = encoder if lens.tuned is None else lens.tuned
    if config["kind"] == "network":
        from elsewhere.networks.network import FittedNetwork  # only networks wait for PyTorch

        return description, FittedNetwork.load(files, config, encoder), lens
    if config["kind"] == "ensemble":
        from elsewhere.networks.ensemble import Ensemble

        return description, Ensemble.load(files, config, encoder), lens
    kinds: dict[str, type[FittedLinear | FittedTrees]] = {"linear": FittedLinear, "trees": FittedTrees}
    return description, kinds[config["kind"]].load(files), lens


def _read_files(folder: Path) -> tuple[Json, dict[str, bytes]]:
    """The description and the other files' content, all of one model even while a rerun replaces it.

    A rerun replaces `model.json` first. So if a file does not match, either the description has changed
    since it was read, or the right file is still in the rerun's draft.
    """
    while True:
        version = _version(folder / MODEL_FILE)
        description = read_json(folder / MODEL_FILE)
        files = {}
        for name, checksum in description["files"].items():
            for content in _copies(folder, Path(name).name):
                if _checksum(content) == checksum:
                    files[name] = content
                    break
        damaged = [name for name in description["files"] if name not in files]
        if not damaged:
            return description, files
        if _version(folder / MODEL_FILE) == version:
            raise InputError(f"{folder / damaged[0]} is missing or damaged. Copy the model folder again.")


def _copies(folder: Path, name: str) -> Iterator[bytes]:
    """A file's content in the folder, in any draft, and in the folder again, in case it has just moved."""
    for place in (folder, *drafts(folder.resolve().parent), folder):
        with suppress(FileNotFoundError):
            if (place / name).is_file():
                yield (place / name).read_bytes()


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_ctime_ns
