"""The network that every method trains."""

import copy
from contextlib import nullcontext
from functools import cached_property

import torch
from torch import Tensor, nn

from elsewhere.core.encoders import CUSTOM, OWN_NETWORK
from elsewhere.core.errors import InputError
from elsewhere.networks.architecture import Architecture
from elsewhere.networks.context import CONTEXTS, Context, Pool, over_all_rows
from elsewhere.networks.encoders import BUILDERS
from elsewhere.networks.heads import make_head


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
