"""Translates a backbone's weights between the keys of its `state_dict` and the keys that are stored.

Transformers renames a model's layers from one version to the next, but every version reads the checkpoints on
the Hub. So weights are stored under a checkpoint's keys, and Transformers' own converter translates them.

Format 1 stored the `state_dict` as it was. Up to Transformers 5.8, its keys are nearly all a checkpoint's.
Later versions renamed many, and their converters read only checkpoints and their own keys. So the rules in
`FAMILIES` record the way back, as of 5.27. Files that are written today need no new rule.
"""

import re
from collections.abc import Collection, Mapping
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from elsewhere.core.devices import borrowed_generator
from elsewhere.core.errors import InputError
from elsewhere.features.backbones.hub import TRANSFORMERS, library, quiet_transformers

Weights = Mapping[str, Tensor]
PREFIX = "model."  # of every key, since a `Backbone` holds the library's network as `model`
CONVERSION = "transformers.core_model_loading"

# For format 1: a pattern in an internal key of Transformers 5.27, and what a checkpoint has in its place.
Rules = Mapping[str, str]
ATTENTION = {
    r"attention\.q_proj": "attention.attention.query",
    r"attention\.k_proj": "attention.attention.key",
    r"attention\.v_proj": "attention.attention.value",
    r"attention\.o_proj": "attention.output.dense",
}
SELF_ATTENTION = {pattern: key.replace(".attention.", ".self.") for pattern, key in ATTENTION.items()}
MLP = {r"mlp\.fc1": "intermediate.dense", r"mlp\.fc2": "output.dense"}
VIT = {r"^layers\.": "encoder.layer.", **ATTENTION, **MLP}  # also DeiT, I-JEPA and ViT-MSN
BEIT = VIT | {
    r"^shared_position_bias": "encoder.relative_position_bias",
    r"(\d)\.relative_position_bias\.": r"\1.attention.attention.relative_position_bias.",
}
SWIN = {**SELF_ATTENTION, **MLP, r"attention\.relative_position_bias\.": "attention.self."}
DINOV2 = {**ATTENTION, r"mlp\.down_proj": "mlp.weights_out"}
DINOV3 = {r"^model\.": ""}
SEGFORMER = {
    r"^stages\.(\d+)\.(patch_embeddings|layer_norm)": r"encoder.\2.\1",
    r"^stages\.(\d+)\.blocks": r"encoder.block.\1",
    **SELF_ATTENTION,
    r"attention\.sequence_reduction\.sequence_reduction": "attention.self.sr",
    r"attention\.sequence_reduction\.layer_norm": "attention.self.layer_norm",
    r"mlp\.fc": "mlp.dense",
    "layernorm_before": "layer_norm_1",
    "layernorm_after": "layer_norm_2",
}
FAMILIES = VIT, BEIT, SWIN, DINOV2, DINOV3, SEGFORMER
GATE, UP, GATE_AND_UP = "mlp.gate_proj", "mlp.up_proj", "mlp.weights_in"


class Converter:
    """Leaves the keys as they are, for a network whose own keys are its checkpoint's, as in timm."""

    def to_checkpoint(self, state: Weights) -> dict[str, Tensor]:
        """Return all or part of a backbone's `state_dict` under the keys of a checkpoint."""
        return dict(state)

    def from_checkpoint(self, stored: Weights, like: Weights) -> dict[str, Tensor]:
        """Return stored weights under the keys of `like`, the part of the `state_dict` that they replace."""
        return dict(stored)


class TransformersConverter(Converter):
    """Translates the keys of a Transformers model. It holds no weights, so it is cheap to copy.

    Args:
        model: only its class and configuration are kept.
        trained_under: the version of Transformers that a user can fall back on.
    """

    def __init__(self, model: Any, trained_under: str | None) -> None:
        self.model_class, self.config, self.trained_under = type(model), model.config, trained_under

    def to_checkpoint(self, state: Weights) -> dict[str, Tensor]:
        """Return the weights with the installed version's renaming undone."""
        return _prefixed(self._revert(_unprefixed(state)))

    def from_checkpoint(self, stored: Weights, like: Weights) -> dict[str, Tensor]:
        """Return the weights under the installed version's keys, whichever version stored them."""
        if stored.keys() == like.keys():  # nothing is renamed, or this version wrote them in format 1
            return dict(stored)
        own = _unprefixed(like)
        expected = self._revert(own)
        weights = self._fitted(with_checkpoint_keys(_unprefixed(stored), expected), expected)
        if expected.keys() != own.keys():
            weights = self._convert(weights, own)
        return _prefixed(weights)

    def _revert(self, state: Weights) -> dict[str, Tensor]:
        """Return unprefixed weights under a checkpoint's keys."""
        if not find_spec(CONVERSION):  # before version 5, a model has its checkpoint's keys
            return dict(state)
        # A loaded model would revert to the keys of the file that it came from, whatever those were.
        with quiet_transformers(), torch.device("meta"):
            blank = self.model_class(self.config)
        return dict(library(CONVERSION).revert_weight_conversion(blank, dict(state)))

    def _convert(self, weights: Weights, own: Weights) -> dict[str, Tensor]:
        """Load a checkpoint's weights into a new model, and return the entries that `own` names."""
        with quiet_transformers(), borrowed_generator():
            model, loading = self.model_class.from_pretrained(
                None, config=self.config, state_dict=weights, dtype=torch.float32, output_loading_info=True
            )
        state = model.state_dict()
        return {key: state[key] for key in own if key not in loading["missing_keys"]}

    def _fitted(self, weights: Weights, expected: Weights) -> dict[str, Tensor]:
        """Return the weights that `expected` names, and refuse any of an unknown key or a wrong shape.

        Tables of indices, such as Swin's, are among the weights in some versions only, so they may be absent.
        """
        for key, value in weights.items():
            if value.is_floating_point() and (key not in expected or value.shape != expected[key].shape):
                raise InputError(
                    f"The stored weight {key} does not fit the {self.model_class.__name__} of Transformers "
                    f"{library(TRANSFORMERS).__version__}. Load the model under the version that trained "
                    f"it, {self.trained_under}, and save it again."
                )
        indices = {key: value for key, value in expected.items() if not value.is_floating_point()}
        return indices | {key: value for key, value in weights.items() if key in expected}


def with_checkpoint_keys(stored: Mapping[str, Tensor], known: Collection[str]) -> dict[str, Tensor]:
    """Rename each weight whose key is not among a checkpoint's `known` keys, if a rule makes it one."""
    weights = dict(stored)
    for gate in stored:  # DINOv2-giant's SwiGLU layer is one matrix in a checkpoint
        up, joined = gate.replace(GATE, UP), gate.replace(GATE, GATE_AND_UP)
        if GATE in gate and up in stored and joined in known:
            weights[joined] = torch.cat([weights.pop(gate), weights.pop(up)])
    return {_checkpoint_key(key, known): value for key, value in weights.items()}


def _checkpoint_key(key: str, known: Collection[str]) -> str:
    if key in known:
        return key
    candidates = (_renamed(key, rules) for rules in FAMILIES)
    return next((candidate for candidate in candidates if candidate in known), key)


def _renamed(key: str, rules: Rules) -> str:
    for pattern, replacement in rules.items():
        key = re.sub(pattern, replacement, key)
    return key


def _prefixed(weights: Weights) -> dict[str, Tensor]:
    return {PREFIX + key: value for key, value in weights.items()}


def _unprefixed(weights: Weights) -> dict[str, Tensor]:
    return {key.removeprefix(PREFIX): value for key, value in weights.items()}
