"""From the data's kinds, `--encoder` and `--finetune` to the featurizers and the network that is trained."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

from elsewhere.core import problem
from elsewhere.core.encoders import ENCODERS, FINETUNING, FOR_IMAGES, NONE
from elsewhere.core.errors import InputError, require_count, unknown
from elsewhere.core.problem import Problem
from elsewhere.core.types import AnyPath, Array, Json
from elsewhere.data.dataset import Data
from elsewhere.data.schema import Schema
from elsewhere.features import Featurizer, ImageFeaturizer
from elsewhere.features.image import as_images
from elsewhere.io.images import Images
from elsewhere.io.kinds import IMAGE
from elsewhere.io.scales import Scale

if TYPE_CHECKING:
    from torch import nn

    from elsewhere.features.vision.embedder import Embedder

DEFAULT_BACKBONE = "facebook/dinov2-small"
BACKBONES = {
    DEFAULT_BACKBONE: "Pretrained (default for image files). Any timm or Hugging Face name or folder works",
    "resnet18": "Pretrained on ImageNet, from timm. A third of the default's cost",
    "resnet50": "Pretrained on ImageNet, from timm",
}
BUILT_IN_SIZE, OWN_NETWORK_SIZE = 64, 224
MOST_NARROW_COLUMNS = 1000


@dataclass(frozen=True)
class Encoding:
    """How a study's data reaches its learners. The rest of a study need not know what kind of data it is.

    Attributes:
        network: the encoder of the neural methods: a built-in one's name, or a module.
        embedder: what images go through first, if they are files or there is a backbone.
    """

    data: Data
    network: "str | nn.Module"
    embedder: "Embedder | None" = None

    @classmethod
    def of(
        cls, data: Data, encoder: "AnyPath | nn.Module | None", finetune: str | None, image_size: int | None
    ) -> Self:
        """Check the user's options against the data, and fill in the defaults."""
        are_files, are_images = _are_files(data.schema), _are_images(data.schema)
        if finetune is not None and finetune not in FINETUNING:
            raise unknown("--finetune", finetune, FINETUNING)
        if image_size is not None:
            require_count("image_size", image_size, at_least=8)
        if encoder is None:
            usual = DEFAULT_BACKBONE if are_files or finetune else "compact-cnn" if are_images else "mlp"
            encoder = (data.protocol and data.protocol.encoder) or usual
        if not are_images and (finetune or image_size):
            raise InputError("--finetune and --image-size are for images.")
        network = str(encoder) if isinstance(encoder, os.PathLike) else encoder
        if not (hasattr(network, "named_parameters") or str(network) in ENCODERS):
            embedder = _pretrained(data, network, finetune or NONE, image_size)
            return cls(data, "mlp" if embedder.tuned is None else embedder.tuned, embedder)
        if finetune:
            raise InputError("--finetune needs a pretrained backbone, such as --encoder resnet18.")
        if isinstance(network, str) and network in FOR_IMAGES and not are_images:
            raise InputError(
                f"{network} needs images of shape [rows, channels, height, width]. Use mlp or linear."
            )
        if are_files:
            usual_size = BUILT_IN_SIZE if isinstance(network, str) else OWN_NETWORK_SIZE
            return cls(data, network, _resizing(data, image_size or usual_size))
        if image_size:
            raise InputError("--image-size is for image files and backbones. Arrays keep their size.")
        return cls(data, network)

    @cached_property
    def featurizers(self) -> tuple[Featurizer, ...]:
        """One for each column, yet to be fitted."""
        columns = self.data.schema.columns
        if self.embedder:
            return tuple(ImageFeaturizer(name, self.embedder) for name in columns)
        return tuple(Featurizer.kinds[kind](name) for name, kind in columns.items())

    def problem(self, can_ensemble: bool) -> Problem:
        data, embedder = self.data, self.embedder
        if embedder:
            stages = {"features": problem.EMBEDDINGS, "activations": problem.ACTIVATIONS}
            inputs, shape = stages.get(embedder.stage, problem.PIXELS), embedder.samples[embedder.stage].shape
        else:
            inputs = problem.PIXELS if _are_images(data.schema) else problem.COLUMNS
            shape = data.schema.shape or (len(data.schema.columns),)
        return Problem(
            data.task,
            inputs,
            n_rows=len(data),
            row_size=math.prod(shape),
            is_wide=inputs == problem.EMBEDDINGS or len(data.schema.columns) > MOST_NARROW_COLUMNS,
            encoder=self.network,
            fine_tunes=self._fine_tunes,
            has_pairs=data.has_pairs,
            can_ensemble=can_ensemble,
        )

    def frozen_features(self, rows: Array) -> Array | None:
        """What a backbone that is to be tuned makes of some rows before that. None if nothing is tuned."""
        return self.embedder.features(self._images[rows]) if self.embedder and self._fine_tunes else None

    @cached_property
    def name(self) -> str:
        """As the report gives it."""
        embedder = self.embedder
        if embedder and embedder.backbone:
            name = f"{embedder.backbone.blueprint.name}, finetune {embedder.finetune}"
        elif isinstance(self.network, str):
            name = self.network
        else:
            from elsewhere.tensors.digests import module_digest

            name = f"custom {module_digest(self.network)}"
        return f"{name}, {embedder.framing.height} pixels" if embedder else name

    @property
    def arguments(self) -> Json:
        """Those of `compare` that give it. A user's own network is None."""
        embedder = self.embedder
        if embedder and embedder.backbone:
            found: Json = {"encoder": embedder.backbone.blueprint.name, "finetune": embedder.finetune}
        else:
            found = {"encoder": self.network if isinstance(self.network, str) else None}
        return found | ({"image_size": embedder.framing.height} if embedder else {})

    @property
    def identity(self) -> str:
        """Equal for encodings under which the same data gives the same trials."""
        return f"{self.name} {self.embedder.fingerprint}" if self.embedder else self.name

    @property
    def scale(self) -> Json | None:
        """That of deep images. A model needs it, but the data's fingerprint cannot tell it."""
        return self.embedder.scale.dump() if self.embedder and self.embedder.scale else None

    @property
    def _fine_tunes(self) -> bool:
        return self.embedder is not None and self.embedder.finetune != NONE

    @cached_property
    def _images(self) -> Images:
        (column,) = self.data.inputs.values()
        return as_images(column)


