"""The fastest precision in which a frozen network can run here."""

import os
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from elsewhere.core.errors import unknown
from elsewhere.core.types import Array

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
