"""The network that every method trains.

Heads: the shared one that predicts, and IIB's, which also know the domain.

What ARM and MTL add to a network: a summary of the rows of a domain, which each row is shown.

Their papers join the summary to the row. Here it is added, so that a pretrained encoder keeps its shape. It
starts at zero, so the network starts as ERM's.
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.func import functional_call

from elsewhere.core.errors import InputError
from elsewhere.features.examples import CUSTOM, OWN_NETWORK
from elsewhere.neural.losses import one_hot
from elsewhere.neural.networks.architecture import Architecture
from elsewhere.neural.networks.encoders import BUILDERS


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


# From values `[n, ...]` to the mean of each row's domain, as `[n, ...]` or `[1, ...]`.
Pool: TypeAlias = Callable[[Tensor], Tensor]

CHANNELS, UNITS = 16, 64


def over_all_rows(values: Tensor) -> Tensor:
    return values.mean(0, keepdim=True)


class Context(nn.Module):
    """None: each row is predicted alone."""

    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__()

    def before(self, x: Tensor, pool: Pool) -> Tensor:
        return x

    def after(self, z: Tensor, pool: Pool) -> Tensor:
        return z


class MeanEmbedding(Context):
    """The domain's mean z. Under a linear head, adding a linear map of it is the same as joining it."""

    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__(shape, width)
        self.mix = nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.mix.weight)

    def after(self, z: Tensor, pool: Pool) -> Tensor:
        shown: Tensor = z + self.mix(pool(z))
        return shown


class InputContext(Context):
    """The domain's mean output of a small network, in the shape of an input."""

    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__(shape, width)
        layers: list[nn.Module]
        if len(shape) == 3:
            layers = [
                nn.Conv2d(shape[0], CHANNELS, 3, padding=1),
                nn.Conv2d(CHANNELS, shape[0], 3, padding=1),
            ]
        else:
            layers = [nn.Linear(shape[-1], UNITS), nn.Linear(UNITS, shape[-1])]
        for weight in layers[1].parameters():
            nn.init.zeros_(weight)
        self.layers = nn.Sequential(layers[0], nn.ReLU(), layers[1])

    def before(self, x: Tensor, pool: Pool) -> Tensor:
        return x + pool(self.layers(x))


CONTEXTS: dict[str, type[Context]] = {"none": Context, "embedding": MeanEmbedding, "input": InputContext}


class Network(nn.Module):
    """`head(encoder(x))`. Every method trains one, and it is all that prediction needs."""

    def __init__(self, encoder: nn.Module, head: nn.Sequential, width: int, context: Context) -> None:
        super().__init__()
        self.encoder, self.head, self.width, self.context = encoder, head, width, context
        self.training_type: torch.dtype | None = None  # that of the encoder, if not float32

    @property
    def n_outputs(self) -> int:
        last = self.head[-1] if self.head else None
        return last.out_features if isinstance(last, nn.Linear) else self.width

    @cached_property
    def is_tied(self) -> bool:
        return has_tied_weights(self)

    def encode(self, x: Tensor, pool: Pool = over_all_rows) -> Tensor:
        """Mixed precision is for training the encoder only: penalties and predictions keep every digit."""
        is_mixed = self.training and self.training_type
        with torch.autocast(x.device.type, self.training_type) if is_mixed else nullcontext():
            z: Tensor = self.encoder(self.context.before(x, pool))
        return self.context.after(z.to(x.dtype), pool)

    def forward(self, x: Tensor, with_head: bool = True, pool: Pool = over_all_rows) -> Tensor:
        z = self.encode(x, pool)
        outputs: Tensor = self.head(z) if with_head else z
        return outputs


def build_network(
    architecture: Architecture, custom: nn.Module | None = None, device: torch.device | None = None
) -> Network:
    """A new network. A custom encoder is copied with its weights, never changed, and tried on the device."""
    if architecture.encoder != CUSTOM:
        encoder = BUILDERS[architecture.encoder](architecture)
    elif custom is None:
        raise InputError(OWN_NETWORK)
    else:
        encoder = _copy(custom).to(device or "cpu")
    width = _output_width(encoder, architecture.shape, device if architecture.encoder == CUSTOM else None)
    head = make_head(architecture.head, width, architecture.n_outputs)
    # With its last layer at zero, a network stopped early holds no random function beside what it learnt.
    for weight in (head[-1] if head else encoder).parameters():
        nn.init.zeros_(weight)
    return Network(encoder, head, width, CONTEXTS[architecture.context](architecture.shape, width))


def _output_width(encoder: nn.Module, shape: tuple[int, ...], device: torch.device | None) -> int:
    try:
        with torch.no_grad():
            z = encoder.eval()(torch.zeros(2, *shape, device=device))
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
        raise InputError(
            f"The encoder cannot take float32 rows of shape {list(shape)}: {error}. A table grows "
            "columns for categories and missing cells; start with nn.LazyLinear to accept any number."
        ) from error
    if not isinstance(z, Tensor) or z.ndim != 2:
        found = list(z.shape) if isinstance(z, Tensor) else type(z).__name__
        raise InputError(f"The encoder must return a [rows, features] tensor. For 2 rows it gave {found}.")
    return z.shape[1]


def _copy(encoder: nn.Module) -> nn.Module:
    try:
        return copy.deepcopy(encoder)
    except (RuntimeError, ValueError, TypeError) as error:
        raise InputError(
            f"Each trial needs a copy of the encoder, and copy.deepcopy failed: {error} Lazy batch norm and "
            "the old weight_norm cannot be copied."
        ) from error


def has_tied_weights(module: nn.Module) -> bool:
    """Looking for them takes much of a small network's step, so it is done once."""
    tensors = [
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    ]
    return len({id(value) for _, value in tensors}) < len(tensors)


def own_state(network: Network) -> dict[str, Tensor]:
    """Parameters and stored buffers by name, with tied ones listed once."""
    stored = network.state_dict().keys()
    tensors = [*network.named_parameters(), *network.named_buffers()]
    return {name: value.detach() for name, value in tensors if name in stored}
