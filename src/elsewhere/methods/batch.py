"""The rows of one training step."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from elsewhere.core.types import Json


@dataclass(frozen=True)
class Batch:
    """Domains may differ in size, and any class may be absent.

    Attributes:
        x: the preprocessed inputs `[n, ...]`.
        y: class indices `[n]`, or a regression's targets.
        domain: indices `[n]` below `n_domains`.
        index: which of the training rows these are.
        shortcut: what a briefly trained model makes of each row, if the method needs that: the probability
            that it gives the row's class, or its error in a regression.
        partner: the inputs of another row of each row's group, if the method needs those.
    """

    x: Tensor
    y: Tensor
    domain: Tensor
    index: Tensor
    n_domains: int
    shortcut: Tensor | None = None
    partner: Tensor | None = None

    def to(self, device: torch.device) -> Self:
        moved: Json = {name: part.to(device) for name, part in vars(self).items() if isinstance(part, Tensor)}
        return replace(self, **moved)
