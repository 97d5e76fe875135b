"""Where training runs."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from typing import TypeVar

import torch
from torch import nn

from elsewhere.core.errors import InputError
from elsewhere.tensors.threads import borrowed_generator

TRAINING_TYPES = {"mixed": torch.bfloat16, "half": torch.float16}
FIRST_WITH_FLOAT16, FIRST_WITH_BFLOAT16 = (7, 0), (8, 0)  # compute capabilities: Volta and Ampere

Module = TypeVar("Module", bound=nn.Module)


def choose_devices(name: str, worth_a_gpu: bool) -> list[str]:
    """`cuda` is every CUDA device. `auto` takes the GPUs for networks large enough to gain from one."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [f"cuda:{index}" for index in range(count)]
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
    """Make this device the current one, and a seed give the same bits on it. The generators are put back."""
    with (
        torch.cuda.device(device) if device.type == "cuda" else nullcontext(),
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


def fastest_training(devices: Sequence[str]) -> str:
    """What `precision=auto` means on these devices. The oldest decides, so that a study has one precision."""
    on_cuda = all(name.startswith("cuda") for name in devices)
    oldest = min(map(torch.cuda.get_device_capability, devices)) if devices and on_cuda else (0, 0)
    if oldest >= FIRST_WITH_BFLOAT16:
        return "mixed"
    return "half" if oldest >= FIRST_WITH_FLOAT16 else "full"


@contextmanager
def lent(module: Module, device: str) -> Iterator[Module]:
    """A copy of a frozen module on a GPU, whose memory is afterwards free for the processes that train."""
    if device == "cpu":
        yield module
        return
    copy = deepcopy(module).to(device)
    try:
        yield copy
    finally:
        copy.to("meta")
        torch.cuda.empty_cache()
