"""Where training runs."""

import torch

from elsewhere.core.errors import InputError


def choose_device(name: str, worth_a_gpu: bool) -> torch.device:
    """`auto` takes a GPU for networks large enough to gain from one."""
    available = ["cpu"]
    if torch.backends.mps.is_available():
        available.append("mps")
    if torch.cuda.is_available():
        available += [*(f"cuda:{index}" for index in range(torch.cuda.device_count())), "cuda"]
    if name == "auto":
        return torch.device(available[-1] if worth_a_gpu else "cpu")
    if name not in available:
        raise InputError(f"The device {name!r} is not available here. Use auto, {', '.join(available)}.")
    return torch.device(name)
