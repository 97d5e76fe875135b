"""Backbones from timm and Transformers, by name or from a folder. No code of a model's own is run."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import nn

from elsewhere.core.errors import InputError
from elsewhere.core.files import as_path
from elsewhere.core.types import Json
from elsewhere.features.vision.backbone import Backbone, Blueprint
from elsewhere.features.vision.framing import Framing
from elsewhere.tensors.threads import borrowed_generator

TIMM, TRANSFORMERS = "timm", "transformers"
CONFIG = "config.json"
IMPLEMENTATIONS, BUILT_IN = ("_implementation", "_implementation_internal"), ("eager", "sdpa")


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Pretrained backbones need {error.name}. Install it with the vision extra, in elsewhere's "
            "folder: pip install '.[vision]'. For a small network without it, use --encoder compact-cnn."
        ) from error


def names_a_backbone(name: str) -> bool:
    return "/" in name or (as_path(name) / CONFIG).is_file() or bool(library(TIMM).is_model(name))


def pretrained(name: str) -> Backbone:
    timm, folder = library(TIMM), as_path(name)
    try:
        with borrowed_generator():
            if not folder.is_dir() and "/" not in name:
                return _from_timm(name, timm.create_model(name, pretrained=True, num_classes=0), {})
            if folder.is_dir() or name.startswith(("/", ".", "~")):
                name, source, config_file = folder.resolve().name, str(folder), folder / CONFIG
            else:
                source = name = name.removeprefix("hf-hub:")
                config_file = Path(library("huggingface_hub").hf_hub_download(name, CONFIG))
            config = json.loads(config_file.read_text(encoding="utf-8"))
            if "architecture" not in config:
                return _from_transformers(name, source)
            address = f"{'local-dir' if folder.is_dir() else 'hf-hub'}:{source}"
            model = timm.create_model(address, pretrained=True, num_classes=0)
            return _from_timm(name, model, config.get("model_args", {}))
    except InputError:
        raise
    except Exception as error:  # the hubs' clients share no base class for their errors
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:300]
        raise InputError(
            f"Cannot load the image model {name!r}: {reason} Check the name and the connection, or give "
            f"--encoder a folder with the model's {CONFIG} and weights."
        ) from error


def untrained(blueprint: Blueprint) -> Backbone:
    config = blueprint.config
    with borrowed_generator():
        if blueprint.library == TIMM:
            _require_built_in(config["architecture"])
            options = config["arguments"] | {"pretrained": False, "checkpoint_path": None, "num_classes": 0}
            return Backbone(library(TIMM).create_model(config["architecture"], **options), blueprint)
        with _quiet() as transformers:
            described = transformers.AutoConfig.for_model(**_self_contained(config["model"]))
            model = transformers.AutoModel.from_config(described, trust_remote_code=False).float()
        return Backbone(_image_part(model, config["pooler"]), blueprint)


def _require_built_in(architecture: str) -> None:
    """A name such as `hf-hub:owner/model` would send timm to a hub."""
    if ":" in architecture or not library(TIMM).is_model(architecture):
        raise InputError(f"This timm has no {architecture!r}. Upgrade it.")


def _self_contained(config: Json) -> Json:
    """A Transformers configuration, and those inside it, without what would make it turn to the Hub.

    An `attn_implementation` or `experts_implementation` may name a repository of kernels, which is code.
    """
    backbone = config.get("backbone")
    if str(config.get("model_type")).startswith("timm"):
        _require_built_in(str(config.get("architecture") or backbone))
    elif isinstance(backbone, str) and not config.get("backbone_config"):
        raise InputError(
            f"The model's configuration only names its backbone, {backbone!r}, which is not fetched."
        )
    return {
        key: _self_contained(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.endswith(IMPLEMENTATIONS) or value in BUILT_IN
    }


def _from_timm(name: str, model: Any, arguments: Json) -> Backbone:
    data = library("timm.data").resolve_data_config({}, model=model)
    _, height, width = data["input_size"]
    squashes = data["crop_mode"] == "squash"
    shorter = 0 if squashes and data["crop_pct"] == 1 else int(max(height, width) / data["crop_pct"])
    if data["crop_mode"] == "border":
        warnings.warn(f"timm pads images for {name}. They are cropped here instead.", stacklevel=2)
    resample = Image.Resampling.__members__.get(data["interpolation"].upper(), Image.Resampling.BICUBIC)
    config = {"architecture": model.pretrained_cfg["architecture"], "arguments": arguments}
    if model.pretrained_cfg.get("fixed_input_size"):
        config["arguments"] = {"img_size": [height, width]} | arguments
    framing = Framing(height, width, shorter, int(resample), to_even=True, square=squashes)
    return Backbone(model, Blueprint(name, TIMM, config, framing, tuple(data["mean"]), tuple(data["std"])))


def _from_transformers(name: str, source: str) -> Backbone:
    with _quiet() as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        _forget_kernels(config)
        model, loading = transformers.AutoModel.from_pretrained(
            source, config=config, output_loading_info=True, trust_remote_code=False
        )
    # A classifier's checkpoint has no pooler, which would be left random.
    pooler = not any("pooler" in key for key in loading["missing_keys"])
    if absent := [key for key in loading["missing_keys"] if "pooler" not in key and "mask_token" not in key]:
        raise InputError(f"{name} lacks {len(absent)} of its network's weights, such as {min(absent)}.")
    described = json.loads(model.config.to_json_string(use_diff=False)) | {"_name_or_path": ""}
    stated = processor.to_dict()
    scale = 255 * stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 255
    mean, std = (stated["image_mean"], stated["image_std"]) if stated.get("do_normalize") else (0, 1)
    mean, std = (tuple((np.broadcast_to(value, 3) / scale).tolist()) for value in (mean, std))
    blueprint = Blueprint(
        name, TRANSFORMERS, {"model": described, "pooler": pooler}, _framing(stated), mean, std
    )
    _compare_with(processor, blueprint)
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.clone()  # it may be mapped from the file, and change with it
    return Backbone(_image_part(model.float(), pooler), blueprint)


def _forget_kernels(config: Any) -> None:
    """As `_self_contained`, for a configuration that Transformers has already read."""
    for name, value in list(vars(config).items()):
        if name.endswith(IMPLEMENTATIONS) and value not in BUILT_IN:
            vars(config)[name] = None
        elif hasattr(value, "model_type"):
            _forget_kernels(value)


def _framing(stated: Json) -> Framing:
    size, resample = stated["size"], int(stated.get("resample", Image.Resampling.BILINEAR))
    shorter = size.get("shortest_edge") or size["height"]
    if stated.get("do_center_crop"):
        cut = Framing(stated["crop_size"]["height"], stated["crop_size"]["width"], shorter, resample)
        if size.get("shortest_edge"):
            return cut
        return replace(cut, square=True, squashed_width=0 if size["width"] == shorter else size["width"])
    if stated.get("crop_pct"):  # ConvNeXt's rule
        return Framing(shorter, shorter, int(shorter / stated["crop_pct"]) if shorter < 384 else 0, resample)
    return Framing(shorter, size.get("width") or shorter, 0 if size.get("width") else shorter, resample)


def _compare_with(processor: Any, blueprint: Blueprint) -> None:
    """A model folder describes its preprocessing in a few numbers, which cannot say everything."""
    down, across = np.indices((240, 420))  # not square, or squashing and cropping would look the same
    waves = np.dstack([np.sin(across / 30), np.sin(down / 30), np.cos((across + down) / 40)])
    image = Image.fromarray((128 + 100 * waves).astype(np.uint8))
    theirs = np.asarray(processor(image)["pixel_values"][0])
    ours = (np.asarray(blueprint.framing.frame(image)) / 255 - blueprint.mean) / blueprint.std
    if theirs.shape != blueprint.framing.shape or np.abs(theirs - ours.transpose(2, 0, 1)).mean() > (
        0.02 / np.mean(blueprint.std)
    ):
        warnings.warn(
            f"{blueprint.name} has preprocessing beyond scaling, cropping and normalising. That is left out.",
            stacklevel=2,
        )


def _image_part(model: Any, pooler: bool) -> nn.Module:
    part: nn.Module = getattr(model, "vision_model", model)
    if not pooler:
        part.register_module("pooler", None)
    return part


@contextmanager
def _quiet() -> Iterator[Any]:
    """Transformers reports every classifier weight that a backbone does not use, and draws a bar for it."""
    transformers = library(TRANSFORMERS)
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    if had_bars := logging.is_progress_bar_enabled():
        logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
