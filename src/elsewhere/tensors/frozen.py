"""A user's own network: making it from its name, and running it frozen."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from elsewhere.core.errors import InputError
from elsewhere.core.plugins import made
from elsewhere.core.progress import bar
from elsewhere.core.streams import Inputs
from elsewhere.core.types import Array
from elsewhere.tensors.devices import lent
from elsewhere.tensors.files import as_safetensors, parse_tensors
from elsewhere.tensors.loading import chunk_size, chunks_on
from elsewhere.tensors.threads import borrowed_generator

MOST_FRESH_WEIGHTS = 5_000_000  # a larger network is seldom meant to start from scratch


def network_in(path: str) -> nn.Module:
    """From `mine.py:Net`. Its random weights are the same each time, so that a run can be resumed."""
    with borrowed_generator():
        torch.default_generator.manual_seed(0)
        network = made(path, "network", lambda found: isinstance(found, nn.Module))
    if not isinstance(network, nn.Module):
        raise InputError(
            f"{path} must be a torch.nn.Module, or return one. It gave a {type(network).__name__}."
        )
    return network


def looks_pretrained(network: nn.Module) -> bool:
    """Return whether a network seems to have been trained.

    A normalising layer starts with equal weights and zero biases. A network with none is judged by size.
    """
    norms = [layer for layer in network.modules() if "Norm" in type(layer).__name__]
    vectors = [dict(layer.named_parameters(recurse=False)) for layer in norms]
    telling = [own.get("bias", own.get("weight")) for own in vectors]
    if made := [each for each in telling if each is not None and not nn.parameter.is_lazy(each)]:
        return any(each.min() < each.max() for each in made)
    weights = [each for each in network.parameters() if not nn.parameter.is_lazy(each)]
    return sum(each.numel() for each in weights) > MOST_FRESH_WEIGHTS


@dataclass(frozen=True, eq=False)
class FrozenModule:
    """A copy of a network in evaluation mode, the `shape` of the rows that it takes, and where it runs."""

    network: nn.Module
    shape: tuple[int, ...]
    device: str = "cpu"

    @classmethod
    def of(cls, network: nn.Module, shape: Sequence[int], weights: bytes | None = None) -> Self:
        network = deepcopy(network).cpu().eval().requires_grad_(False)
        try:
            if weights is not None:
                network.load_state_dict(parse_tensors(weights))
        except RuntimeError as error:
            raise InputError(
                "The model's weights do not fit the network. Is it the one that was trained?"
            ) from error
        return cls(network, tuple(shape))

    def weights(self) -> bytes:
        return as_safetensors(self.network.state_dict())

    @torch.no_grad()
    def features(self, x: Inputs, device: str | None = None, progress: bool = False) -> Array:
        place = torch.device(device or self.device)
        size, parts = chunk_size(self.shape, place), []
        with lent(self.network, str(place)) as network, bar(f"Embedding {len(x):,} rows", progress) as tell:
            for rows in chunks_on(x, size, place):
                parts.append(_features(network, rows))
                tell(len(parts) * size / (len(x) + size))
            return torch.cat(parts).cpu().numpy()


def _features(network: nn.Module, rows: Tensor) -> Tensor:
    try:
        z = network(rows)
    except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
        raise InputError(
            f"The encoder cannot take float32 rows of shape {list(rows.shape[1:])}: {error}"
        ) from error
    if not isinstance(z, Tensor) or z.ndim != 2:
        found = list(z.shape) if isinstance(z, Tensor) else type(z).__name__
        raise InputError(f"The encoder must return a [rows, features] tensor. It gave {found}.")
    return z.float()
