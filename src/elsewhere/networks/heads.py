"""Heads: the shared one that predicts, and IIB's, which also know the domain."""

import copy
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.func import functional_call

from elsewhere.tensors.losses import one_hot


def make_head(kind: str, width: int, n_outputs: int) -> nn.Sequential:
    """A `linear` head, an `mlp` of widths d/2 and d/4, or `none`."""
    if kind == "none":
        return nn.Sequential()
    # A narrower ReLU layer is often dead within a few steps.
    hidden = [max(width // 2, 16), max(width // 4, 16)] if kind == "mlp" else []
    return perceptron([width, *hidden, n_outputs])


def perceptron(widths: Sequence[int]) -> nn.Sequential:
    """Linear layers from each width to the next, with a ReLU between any two."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def identity_head(width: int) -> nn.Sequential:
    """A linear head that starts out doing what no head does."""
    head = make_head("linear", width, width)
    weight, bias = head.parameters()
    nn.init.eye_(weight)
    nn.init.zeros_(bias)
    return head


class HeadPerDomain(nn.Module):
    """A copy of a head for each domain. The copies start equal to it, so the gap starts at zero."""

    def __init__(self, head: nn.Sequential, n_domains: int) -> None:
        super().__init__()
        layers = [layer for layer in head if isinstance(layer, nn.Linear)]
        self.weights = nn.ParameterList(layer.weight.detach().repeat(n_domains, 1, 1) for layer in layers)
        self.biases = nn.ParameterList(layer.bias.detach().repeat(n_domains, 1) for layer in layers)

    def forward(self, z: Tensor, domain: Tensor) -> Tensor:
        members = one_hot(domain, len(self.biases[0]), z.dtype)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            every_head = nn.functional.linear(z.relu() if depth else z, weight.flatten(0, 1), bias.flatten())
            z = (every_head.unflatten(1, bias.shape) * members[:, :, None]).sum(1)
        return z


class HeadWithDomainCode(nn.Module):
    """A copy of a head whose input is z joined with the one-hot domain, which starts with no weight."""

    def __init__(self, head: nn.Sequential, n_domains: int) -> None:
        super().__init__()
        first, *rest = copy.deepcopy(head)
        assert isinstance(first, nn.Linear)
        self.first, self.rest = first, nn.Sequential(*rest)
        self.codes = nn.Parameter(torch.zeros(n_domains, first.out_features))

    def forward(self, z: Tensor, domain: Tensor) -> Tensor:
        outputs: Tensor = self.rest(self.first(z) + one_hot(domain, len(self.codes), z.dtype) @ self.codes)
        return outputs


def frozen(module: nn.Module, *inputs: Tensor) -> Tensor:
    """Call a module so that gradients reach its inputs but not its weights."""
    weights = {name: value.detach() for name, value in module.named_parameters()}
    outputs: Tensor = functional_call(module, weights, inputs, tie_weights=False)
    return outputs
