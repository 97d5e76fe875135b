"""The contract between a method, which says what to minimise, and the trainer, which does it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from elsewhere.core.batch import Batch
from elsewhere.core.losses import row_losses
from elsewhere.core.settings import Settings
from elsewhere.networks.network import Network


@dataclass
class Step:
    """One training step as a method sees it.

    Attributes:
        parts: the modules from `Method.parts`.
        drawn: the tensors from `Method.sample`.
        progress: the share of the run that is done.
    """

    batch: Batch
    network: Network
    parts: nn.ModuleDict
    drawn: dict[str, Tensor]
    progress: float
    terms: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def z(self) -> Tensor:
        return self.network.encode(self.batch.x)

    @cached_property
    def outputs(self) -> Tensor:
        outputs: Tensor = self.network.head(self.z)
        return outputs

    def risk(self, outputs: Tensor) -> Tensor:
        return row_losses(outputs, self.batch.y).mean()

    def log(self, name: str, term: Tensor) -> Tensor:
        """Keep a term for the training curves, and hand it back."""
        self.terms[name] = term.detach()
        return term


class Method(Settings):
    """Settings, and the loss that they define.

    While `loss` runs, each float setting is a scalar tensor, so that `vmap` can run many trials at once. It
    must not branch on them, read values or draw random numbers, unless the method sets `stacks = False`.
    """

    name: ClassVar[str]
    stacks: ClassVar[bool] = True

    def head_kind(self) -> str | None:
        """The head that the method needs, or None for the encoder's usual one."""
        return None

    def parts(self, network: Network, n_domains: int) -> dict[str, nn.Module]:
        """Modules that are trained with the network, and dropped afterwards."""
        return {}

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """A step's pairs or noise, for a z of this width. Stacked trials share them."""
        return {}

    def loss(self, step: Step) -> Tensor:
        raise NotImplementedError
