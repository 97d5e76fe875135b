"""Tensors as files and hashes need them."""

from collections.abc import Mapping

import torch
from torch import Tensor


def storable(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies, since safetensors refuses tensors that are strided or share memory."""
    return {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}


def raw_bytes(tensor: Tensor) -> memoryview:
    """Also of a type that NumPy lacks."""
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
