"""The contract between a method, which says what to minimise, and the trainer, which does it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from elsewhere.core.settings import Settings
from elsewhere.methods.batch import Batch
from elsewhere.networks.network import Network
from elsewhere.penalties.moments import means, membership
from elsewhere.tensors.losses import row_losses

# What a method may need: class labels, a z that is more than the output, `Batch.shortcut`, `Batch.partner`.
CLASSES, FEATURES, SHORTCUT, GROUPS = "classes", "features", "shortcut", "groups"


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
        return self.network.encode(self.batch.x, self._domain_means)

    @cached_property
    def outputs(self) -> Tensor:
        outputs: Tensor = self.network.head(self.z)
        return outputs

    def risk(self, outputs: Tensor) -> Tensor:
        return row_losses(outputs, self.batch.y).mean()

    def domain_risks(self, outputs: Tensor) -> Tensor:
        """The risk `[domains]` in each domain."""
        return means(self._members, row_losses(outputs, self.batch.y)[:, None])[:, 0]

    def log(self, name: str, term: Tensor) -> Tensor:
        """Keep a term for the training curves, and hand it back."""
        self.terms[name] = term.detach()
        return term

    @cached_property
    def _members(self) -> Tensor:
        return membership(self.batch.domain, self.batch.n_domains, self.batch.x)

    def _domain_means(self, values: Tensor) -> Tensor:
        return (self._members.T @ means(self._members, values.flatten(1))).view(values.shape)


class Method(Settings):
    """Settings, and the loss that they define.

    While `loss` runs, each float setting is a scalar tensor. A method that sets `stacks = True` runs many
    trials at once under `vmap`, so its `loss` must not branch on those, read values, draw random numbers or
    change a buffer, and its `sample` must not use them.
    """

    name: ClassVar[str]
    stacks: ClassVar[bool] = False
    context: ClassVar[str] = "none"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = vars(cls).get("name", cls.__name__.lower())
        if "stacks" not in vars(cls):  # each class promises for its own code alone
            authors = (kind for kind in cls.__mro__ if {"loss", "sample", "transform"} & vars(kind).keys())
            cls.stacks = all(vars(kind).get("stacks") for kind in authors if kind is not Method)

    def needs(self) -> set[str]:
        """Of `classes`, `features`, `shortcut` and `groups`. A lack is refused before training."""
        return set()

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
