"""Where training runs.

The fastest precision in which a frozen network can run here.

PyTorch's generator and thread count, which all the threads of a process share. See `core.threads`.
"""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from copy import deepcopy
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from elsewhere.core.errors import InputError, unknown
from elsewhere.core.threads import TURN, threads
from elsewhere.core.types import Array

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


FULL, HALVED = PRECISIONS = ("float32", "bfloat16")
FEWEST_WEIGHTS = 5_000_000  # a smaller network is fast enough as it is
MOST_ERROR = 0.05  # as a share of the features' length

Network = TypeVar("Network", bound=nn.Module)


def fastest(
    network: Network, device: str, is_cached: Callable[[str], bool], try_out: Callable[[Network], Array]
) -> tuple[str, Network]:
    """The precision in which to embed some rows, and the network to do it with.

    Args:
        is_cached: whether all the rows are already embedded in a precision. Then nothing is tried.
        try_out: gives a few of the rows' features. Some networks fail in bfloat16, or lose too much.
    """
    if is_cached(FULL) or not _gains_from_halving(network, device):
        return FULL, network
    if is_cached(HALVED):
        return HALVED, network
    halved, exact = deepcopy(network).bfloat16(), try_out(network)
    with suppress(RuntimeError):
        if np.linalg.norm(try_out(halved) - exact) <= MOST_ERROR * np.linalg.norm(exact):
            return HALVED, halved
    return FULL, network


def cpu_has_bfloat16() -> bool:
    """Without instructions for bfloat16, a CPU is slower in it than in float32."""
    return torch.cpu._is_avx512_bf16_supported()


def _gains_from_halving(network: nn.Module, device: str) -> bool:
    if asked := os.environ.get("ELSEWHERE_PRECISION"):
        if asked not in PRECISIONS:
            raise unknown("ELSEWHERE_PRECISION", asked, PRECISIONS)
        return asked == HALVED
    is_large = sum(weights.numel() for weights in network.parameters()) >= FEWEST_WEIGHTS
    return is_large and device == "cpu" and cpu_has_bfloat16()


@contextmanager
def borrowed_generator(gpus: Sequence[torch.device] = ()) -> Iterator[None]:
    """Use the global generator, the only one that layers draw from, and leave it as it was."""
    with TURN, torch.random.fork_rng(gpus):
        yield


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Limit PyTorch, and the other numerical libraries, to so many threads."""
    with TURN:
        before = torch.get_num_threads()
        torch.set_num_threads(count)
        try:
            with threads(count):
                yield
        finally:
            torch.set_num_threads(before)
