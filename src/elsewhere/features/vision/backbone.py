"""A pretrained network, from pixels in 0 to 1 to a row of features."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from elsewhere.core.types import Json
from elsewhere.features.vision.framing import Framing
from elsewhere.tensors.files import Portable


@dataclass(frozen=True)
class Blueprint:
    """All that rebuilds a backbone with no network, but for its weights."""

    name: str
    library: str
    config: Json
    framing: Framing
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        parts: Json = {"framing": Framing(**stored["framing"])}
        return cls(**stored | parts)


class FrozenStatistics(Portable):
    """Batch norm keeps its pretrained statistics while its scale and shift are tuned, as in DomainBed."""

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.training = False
        return self


class Backbone(FrozenStatistics):
    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, blueprint: Blueprint) -> None:
        super().__init__()
        self.model, self.blueprint = model, blueprint
        self.register_buffer("mean", torch.tensor(blueprint.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(blueprint.std).view(-1, 1, 1), persistent=False)
        self.eval()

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
