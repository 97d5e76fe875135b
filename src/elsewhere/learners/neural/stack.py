"""Trials of one shape as one computation: their weights are the rows of a matrix."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.func import functional_call, vmap

from elsewhere.core.types import Array
from elsewhere.learners.neural.trainee import Trainee
from elsewhere.methods.base import Method
from elsewhere.methods.batch import Batch
from elsewhere.networks.network import has_tied_weights, own_state


class Stack:
    """The trials differ in their weights and float settings. They share the first one's buffers."""

    def __init__(self, trainees: Sequence[Trainee], methods: Sequence[Method], device: torch.device) -> None:
        rows = [
            torch.cat([value.flatten() for value in trainee.trainable().values()]) for trainee in trainees
        ]
        self.weights = torch.stack(rows).detach().to(device).requires_grad_()
        self.trainee, self.method = trainees[0], copy.copy(methods[0])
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

    def decay_divisors(self, progress: float) -> Tensor:
        """For each trial, as a column."""
        vars(self.method).update(self.floats)
        return torch.as_tensor(self.method._decay_divisor(progress), device=self.weights.device).reshape(
            -1, 1
        )

    def start_head(self, weight: Array, bias: Array) -> None:
        """Set every trial's linear head."""
        named = self._named(self.weights.detach())
        for name, values in {"weight": weight, "bias": bias}.items():
            named[f"network.head.0.{name}"].copy_(torch.from_numpy(values))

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
