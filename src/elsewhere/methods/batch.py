"""The rows of one training step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from elsewhere.core.types import Json
from elsewhere.tensors.loading import floats_on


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
        second_view: the same rows `[n, ...]` under another draw of the augmentation, if it needs that.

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
    second_view: Tensor | None = None

    def to(self, device: torch.device) -> Self:
        """On a device, with any pixels that came as bytes turned into floats there."""
        return self._with(lambda part: floats_on(part, device))

    def pin_memory(self) -> Self:
        """In memory from which a GPU copies by itself. PyTorch's loader calls this."""
        return self._with(Tensor.pin_memory)

    def _with(self, change: Callable[[Tensor], Tensor]) -> Self:
        changed: Json = {name: change(part) for name, part in vars(self).items() if isinstance(part, Tensor)}
        return replace(self, **changed)
