"""The contract between a method, which says what to minimise, and the trainer, which does it.

The rows of one training step.

The risk alone, and the base of the methods that add penalties to it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from elsewhere.core.errors import InputError, unknown
from elsewhere.core.loaders import floats_on
from elsewhere.core.settings import Settings, setting
from elsewhere.core.types import Json
from elsewhere.neural.losses import row_losses
from elsewhere.neural.networks.network import Network
from elsewhere.neural.penalties.distances import means, membership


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
    >>> from elsewhere.neural.methods.method import Batch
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


# What a method may need. See `Method.needs`.
CLASSES, FEATURES, SHORTCUT, GROUPS, VIEWS = NEEDS = ("classes", "features", "shortcut", "groups", "views")

_OWN_CODE = {"loss", "sample", "transform", "optimizers"}

Term = TypeVar("Term")


def weights_of(optimizer: Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


@dataclass
class Step:
    """What `Method.loss` is given: one training step's rows, and the network's outputs for them.

    The trainer makes one for each batch. A risk is a mean of the task's loss: cross-entropy, or squared
    error for a regression.

    Attributes:
        batch: the step's `n` rows.
        network: the network in training, with `encode(x)`, `head`, `width` and `n_outputs`.
        parts: the modules from `Method.parts`.
        drawn: the tensors from `Method.sample`.
        progress: the share of the run that is done.
        terms: what `log` has kept.
        state: a dict of tensors and numbers that lasts from step to step, and survives a resume.
        optimizers: those from `Method.optimizers`, which `update` steps.

    >>> import elsewhere as ew
    >>> class Worst(ew.Method):
    ...     def loss(self, step):
    ...         return step.log("worst risk", step.domain_risks(step.outputs).max())
    >>> data = ew.benchmark("linear-2", rows=50)
    >>> ew.fit(data, Worst(), trials=1, steps=10, jobs=1, progress=False).about["method"]
    'worst'
    """

    batch: Batch
    network: Network
    parts: nn.ModuleDict
    drawn: dict[str, Tensor]
    progress: float
    terms: dict[str, Tensor] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)
    optimizers: Mapping[str, Optimizer] = field(default_factory=dict)

    @cached_property
    def z(self) -> Tensor:
        """The encoder's output `[n, width]` for the batch."""
        return self.network.encode(self.batch.x, self._domain_means)

    @cached_property
    def outputs(self) -> Tensor:
        """The head's logits or values `[n, k]` for the batch. Two classes share one logit."""
        outputs: Tensor = self.network.head(self.z)
        return outputs

    def risk(self, outputs: Tensor) -> Tensor:
        """The mean loss of outputs `[n, k]` for the batch's targets."""
        return row_losses(outputs, self.batch.y).mean()

    def domain_risks(self, outputs: Tensor) -> Tensor:
        """The mean loss `[domains]` of outputs `[n, k]` in each domain."""
        return means(self._members, row_losses(outputs, self.batch.y)[:, None])[:, 0]

    def log(self, name: str, term: Term) -> Term:
        """Put a number on the training curves, or a vector as `name[0]` and so on, and return it."""
        values = term.detach() if isinstance(term, Tensor) else torch.tensor(term, dtype=torch.float32)
        values = values.to(self.batch.x.device, values.dtype if values.is_floating_point() else torch.float32)
        if values.ndim > 1:
            raise InputError(
                f"step.log takes a number or a vector, and {name!r} has shape {list(values.shape)}."
            )
        self.terms |= (
            {f"{name}[{n}]": each for n, each in enumerate(values)} if values.ndim else {name: values}
        )
        return term

    def update(self, name: str, loss: Tensor) -> None:
        """Take one step of the optimiser of this name, against a loss of its own. Nothing else moves.

        Do so before its parts enter the loss that you return, which then sees their new weights.
        """
        if name not in self.optimizers:
            raise unknown("optimiser", name, self.optimizers)
        optimizer = self.optimizers[name]
        weights = [weight for weight in weights_of(optimizer) if weight.requires_grad]
        gradients = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        optimizer.step()

    @cached_property
    def _members(self) -> Tensor:
        return membership(self.batch.domain, self.batch.n_domains, self.batch.x)

    def _domain_means(self, values: Tensor) -> Tensor:
        return (self._members.T @ means(self._members, values.flatten(1))).view(values.shape)


