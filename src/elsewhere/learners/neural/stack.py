"""Trials of one shape as one computation: their weights are the rows of a matrix."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from elsewhere.methods.base import Method, Step
from elsewhere.methods.batch import Batch
from elsewhere.networks.network import Network, has_tied_weights, own_state


class Trainee(nn.Module):
    """A network and its method's own modules: all that one trial trains."""

    def __init__(self, network: Network, parts: dict[str, nn.Module]) -> None:
        super().__init__()
        self.network, self.parts = network, nn.ModuleDict(parts)

    def start_training(self) -> None:
        """A frozen layer stays in evaluation mode, so that a frozen batch norm keeps its statistics."""
        self.train()
        for layer in self.modules():
            own = list(layer.parameters(recurse=False))
            if own and not any(weight.requires_grad for weight in own):
                layer.training = False

    def trainable(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.named_parameters() if value.requires_grad}

    def forward(
        self, method: Method, batch: Batch, drawn: dict[str, Tensor], progress: float
    ) -> dict[str, Tensor]:
        step = Step(batch, self.network, self.parts, drawn, progress)
        return {"loss": method.loss(step), **step.terms}


class Stack:
    """The trials differ in their weights and float settings. They share the first one's buffers."""

    def __init__(self, trainees: Sequence[Trainee], methods: Sequence[Method], device: torch.device) -> None:
        rows = [
            torch.cat([value.flatten() for value in trainee.trainable().values()]) for trainee in trainees
        ]
        self.weights = torch.stack(rows).detach().to(device).requires_grad_()
        self.trainee, self.method = trainees[0].to(device), copy.copy(methods[0])
        self.shapes = {name: value.shape for name, value in self.trainee.trainable().items()}
        self.is_tied = has_tied_weights(self.trainee)
        self.floats = {
            name: torch.tensor([getattr(method, name) for method in methods], device=device)
            for name, value in self.method.values().items()
            if isinstance(value, float)
        }

    def terms(self, batch: Batch, drawn: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        """The loss and the logged terms, each with one value per trial."""

        def of_one(weights: dict[str, Tensor], floats: dict[str, Tensor]) -> dict[str, Tensor]:
            vars(self.method).update(floats)
            terms: dict[str, Tensor] = functional_call(
                self.trainee, weights, (self.method, batch, drawn, progress), tie_weights=self.is_tied
            )
            return terms

        if len(self.weights) > 1:
            stacked: dict[str, Tensor] = vmap(of_one)(self._named(self.weights), self.floats)
            return stacked
        floats = {name: values[0] for name, values in self.floats.items()}
        return {name: term[None] for name, term in of_one(self._named(self.weights[0]), floats).items()}

    def network_state(self, weights: Tensor, statistics: dict[str, Tensor]) -> dict[str, Tensor]:
        """A copy of the network's part of one trial's weights and statistics, and of its other buffers."""
        trained = self._named(weights) | statistics
        state = own_state(self.trainee.network)
        return {name: trained.get(f"network.{name}", value).clone() for name, value in state.items()}

    def _named(self, weights: Tensor) -> dict[str, Tensor]:
        pieces = weights.split([shape.numel() for shape in self.shapes.values()], dim=-1)
        return {
            name: piece.view(weights.shape[:-1] + shape)
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }
