"""Adam and SGD on a matrix of weights whose rows are trials.

PyTorch's optimisers take one learning rate per tensor, and a stack needs one per row. The tests hold these
equal to PyTorch's.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from elsewhere.learners.neural.recipe import Recipe

MOMENTUM, SQUARE_MOMENTUM, EPSILON = 0.9, 0.999, 1e-8
FIRST_SCALE, STEPS_TO_DOUBLE = 2.0**12, 500


class Optimizer:
    """The buffers of batch norm among `buffers` are averaged as the weights are, to go on fitting them."""

    def __init__(
        self, weights: Tensor, recipes: Sequence[Recipe], buffers: Iterable[tuple[str, Tensor]] = ()
    ) -> None:
        self.weights, self.kind, self.count = weights.detach(), recipes[0].optimizer, 0
        rows = [
            [recipe.lr, recipe.weight_decay, recipe.clip or torch.inf, recipe.averaging] for recipe in recipes
        ]
        self.lr, self.decay, self.clip, self.window = torch.tensor(rows).to(self.weights).split(1, dim=1)
        self.clips = any(recipe.clip for recipe in recipes)
        self.mean, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        # A checkpoint in mid-run is partly the luck of its last steps, which selection would take for merit.
        self.averages = any(recipe.averaging for recipe in recipes)
        self.average = self.weights.clone() if self.averages else self.weights
        self.running = {name: value for name, value in buffers if self.averages and ".running_" in name}
        self.statistics = {name: value.repeat(len(recipes), 1) for name, value in self.running.items()}

    def tensors(self) -> dict[str, Tensor]:
        tensors = {"weights": self.weights, "mean": self.mean, "square": self.square}
        return tensors | {"average": self.average} | self.statistics if self.averages else tensors

    def step(self, gradient: Tensor, lr_factor: float, decay_divisors: Tensor | None = None) -> None:
        self.count += 1
        self._descend(
            gradient, lr_factor, self.decay if decay_divisors is None else self.decay / decay_divisors
        )
        if self.averages:
            share = 1 / (1 + self.window * (self.count - 1))
            self.average.lerp_(self.weights, share)
            for name, value in self.running.items():
                self.statistics[name].lerp_(value, share)

    def _descend(self, gradient: Tensor, lr_factor: float, decay: Tensor) -> None:
        lr = self.lr if lr_factor == 1 else self.lr * lr_factor
        if self.clips:
            gradient = gradient * (self.clip / gradient.norm(dim=1, keepdim=True)).clamp(max=1)
        if self.kind == "adamw":
            self.weights.mul_(1 - lr * decay)
        else:
            gradient = gradient.addcmul(self.weights, decay)
        if self.kind == "sgd":
            self.weights.addcmul_(self.mean.mul_(MOMENTUM).add_(gradient), -lr)
            return
        self.mean.lerp_(gradient, 1 - MOMENTUM)
        self.square.mul_(SQUARE_MOMENTUM).addcmul_(gradient, gradient, value=1 - SQUARE_MOMENTUM)
        scale = (self.square / (1 - SQUARE_MOMENTUM**self.count)).sqrt_().add_(EPSILON)
        self.weights.addcdiv_(self.mean * lr, scale, value=-1 / (1 - MOMENTUM**self.count))


class LossScale:
    """Multiplies the loss so that small gradients survive float16. It halves when they overflow."""

    def __init__(self, weights: Tensor) -> None:
        self.weights, self.scale = weights, torch.full_like(weights[:, :1], FIRST_SCALE).detach()

    def gradient(self, losses: Tensor) -> Tensor:
        """Zero for a trial that overflowed. Finding that out here stalls no GPU."""
        scaled = torch.autograd.grad(losses @ self.scale[:, 0].clone(), self.weights)[0]
        is_finite = scaled.isfinite().all(1, keepdim=True)
        gradient = torch.where(is_finite, scaled / self.scale, 0)
        self.scale.mul_(torch.where(is_finite, 2 ** (1 / STEPS_TO_DOUBLE), 0.5))
        return gradient
