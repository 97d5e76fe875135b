"""Where training runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from elsewhere.core.errors import InputError


def choose_devices(name: str, worth_a_gpu: bool) -> list[str]:
    """`cuda` is every CUDA device. `auto` takes the GPUs for networks large enough to gain from one."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() * torch.cuda.is_available())]
    available = {"cpu": ["cpu"]}
    if torch.backends.mps.is_available():
        available["mps"] = ["mps"]
    if gpus:
        available |= {gpu: [gpu] for gpu in gpus} | {"cuda": gpus}
    if name == "auto":
        return list(available.values())[-1 if worth_a_gpu else 0]
    if name not in available:
        raise InputError(f"The device {name!r} is not available here. Use auto, {', '.join(available)}.")
    return available[name]


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Keep cuDNN to kernels that sum in a fixed order, and put the global generators back afterwards."""
    cudnn = torch.backends.cudnn
    before, cudnn.deterministic, cudnn.benchmark = (cudnn.deterministic, cudnn.benchmark), True, False
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before


def is_mixed(precision: str, device: torch.device) -> bool:
    if precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return precision == "mixed"