class Method(Settings):
    """The base class of the neural methods, and of your own: it says what to minimise.

    Declare settings with `setting`, and override `loss`. The method then gets the same encoder, recipe,
    search and report as the others. `parts`, `optimizers`, `sample` and `needs` are optional. While `loss`
    runs, each float setting is a scalar tensor.

    Attributes:
        name: its name in results and after `--set`. By default the class's, in lower case.
        stacks: set it to train many trials at once under `vmap`. Then `loss` must not branch on a float
            setting, read values, draw random numbers, change a buffer, keep `state` or `update`, and `sample`
            must use no float setting.
        context: where the network is given a summary of the domain: `none`, `input` or `embedding`.

    >>> import elsewhere as ew
    >>> class Decoupling(ew.Method):
    ...     weight: float = ew.setting(0.01, "weight of the squared outputs", search=(1e-4, 1))
    ...
    ...     def loss(self, step):
    ...         return step.risk(step.outputs) + self.weight * step.outputs.square().mean()
    >>> data = ew.benchmark("linear-2", rows=50)
    >>> ew.fit(data, Decoupling(), trials=1, steps=10, jobs=1, progress=False).about["method"]
    'decoupling'
    """

    name: ClassVar[str]
    stacks: ClassVar[bool] = False
    context: ClassVar[str] = "none"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = vars(cls).get("name", cls.__name__.lower())
        if "stacks" not in vars(cls):  # each class promises for its own code alone
            authors = (kind for kind in cls.__mro__ if _OWN_CODE & vars(kind).keys())
            cls.stacks = all(vars(kind).get("stacks") for kind in authors if kind is not Method)

    def needs(self) -> set[str]:
        """What the method requires of the data and the network. A lack is refused before training.

        It is a set of `classes` (no regression), `features` (a z that is more than the output), `shortcut`
        (fills `batch.shortcut`), `groups` (fills `batch.partner`) and `views` (fills `batch.second_view`).
        """
        return set()

    def head_kind(self) -> str | None:
        """The head that the method needs, or None for the encoder's usual one."""
        return None

    def parts(self, network: Network, n_domains: int) -> dict[str, nn.Module]:
        """Make modules that train with the network, such as a discriminator. They are dropped afterwards.

        Args:
            network: the new network, whose `width` is that of z.
            n_domains: the number of training domains.
        """
        return {}

    def optimizers(self, parts: nn.ModuleDict) -> dict[str, Optimizer]:
        """Give some of the `parts` optimisers of their own, by name.

        Their weights then move only when `loss` calls `step.update`, and not with the loss that it returns.
        """
        return {}

    def _decay_divisor(self, progress: float) -> float:
        """What the loss is divided by at this point. An L2 weight decay is part of it, so it is too."""
        return 1.0

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Draw what a step needs at random, such as pairs or noise. Stacked trials share the result.

        Args:
            batch: the step's rows.
            width: the number of columns of z.
            rng: the generator to draw from, so that a run can be repeated.
        """
        return {}

    def loss(self, step: Step) -> Tensor:
        """The scalar to minimise at this step."""
        raise NotImplementedError


class ERM(Method):
    """Empirical risk minimisation: the mean loss, and nothing else.

    This is ordinary training of a network, and the baseline that the other methods try to beat. It has no
    settings beyond those of the recipe, such as `lr`, which all neural methods share.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.ERM()
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'erm'
    """

    name = "erm"
    stacks = True

    def loss(self, step: Step) -> Tensor:
        return step.log("risk", step.risk(step.outputs))


class Penalised(ERM):
    """The base class for a method that adds a penalty to the risk, after a warm-up.

    Return `super().loss(step)` plus your term, weighted by `warmed`. A class that inherits from two such
    methods then has both penalties.

    >>> import elsewhere as ew
    >>> class SmallZ(ew.Penalised):
    ...     weight: float = ew.setting(0.1, "weight of the squared z")
    ...
    ...     def loss(self, step):
    ...         return super().loss(step) + self.warmed(self.weight, step) * step.z.square().mean()
    >>> data = ew.benchmark("linear-2", rows=50)
    >>> ew.fit(data, SmallZ(warmup=0.5), trials=1, steps=10, jobs=1, progress=False).about["method"]
    'smallz'
    """

    # A strong penalty from the first step can fix features before the labels have given them a meaning.
    warmup: float = setting(0.1, "share of the run before the penalties start", at_most=0.9)

    def warmed(self, weight: float, step: Step) -> float:
        """A penalty's weight at this step: 0 during the warm-up, and `weight` after it."""
        # Stacked trials each have their own warm-up, in a tensor, so this cannot be an `if`.
        return weight * (step.progress >= self.warmup)