def _are_files(schema: Schema) -> bool:
    return bool(schema.columns_of(IMAGE))


def _are_images(schema: Schema) -> bool:
    return _are_files(schema) or len(schema.shape) == 3


def _resizing(data: Data, size: int) -> "Embedder":
    from elsewhere.features.vision.embedder import Embedder
    from elsewhere.features.vision.framing import Framing

    return Embedder(Framing(size, size), scale=_scale_of(data))


def _pretrained(data: Data, encoder: object, finetune: str, image_size: int | None) -> "Embedder":
    from elsewhere.features.vision import hubs
    from elsewhere.features.vision.embedder import Embedder

    schema = data.schema
    if not (_are_images(schema) and isinstance(encoder, str)):
        raise unknown("encoder", encoder, ENCODERS)
    if not hubs.names_a_backbone(encoder):
        error = unknown("encoder", encoder, [*ENCODERS, *BACKBONES])
        raise InputError(f"{error} Or name another timm or Hugging Face image model, or its folder.")
    if not (_are_files(schema) or (schema.pixels and schema.shape[0] in (1, 3))):
        raise InputError(f"{encoder} needs image files, or uint8 arrays [rows, 1 or 3, height, width].")
    backbone = hubs.pretrained(encoder)
    framing = backbone.blueprint.framing
    embedder = Embedder(
        framing.at(image_size) if image_size else framing, backbone, finetune, _scale_of(data)
    )
    embedder.require_usable()
    return embedder


def _scale_of(data: Data) -> Scale | None:
    return data.x.scale if isinstance(data.x, Images) else None
