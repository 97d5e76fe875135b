"""The model folder: `model.json`, and the weights."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from elsewhere.baselines.linear import FittedLinear
from elsewhere.baselines.trees import TREES_FILE, FittedTrees
from elsewhere.core.errors import InputError
from elsewhere.core.examples import BACKBONE_FILE, WEIGHTS_FILE, Predictor
from elsewhere.core.files import atomically, read_json, require_unused, write_json
from elsewhere.core.types import Json

if TYPE_CHECKING:
    from torch import nn

    from elsewhere.vision.lens import Lens

MODEL_FILE = "model.json"
MODEL_FILES = (MODEL_FILE, WEIGHTS_FILE, TREES_FILE, BACKBONE_FILE)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_folder(folder: Path, description: Json, predictor: Predictor, lens: "Lens | None") -> None:
    require_unused(folder)
    with atomically(folder) as draft:
        draft.mkdir()
        parts = {"predictor": predictor.save(draft), "lens": lens and lens.save(draft)}
        files = {path.name: _checksum(path) for path in draft.iterdir()}
        write_json(draft / MODEL_FILE, {**description, **parts, "files": files})


def read_folder(folder: Path, encoder: "nn.Module | None") -> tuple[Json, Predictor, "Lens | None"]:
    """Read a model folder, or the one inside a run folder."""
    if (folder / "model" / MODEL_FILE).is_file():
        folder /= "model"
    if not (folder / MODEL_FILE).is_file():
        raise InputError(f"There is no model in {folder}. Give a folder that fit or compare wrote.")
    description = read_json(folder / MODEL_FILE)
    for name, checksum in description["files"].items():
        path = folder / Path(name).name
        if not path.is_file() or _checksum(path) != checksum:
            raise InputError(f"{path} is missing or damaged. Copy the model folder again.")
    config, lens = description["predictor"], None
    if description["lens"]:
        from elsewhere.vision.lens import Lens

        lens = Lens.load(folder, description["lens"])
        encoder = encoder if lens.tuned is None else lens.tuned
    if config["kind"] == "network":
        from elsewhere.networks.network import FittedNetwork  # only networks wait for PyTorch

        return description, FittedNetwork.load(folder, config, encoder), lens
    if config["kind"] == "ensemble":
        from elsewhere.networks.ensemble import Ensemble

        return description, Ensemble.load(folder, config, encoder), lens
    kinds: dict[str, type[FittedLinear | FittedTrees]] = {"linear": FittedLinear, "trees": FittedTrees}
    return description, kinds[config["kind"]].load(folder), lens
