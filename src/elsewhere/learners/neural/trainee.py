"""A network with all that its method adds to it: modules, optimisers for some of those, and state."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from elsewhere.core.errors import InputError, listing
from elsewhere.core.types import Json
from elsewhere.methods.base import Method, Step, weights_of
from elsewhere.methods.batch import Batch
from elsewhere.networks.network import Network


class Trainee(nn.Module):
    """All that one trial trains.

    Attributes:
        kept: the method's `step.state`.
        updates: how many steps each of its optimisers has taken.
    """

    def __init__(self, network: Network, method: Method, n_domains: int, device: torch.device) -> None:
        super().__init__()
        self.first_layers = set(network.encoder.modules())  # before `parts` adds any
        parts = method.parts(network, n_domains)
        _refuse_stray_optimizers(method, parts)
        self.network, self.parts = network, nn.ModuleDict(parts)
        self.to(device)
        self.optimizers = method.optimizers(self.parts)
        self.kept: dict[str, Any] = {}
        self.updates = updates = Counter[str]()
        for name, optimizer in self.optimizers.items():
            if not set(weights_of(optimizer)) <= set(self.parts.parameters()):
                raise InputError(
                    f"{method.name}'s optimiser {name!r} has weights that are not those of its parts."
                )
            optimizer.register_step_post_hook(lambda *_, name=name: updates.update([name]))

    def start_training(self, keeps_statistics: bool) -> None:
        """A frozen layer stays in evaluation mode. So does a pretrained batch norm, as in DomainBed."""
        self.train()
        for layer in self.modules():
            own = list(layer.parameters(recurse=False))
            if own and not any(weight.requires_grad for weight in own):
                layer.training = False
        for layer in self.network.encoder.modules() if keeps_statistics else ():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer in self.first_layers:
                layer.training = False

    def trainable(self) -> dict[str, Tensor]:
        """The weights that the method's loss trains."""
        apart = {weight for optimizer in self.optimizers.values() for weight in weights_of(optimizer)}
        return {name: w for name, w in self.named_parameters() if w.requires_grad and w not in apart}

    def forward(
        self, method: Method, batch: Batch, drawn: dict[str, Tensor], progress: float
    ) -> dict[str, Tensor]:
        step = Step(batch, self.network, self.parts, drawn, progress, {}, self.kept, self.optimizers)
        terms = {"loss": method.loss(step), **step.terms}
        for name, value in self.kept.items():
            if method.stacks or not isinstance(value, Tensor | int | float):
                raise InputError(
                    f"step.state holds tensors and numbers, for a method that does not stack. {method.name} "
                    + ("sets stacks." if method.stacks else f"put a {type(value).__name__} in {name!r}.")
                )
            self.kept[name] = value.detach().clone() if isinstance(value, Tensor) else value
        return terms

    def require_updates(self, method: Method) -> None:
        if idle := [name for name in self.optimizers if not self.updates[name]]:
            raise InputError(
                f"{method.name} never stepped {listing(idle)}. Call step.update(name, loss) in its loss."
            )

    def own_state(self) -> tuple[Json, dict[str, Tensor]]:
        """What the trainer's own optimiser does not hold, as numbers and as tensors."""
        values = self._in_place() | {f"kept/{name}": value for name, value in self.kept.items()}
        values |= {f"updates/{name}": count for name, count in self.updates.items()}
        for name, optimizer in self.optimizers.items():
            for index, moments in optimizer.state_dict()["state"].items():
                values |= {f"moments/{name}/{index}/{key}": value for key, value in moments.items()}
            values |= {f"lr/{name}/{n}": group["lr"] for n, group in enumerate(optimizer.param_groups)}
        tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
        return {name: value for name, value in values.items() if name not in tensors}, tensors

    def restore(self, stored: Mapping[str, Any], device: torch.device) -> None:
        """From both halves of `own_state`."""
        for name, value in self._in_place().items():
            value.detach().copy_(stored[name])
        self.kept |= {
            n: v.to(device) if isinstance(v, Tensor) else v for n, v in _under("kept", stored).items()
        }
        self.updates.update(_under("updates", stored))
        for name, optimizer in self.optimizers.items():
            moments = (
                _under(f"moments/{name}/{index}", stored) for index in range(len(weights_of(optimizer)))
            )
            optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(enumerate(moments))})
            for n, group in enumerate(optimizer.param_groups):
                group["lr"] = stored[f"lr/{name}/{n}"]

    def _in_place(self) -> dict[str, Any]:
        shared = self.trainable()
        apart = {f"part.{n}": w for n, w in self.parts.named_parameters() if f"parts.{n}" not in shared}
        return dict(self.named_buffers(prefix="buffer")) | apart


def _under(folder: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(f"{folder}/"): v for name, v in values.items() if name.startswith(f"{folder}/")}


def _refuse_stray_optimizers(method: Method, parts: Mapping[str, object]) -> None:
    """One that the trainer does not know would never step, and its part would be trained the wrong way."""
    modules = (each for part in parts.values() if isinstance(part, nn.Module) for each in part.modules())
    holders: Iterable[Mapping[str, object]] = [parts, vars(method), vars(type(method)), *map(vars, modules)]
    if any(isinstance(value, Optimizer) for holder in holders for value in holder.values()):
        raise InputError(
            f"{method.name} makes an optimiser in parts, where nothing would step it. Return it from "
            "optimizers(self, parts), and call step.update(name, loss). See docs/own-method.md."
        )
