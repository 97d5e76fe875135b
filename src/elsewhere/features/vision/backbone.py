"""A pretrained network, from pixels in 0 to 1 to a row of features."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from elsewhere.core.types import Json
from elsewhere.features.vision.converter import Converter, TransformersConverter
from elsewhere.features.vision.framing import Framing
from elsewhere.tensors.files import Portable


@dataclass(frozen=True)
class Blueprint:
    """Describes a backbone, so that it can be built again offline and given its stored weights.

    Attributes:
        name: what the user called it, for reports and messages.
        library: `timm` or `transformers`.
        config: what that library builds the network from.
        framing: how the checkpoint's authors resize and crop images.
        mean, std: normalise each channel of pixels that run from 0 to 1.
        revision: the commit on the Hub that the weights came from. None for a folder, and in format 1.
        config_digest: a hash of a Transformers checkpoint's own `config.json`. Unlike `config`, it holds
            none of the defaults that each version fills in. None for timm, and in format 1.
    """

    name: str
    library: str
    config: Json
    framing: Framing
    mean: tuple[float, ...]
    std: tuple[float, ...]
    revision: str | None = None
    config_digest: str | None = None

    def dump(self) -> Json:
        """Its entry in a model's file."""
        return {
            "name": self.name,
            "library": self.library,
            "config": deepcopy(self.config),
            "framing": self.framing.dump(),
            "mean": list(self.mean),
            "std": list(self.std),
            "revision": self.revision,
            "config_digest": self.config_digest,
        }

    @classmethod
    def restore(cls, stored: Json) -> Self:
        """From what `dump` gave, in any format."""
        return cls(
            name=stored["name"],
            library=stored["library"],
            config=stored["config"],
            framing=Framing.restore(stored["framing"]),
            mean=tuple(stored["mean"]),
            std=tuple(stored["std"]),
            revision=stored.get("revision"),
            config_digest=stored.get("config_digest"),
        )


class FrozenStatistics(Portable):
    """A module to fine-tune as DomainBed does: batch norm keeps its pretrained statistics."""

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.training = False
        return self


class Backbone(FrozenStatistics):
    """Turns pixels `[rows, 3, height, width]`, from 0 to 1, into features `[rows, features]`.

    The features are the network's pooled output, or else its class token, or else the mean of its last layer.

    Args:
        model: a network of timm or Transformers, without its classifier.
        blueprint: its description.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, blueprint: Blueprint) -> None:
        super().__init__()
        self.model, self.blueprint = model, blueprint
        self.register_buffer("mean", torch.tensor(blueprint.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(blueprint.std).view(-1, 1, 1), persistent=False)
        self.converter = Converter()
        if hasattr(model, "from_pretrained"):
            version = blueprint.config["model"].get("transformers_version")
            self.converter = TransformersConverter(model, version)
        self.eval()

    def to_stored(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.converter.to_checkpoint(state)

    def from_stored(self, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.converter.from_checkpoint(stored, self.state_dict())

    def forward(self, pixels: Tensor) -> Tensor:
        outputs = self.model(((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last))
        if isinstance(outputs, Tensor):
            return outputs.flatten(1)
        if isinstance(pooled := outputs.get("pooler_output"), Tensor):
            return pooled.flatten(1)
        states: Tensor = outputs["last_hidden_state"]
        if states.ndim == 4:
            return states.mean((2, 3))
        has_class_token = any("cls_token" in name for name, _ in self.model.named_parameters())
        return states[:, 0] if has_class_token else states.mean(1)
