"""Where training runs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from elsewhere.core.errors import InputError
from elsewhere.tensors.threads import borrowed_generator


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
    """Make a seed give the same bits on this device, and put the global generators back afterwards."""
    with (
        borrowed_generator([device] if device.type == "cuda" else []),
        nullcontext() if device.type == "cpu" else _summing_in_a_fixed_order(),
    ):
        yield


@contextmanager
def _summing_in_a_fixed_order() -> Iterator[None]:
    """By default a GPU adds in whatever order its threads finish.

    That is so in a convolution's gradient, and in that of rows picked twice, such as Twins' partners. A
    layer that has no ordered kernel still runs, and PyTorch's warning about it would be of no use to a user.
    """
    cudnn, mode = torch.backends.cudnn, torch.get_deterministic_debug_mode()
    before, cudnn.deterministic, cudnn.benchmark = (cudnn.deterministic, cudnn.benchmark), True, False
    torch.set_deterministic_debug_mode(mode or "warn")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*use_deterministic_algorithms")
            yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before
        torch.set_deterministic_debug_mode(mode)


def is_mixed(precision: str, device: torch.device) -> bool:
    if precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return precision == "mixed"
