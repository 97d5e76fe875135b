"""From `--encoder` and `--finetune` to the network that is trained and its recipe."""

import hashlib
import os
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from torch import nn

from elsewhere.core.errors import InputError, require_count, unknown
from elsewhere.core.seeds import digest
from elsewhere.core.types import AnyPath, Json
from elsewhere.data.dataset import Data
from elsewhere.features.vision import hubs
from elsewhere.features.vision.embedder import FEATURES, FINETUNING, NONE, PIXELS, Embedder
from elsewhere.features.vision.framing import Framing
from elsewhere.io.images import Images
from elsewhere.io.scales import Scale
from elsewhere.learners.neural.recipe import FeatureRecipe, ImageRecipe, LinearRecipe, Recipe, TuningRecipe
from elsewhere.networks.network import ENCODERS
from elsewhere.study.candidates import code_digest
from elsewhere.tensors.files import raw_bytes

DEFAULT_BACKBONE = "facebook/dinov2-small"
BACKBONES = {
    DEFAULT_BACKBONE: "Pretrained (default for image files). Any timm or Hugging Face name or folder works",
    "resnet18": "Pretrained on ImageNet, from timm. A third of the default's cost",
    "resnet50": "Pretrained on ImageNet, from timm",
}
BUILT_IN_SIZE, OWN_NETWORK_SIZE = 64, 224


@dataclass(frozen=True)
class Encoding:
    """`network` is a built-in encoder's name or a module. It is given what the `lens`, if any, shows it."""

    network: str | nn.Module
    lens: Embedder | None
    of_images: bool

    @classmethod
    def of(
        cls, data: Data, encoder: AnyPath | nn.Module | None, finetune: str | None, image_size: int | None
    ) -> Self:
        schema = data.schema
        if finetune is not None and finetune not in FINETUNING:
            raise unknown("--finetune", finetune, FINETUNING)
        if image_size is not None:
            require_count("image_size", image_size, at_least=8)
        if encoder is None:
            usual = (
                DEFAULT_BACKBONE if schema.image or finetune else "compact-cnn" if schema.images else "mlp"
            )
            encoder = (data.protocol and data.protocol.encoder) or usual
        if not schema.images and (finetune or image_size):
            raise InputError("--finetune and --image-size are for images.")
        if not isinstance(encoder, nn.Module) and str(encoder) not in ENCODERS:
            lens = _pretrained(data, encoder, finetune or NONE, image_size)
            return cls("mlp" if lens.tuned is None else lens.tuned, lens, True)
        network = encoder if isinstance(encoder, nn.Module) else str(encoder)
        if finetune:
            raise InputError("--finetune needs a pretrained backbone, such as --encoder resnet18.")
        if isinstance(network, str) and ENCODERS[network].for_images and not schema.images:
            raise InputError(
                f"{network} needs images of shape [rows, channels, height, width]. Use mlp or linear."
            )
        if not schema.image:
            if image_size:
                raise InputError("--image-size is for image files and backbones. Arrays keep their size.")
            return cls(network, None, schema.images)
        size = image_size or (BUILT_IN_SIZE if isinstance(network, str) else OWN_NETWORK_SIZE)
        return cls(network, Embedder(Framing(size, size), scale=_scale_of(data)), True)

    @property
    def on_features(self) -> bool:
        return self.lens is not None and self.lens.stage == FEATURES

    @property
    def on_pixels(self) -> bool:
        return self.of_images and (self.lens is None or self.lens.stage == PIXELS)

    @property
    def fine_tunes(self) -> bool:
        return self.lens is not None and self.lens.finetune != NONE

    @property
    def recipe(self) -> Recipe:
        if self.on_features or self.fine_tunes:
            return FeatureRecipe() if self.on_features else TuningRecipe()
        if isinstance(self.network, nn.Module) and not self.of_images:
            return Recipe()
        return LinearRecipe() if self.network == "linear" else ImageRecipe() if self.of_images else Recipe()

    @cached_property
    def name(self) -> str:
        """As the report gives it."""
        if self.lens and self.lens.backbone:
            name = f"{self.lens.backbone.blueprint.name}, finetune {self.lens.finetune}"
        else:
            name = self.network if isinstance(self.network, str) else _module_digest(self.network)
        return f"{name}, {self.lens.framing.height} pixels" if self.lens else name

    @property
    def arguments(self) -> Json:
        """Those of `compare` that give it. A user's own network is None."""
        if self.lens and self.lens.backbone:
            found: Json = {"encoder": self.lens.backbone.blueprint.name, "finetune": self.lens.finetune}
        else:
            found = {"encoder": self.network if isinstance(self.network, str) else None}
        return found | ({"image_size": self.lens.framing.height} if self.lens else {})

    @property
    def identity(self) -> str:
        return f"{self.name} {self.lens.fingerprint}" if self.lens else self.name


def _pretrained(data: Data, encoder: object, finetune: str, image_size: int | None) -> Embedder:
    schema, name = data.schema, str(encoder)
    if not (schema.images and isinstance(encoder, str | os.PathLike)):
        raise unknown("encoder", encoder, ENCODERS)
    if not hubs.names_a_backbone(name):
        error = unknown("encoder", name, [*ENCODERS, *BACKBONES])
        raise InputError(f"{error} Or name another timm or Hugging Face image model, or its folder.")
    if not (schema.image or (schema.pixels and schema.shape[0] in (1, 3))):
        raise InputError(f"{name} needs image files, or uint8 arrays [rows, 1 or 3, height, width].")
    backbone = hubs.pretrained(name)
    framing = backbone.blueprint.framing
    lens = Embedder(framing.at(image_size) if image_size else framing, backbone, finetune, _scale_of(data))
    lens.require_usable()
    return lens


def _scale_of(data: Data) -> Scale | None:
    return data.x.scale if isinstance(data.x, Images) else None


def _module_digest(module: nn.Module) -> str:
    """Covers a network's code, plain attributes and tensors, but no memory address."""
    tensors = hashlib.sha256()
    for value in [*module.parameters(), *module.buffers()]:
        if not nn.parameter.is_lazy(value):
            tensors.update(raw_bytes(value))
    attributes = [
        re.sub(r" at 0x\w+", "", repr(value))
        for part in module.modules()
        for name, value in vars(part).items()
        if name != "training" and not name.startswith("_")
    ]
    code = [code_digest(part) for part in module.modules()]
    frozen = [name for name, value in module.named_parameters() if not value.requires_grad]
    return "custom " + digest(code, attributes, frozen, tensors.hexdigest())
