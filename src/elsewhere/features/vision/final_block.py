"""A backbone's final block and what follows it, found by watching one forward pass."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from elsewhere.core.errors import InputError
from elsewhere.features.vision.backbone import Backbone, FrozenStatistics

POOLINGS = ("none", "first token", "tokens", "patch tokens", "pixels")
# A hook sees the passes of every thread, so a backbone with hooks is run by one thread at a time.
watching = threading.RLock()


class Pool(nn.Module):
    """Backbones pool with functions, which no hook sees."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def forward(self, x: Tensor) -> Tensor:
        if self.kind == "first token":
            return x[:, 0]
        if self.kind == "pixels":
            return x.mean((2, 3))
        return x if self.kind == "none" else x[:, int(self.kind == "patch tokens") :].mean(1)


@dataclass(eq=False)
class Call:
    module: nn.Module
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    depth: int


class FinalBlock(FrozenStatistics):
    """From the final block's input to the backbone's features."""

    def __init__(self, block: Call, rest: list[nn.Module]) -> None:
        super().__init__()
        self.block, self.rest = block.module, nn.Sequential(*rest)
        self.arguments, self.options = block.arguments[1:], block.options

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.block(x, *self.arguments, **self.options)
        features: Tensor = self.rest(outputs[0] if isinstance(outputs, tuple) else outputs)
        return features.flatten(1)


@torch.no_grad()
def final_block_of(backbone: Backbone, shape: tuple[int, ...]) -> FinalBlock:
    """It shares the backbone's layers, and is checked to give the backbone's own features."""
    calls, features = _trace(backbone, torch.rand(2, *shape, generator=torch.Generator().manual_seed(0)))
    containers = (m for m in backbone.modules() if isinstance(m, nn.Sequential | nn.ModuleList))
    blocks = {child for container in containers for child in container if _is_composite(child)}
    for start in [index for index, call in enumerate(calls) if call.module in blocks][-1:]:
        block, rest = calls[start], list(_followers(calls[start:]))
        extras = [*block.arguments[1:], *block.options.values()]
        if not block.arguments or any(isinstance(extra, Tensor) for extra in extras):
            break
        for kind, place in product(POOLINGS, range(len(rest) + 1)):
            tail = FinalBlock(block, [*rest[:place], Pool(kind), *rest[place:]]).eval()
            with watching, suppress(RuntimeError, IndexError, TypeError, ValueError, AssertionError):
                found = tail(block.arguments[0].clone())
                if found.shape == features.shape and torch.allclose(found, features, 1e-3, 1e-4):
                    return tail
    raise InputError(
        f"The final block of {backbone.blueprint.name} cannot be run on its own. Use --finetune none or all."
    )


def _trace(backbone: Backbone, pixels: Tensor) -> tuple[list[Call], Tensor]:
    calls, depth = [], 0

    def enter(module: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        nonlocal depth
        calls.append(
            Call(module, tuple(a.clone() if isinstance(a, Tensor) else a for a in arguments), options, depth)
        )
        depth += 1

    def leave(*_: object) -> None:
        nonlocal depth
        depth -= 1

    with watching, ExitStack() as hooks:
        for module in backbone.modules():
            hooks.callback(module.register_forward_pre_hook(enter, with_kwargs=True).remove)
            hooks.callback(module.register_forward_hook(leave).remove)
        return calls, backbone(pixels)


def _is_composite(module: nn.Module) -> bool:
    return sum(isinstance(layer, nn.Linear | nn.Conv2d) for layer in module.modules()) > 1


def _followers(calls: list[Call]) -> Iterator[nn.Module]:
    """The modules that ran after the first call had ended, without those inside them."""
    depth = calls[0].depth
    for call in calls[1:]:
        if call.depth <= depth:
            depth = call.depth
            yield call.module
