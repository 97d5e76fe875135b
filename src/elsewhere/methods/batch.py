"""The rows of one training step."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from elsewhere.core.types import Json


@dataclass(frozen=True)
class Batch:
    """The rows of one training step, which a method finds in `step.batch`.

    Domains may differ in size, and any class may be absent.

    Attributes:
        x: the preprocessed inputs `[n, ...]`.
        y: class indices `[n]`, or a regression's targets.
        domain: each row's domain `[n]`, as an index below `n_domains`.
        index: each row's place `[n]` among the training rows.
        n_domains: the number of training domains.
        shortcut: what a briefly trained model makes of each row `[n]`, if the method needs that: the
            probability that it gives the row's class, or its error in a regression.
        partner: the inputs `[n, ...]` of another row of each row's group, if the method needs those.

    >>> import torch
    >>> from elsewhere.methods.batch import Batch
    >>> y, domain = torch.tensor([0, 1, 1]), torch.tensor([0, 0, 1])
    >>> batch = Batch(torch.zeros(3, 5), y, domain, index=torch.arange(3), n_domains=2)
    >>> batch.y[batch.domain == 0]
    tensor([0, 1])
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
