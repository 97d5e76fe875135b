"""The rows of one training step."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Domains may differ in size, and any class may be absent."""

    x: Tensor
    y: Tensor
    domain: Tensor
    index: Tensor
    n_domains: int

    def to(self, device: torch.device) -> Self:
        x, y, domain, index = (part.to(device) for part in (self.x, self.y, self.domain, self.index))
        return replace(self, x=x, y=y, domain=domain, index=index)
