"""Tensors as files and hashes need them."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor, nn


class Portable(nn.Module):
    """A module of another library, whose weights are stored under names that outlive that library."""

    def to_stored(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Weights for this module, from the names of its `state_dict` to those of a file."""
        return dict(state)

    def from_stored(self, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Weights from a file of any format, under the names of this module's `state_dict`."""
        return dict(stored)


def storable(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies, since safetensors refuses tensors that are strided or share memory."""
    return {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}


def as_safetensors(tensors: Mapping[str, Tensor]) -> bytes:
    """A file's content. The library's `save_file` ignores the umask, and hides a full disk's `OSError`."""
    return safetensors.torch.save(storable(tensors))


def parse_tensors(content: bytes) -> dict[str, Tensor]:
    """Copies of a safetensors file's tensors. Those of `load_file` would change with the file."""
    return storable(safetensors.torch.load(content))


def raw_bytes(tensor: Tensor) -> memoryview:
    """Also of a type that NumPy lacks."""
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
