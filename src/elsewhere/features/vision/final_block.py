"""The part of a backbone that `finetune="last"` trains, found by tracing one forward pass."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from elsewhere.core.errors import InputError
from elsewhere.features.vision.backbone import Backbone, FrozenStatistics

POOLINGS = ("none", "first token", "tokens", "patch tokens", "pixels")
# A hook sees the passes of every thread, so a backbone with hooks is run by one thread at a time.
_hooked = threading.RLock()


class Pool(nn.Module):
    """One way to pool tokens or pixels. It stands in for a backbone's own function, which no hook sees."""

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
    """A module as it ran in a traced pass: its arguments, and how many modules it was nested in."""

    module: nn.Module
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    depth: int


class FinalBlock(FrozenStatistics):
    """Turns the input of a backbone's final block into the backbone's features.

    It shares its layers with the backbone, and its weights are stored under the keys that they have there.

    Args:
        backbone: where the layers are from.
        block: the final block's call.
        rest: what follows it, such as a normalisation and the pooling.
    """

    def __init__(self, backbone: Backbone, block: Call, rest: list[nn.Module]) -> None:
        super().__init__()
        self.block, self.rest = block.module, nn.Sequential(*rest)
        self.arguments, self.options = block.arguments[1:], block.options
        self.converter = backbone.converter
        paths = {module: path for path, module in backbone.named_modules()}
        parts = {"block": self.block} | {f"rest.{index}": layer for index, layer in enumerate(rest)}
        # For each part that has weights, its path in the backbone.
        self.paths = {name: paths[part] for name, part in parts.items() if part.state_dict()}

    def to_stored(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.converter.to_checkpoint(_moved(state, self.paths))

    def from_stored(self, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
        own = self.state_dict()
        if stored.keys() == own.keys():  # this version of the library wrote them in format 1
            return dict(stored)
        if any(key.startswith("block.") for key in stored):
            stored = self._from_format_1(stored)
        state = self.converter.from_checkpoint(stored, _moved(own, self.paths))
        return _moved(state, {path: name for name, path in self.paths.items()})

    def _from_format_1(self, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Move weights from `block` and `rest.N` to where a checkpoint has them.

        They are matched by order, since N also counts layers without weights, which vary between versions.
        """
        numbers = sorted({int(key.split(".")[1]) for key in stored if key.startswith("rest.")})
        names = ["block", *(f"rest.{number}" for number in numbers)]
        return _moved(stored, dict(zip(names, map(self._checkpoint_path, self.paths), strict=False)))

    def _checkpoint_path(self, name: str) -> str:
        """Where a checkpoint has a part, as the converter shows by moving a weight that is put there."""
        (key,) = self.to_stored({f"{name}.weight": torch.empty(0)})
        return key.removesuffix(".weight")

    def forward(self, x: Tensor) -> Tensor:
        # Some blocks take tensors within tuples, such as rotary positions, which `to` would not move.
        arguments, options = tree_map_only(
            Tensor, lambda each: each.to(x.device), (self.arguments, self.options)
        )
        outputs = self.block(x, *arguments, **options)
        features: Tensor = self.rest(outputs[0] if isinstance(outputs, tuple) else outputs)
        return features.flatten(1)


class BeforeFinalBlock(nn.Module):
    """Turns pixels from 0 to 1 into the input of a backbone's final block.

    It runs the whole backbone. An export drops the layers whose results are not used.
    """

    def __init__(self, backbone: Backbone, final_block: FinalBlock) -> None:
        super().__init__()
        self.backbone, self.path = backbone, final_block.paths["block"]

    def forward(self, pixels: Tensor) -> Tensor:
        with recording_inputs(self.backbone.get_submodule(self.path)) as inputs:
            self.backbone(pixels)
        return inputs[-1]


@contextmanager
def recording_inputs(module: nn.Module) -> Iterator[list[Tensor]]:
    """A list that gets a copy of the module's input each time it runs."""
    inputs: list[Tensor] = []
    with _hooked, module.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0].clone())):
        yield inputs


@torch.no_grad()
def final_block_of(backbone: Backbone, shape: tuple[int, ...]) -> FinalBlock:
    """Find a backbone's final block for images of this shape, and check that it gives the same features."""
    pixels = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    calls, features = _trace(backbone, pixels.to(backbone.mean.device))
    containers = (m for m in backbone.modules() if isinstance(m, nn.Sequential | nn.ModuleList))
    blocks = {child for container in containers for child in container if _is_composite(child)}
    for start in [index for index, call in enumerate(calls) if call.module in blocks][-1:]:
        block, rest = calls[start], list(_followers(calls[start:]))
        extras = [*block.arguments[1:], *block.options.values()]
        if not block.arguments or any(isinstance(extra, Tensor) for extra in extras):
            break
        for kind, place in product(POOLINGS, range(len(rest) + 1)):
            candidate = FinalBlock(backbone, block, [*rest[:place], Pool(kind), *rest[place:]]).eval()
            with _hooked, suppress(RuntimeError, IndexError, TypeError, ValueError, AssertionError):
                found = candidate(block.arguments[0].clone())
                if found.shape == features.shape and torch.allclose(found, features, 1e-3, 1e-4):
                    return candidate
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

    with _hooked, ExitStack() as hooks:
        for module in backbone.modules():
            hooks.callback(module.register_forward_pre_hook(enter, with_kwargs=True).remove)
            hooks.callback(module.register_forward_hook(leave).remove)
        return calls, backbone(pixels)


def _moved(weights: Mapping[str, Tensor], paths: Mapping[str, str]) -> dict[str, Tensor]:
    """The same weights, with each of these paths at the start of a key replaced by its value."""

    def move(key: str) -> str:
        path = next((path for path in paths if key.startswith(f"{path}.")), None)
        return paths[path] + key.removeprefix(path) if path else key

    return {move(key): value for key, value in weights.items()}


def _is_composite(module: nn.Module) -> bool:
    return sum(isinstance(layer, nn.Linear | nn.Conv2d) for layer in module.modules()) > 1


def _followers(calls: list[Call]) -> Iterator[nn.Module]:
    """The modules that ran after the first call had ended, without those inside them."""
    depth = calls[0].depth
    for call in calls[1:]:
        if call.depth <= depth:
            depth = call.depth
            yield call.module
