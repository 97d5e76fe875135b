"""Tensors as files and hashes need them."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor


def storable(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies, since safetensors refuses tensors that are strided or share memory."""
    return {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write a safetensors file. Its own `save_file` ignores the umask, and hides a full disk's `OSError`."""
    path.write_bytes(safetensors.torch.save(storable(tensors)))


def parse_tensors(content: bytes) -> dict[str, Tensor]:
    """Copies of a safetensors file's tensors. Those of `load_file` would change with the file."""
    return storable(safetensors.torch.load(content))


def raw_bytes(tensor: Tensor) -> memoryview:
    """Also of a type that NumPy lacks."""
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
