"""A pretrained image network, and its final block, which `finetune="last"` trains.

The final block is found by tracing one forward pass, so no architecture needs code of its own.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from elsewhere.core.errors import InputError
from elsewhere.core.phrasing import option
from elsewhere.core.torch_modules import Portable
from elsewhere.core.types import Json
from elsewhere.features.backbones.framing import Framing
from elsewhere.features.backbones.weight_keys import Converter, TransformersConverter

POOLINGS = ("none", "first token", "tokens", "patch tokens", "pixels")
# A hook sees the passes of every thread, so a backbone with hooks is run by one thread at a time.
_hooked = threading.RLock()


@dataclass(frozen=True)
class Blueprint:
    """Describes a backbone, so that it can be built again offline and given its stored weights.

    A model's file stores the fields under these names.

    Attributes:
        name: what the user called it, for reports and messages.
        library: `timm` or `transformers`.
        config: what that library builds the network from.
        framing: how the checkpoint's authors resize and crop images.
        mean, std: normalise each channel of pixels that run from 0 to 1.
        revision: the commit on the Hub that the weights came from. None for a folder, and in format 1.
        config_digest: a hash of a Transformers checkpoint's own `config.json`. Unlike `config`, it holds
            none of the defaults that each version fills in. None for timm, and in format 1.
    """

    name: str
    library: str
    config: Json
    framing: Framing
    mean: tuple[float, ...]
    std: tuple[float, ...]
    revision: str | None = None
    config_digest: str | None = None

    @classmethod
    def restore(cls, stored: Json) -> Self:
        """Return the blueprint that a model's file describes, in any format."""
        framing, mean, std = Framing(**stored["framing"]), tuple(stored["mean"]), tuple(stored["std"])
        return replace(cls(**stored), framing=framing, mean=mean, std=std)


class FrozenStatistics(Portable):
    """A module that is fine-tuned as in DomainBed: batch norm keeps its pretrained statistics."""

    def train(self, mode: bool = True) -> Self:
        """Set the mode of all layers but batch norm, which stays in evaluation mode."""
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.training = False
        return self


class Backbone(FrozenStatistics):
    """Turns pixels `[rows, 3, height, width]`, from 0 to 1, into features `[rows, features]`.

    The features are the network's pooled output, or else its class token, or else the mean of its last layer.

    Args:
        model: a network of timm or Transformers, without its classifier.
        blueprint: its description.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, blueprint: Blueprint) -> None:
        super().__init__()
        self.model, self.blueprint = model, blueprint
        self.register_buffer("mean", torch.tensor(blueprint.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(blueprint.std).view(-1, 1, 1), persistent=False)
        self.converter = Converter()
        if hasattr(model, "from_pretrained"):
            version = blueprint.config["model"].get("transformers_version")
            self.converter = TransformersConverter(model, version)
        self.eval()

    def to_stored(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the weights under a checkpoint's keys, which every version of the library reads."""
        return self.converter.to_checkpoint(state)

    def from_stored(self, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return stored weights under the keys of the installed library's `state_dict`."""
        return self.converter.from_checkpoint(stored, self.state_dict())

    def forward(self, pixels: Tensor) -> Tensor:
        """Normalise the pixels, run the network, and pool its output."""
        outputs = self.model(((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last))
        if isinstance(outputs, Tensor):
            return outputs.flatten(1)
        if isinstance(pooled := outputs.get("pooler_output"), Tensor):
            return pooled.flatten(1)
        states: Tensor = outputs["last_hidden_state"]
        if states.ndim == 4:
            return states.mean((2, 3))
        has_class_token = any("cls_token" in name for name, _ in self.model.named_parameters())
        return states[:, 0] if has_class_token else states.mean(1)


class FinalBlock(FrozenStatistics):
    """Turns the input of a backbone's final block into the backbone's features.

    It shares its layers with the backbone, and its weights are stored under the keys that they have there.

    Args:
        backbone: where the layers are from.
        block: the final block's call.
        rest: what follows it, such as a normalisation and the pooling.
    """

    def __init__(self, backbone: Backbone, block: "_Call", rest: list[nn.Module]) -> None:
        super().__init__()
        self.block, self.rest = block.module, nn.Sequential(*rest)
        self.arguments, self.options = block.arguments[1:], block.options
        self.converter = backbone.converter
        paths = {module: path for path, module in backbone.named_modules()}
        parts = {"block": self.block} | {f"rest.{index}": layer for index, layer in enumerate(rest)}
        # For each part that has weights, its path in the backbone.
        self.paths = {name: paths[part] for name, part in parts.items() if part.state_dict()}

    def to_stored(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the weights under the keys that the whole backbone's checkpoint has for them."""
        return self.converter.to_checkpoint(_moved(state, self.paths))

    def from_stored(self, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return stored weights of any format under this module's own keys."""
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
        """Return a part's path in a checkpoint, found by converting the key of a made-up weight."""
        (key,) = self.to_stored({f"{name}.weight": torch.empty(0)})
        return key.removesuffix(".weight")

    def forward(self, x: Tensor) -> Tensor:
        """Run the block with its traced arguments, and then the layers that follow it."""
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
        """Run the backbone, and return what its final block was given."""
        with recording_inputs(self.backbone.get_submodule(self.path)) as inputs:
            self.backbone(pixels)
        return inputs[-1]


@contextmanager
def recording_inputs(module: nn.Module) -> Iterator[list[Tensor]]:
    """Yield a list that gets a copy of the module's input each time it runs."""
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
            candidate = FinalBlock(backbone, block, [*rest[:place], _Pool(kind), *rest[place:]]).eval()
            with _hooked, suppress(RuntimeError, IndexError, TypeError, ValueError, AssertionError):
                found = candidate(block.arguments[0].clone())
                if found.shape == features.shape and torch.allclose(found, features, 1e-3, 1e-4):
                    return candidate
    raise InputError(
        f"The final block of {backbone.blueprint.name} cannot be run on its own. Use "
        f"{option('finetune', 'none')} or {option('finetune', 'all')}."
    )


class _Pool(nn.Module):
    """Pools tokens or pixels in one of the `POOLINGS`, in place of a function that no hook can see."""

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
class _Call:
    """A module as it ran in a traced pass, with its arguments and the number of modules around it."""

    module: nn.Module
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    depth: int


def _trace(backbone: Backbone, pixels: Tensor) -> tuple[list[_Call], Tensor]:
    """Run the backbone, and return the calls of all its modules in order, and its features."""
    calls, depth = [], 0

    def enter(module: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        nonlocal depth
        copies = tuple(each.clone() if isinstance(each, Tensor) else each for each in arguments)
        calls.append(_Call(module, copies, options, depth))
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
    """Return the weights with each of these paths, where a key starts with it, replaced by its value."""

    def move(key: str) -> str:
        path = next((path for path in paths if key.startswith(f"{path}.")), None)
        return paths[path] + key.removeprefix(path) if path else key

    return {move(key): value for key, value in weights.items()}


def _is_composite(module: nn.Module) -> bool:
    """Return whether a module has several layers with weights, as a block does."""
    return sum(isinstance(layer, nn.Linear | nn.Conv2d) for layer in module.modules()) > 1


def _followers(calls: list[_Call]) -> Iterator[nn.Module]:
    """Yield the modules that ran after the first call had ended, but not the modules inside them."""
    depth = calls[0].depth
    for call in calls[1:]:
        if call.depth <= depth:
            depth = call.depth
            yield call.module
