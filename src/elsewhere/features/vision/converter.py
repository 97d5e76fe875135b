"""Translates a backbone's weights between the keys of its `state_dict` and those that are stored.

Transformers renames a model's layers from one version to the next, but every version reads the checkpoints on
the Hub. So weights are stored under a checkpoint's keys, and its own converter goes to and fro.
"""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from elsewhere.core.errors import InputError
from elsewhere.features.libraries import TRANSFORMERS, library, quiet_transformers
from elsewhere.features.vision.internal_keys import with_checkpoint_keys
from elsewhere.tensors.threads import borrowed_generator

Weights = Mapping[str, Tensor]
PREFIX = "model."  # of every key, since a `Backbone` holds the library's network as `model`
CONVERSION = "transformers.core_model_loading"


class Converter:
    """For a network whose own keys are those of its checkpoints, as timm's are."""

    def to_checkpoint(self, state: Weights) -> dict[str, Tensor]:
        """All or some of a backbone's `state_dict`, under the keys of a checkpoint."""
        return dict(state)

    def from_checkpoint(self, stored: Weights, like: Weights) -> dict[str, Tensor]:
        """Stored weights under the keys of `like`, the part of the `state_dict` that they are to replace."""
        return dict(stored)


class TransformersConverter(Converter):
    """For a model of Transformers. It holds no weights, so it is cheap to copy with a part of the model.

    Args:
        model: only its class and configuration are kept.
        trained_under: the version of Transformers that a user can fall back on.
    """

    def __init__(self, model: Any, trained_under: str | None) -> None:
        self.model_class, self.config, self.trained_under = type(model), model.config, trained_under

    def to_checkpoint(self, state: Weights) -> dict[str, Tensor]:
        return _prefixed(self._revert(_unprefixed(state)))

    def from_checkpoint(self, stored: Weights, like: Weights) -> dict[str, Tensor]:
        if stored.keys() == like.keys():  # nothing is renamed, or this version wrote them in format 1
            return dict(stored)
        own = _unprefixed(like)
        expected = self._revert(own)
        weights = self._fitted(with_checkpoint_keys(_unprefixed(stored), expected), expected)
        if expected.keys() != own.keys():
            weights = self._convert(weights, own)
        return _prefixed(weights)

    def _revert(self, state: Weights) -> dict[str, Tensor]:
        if not find_spec(CONVERSION):  # before version 5, a model has its checkpoint's keys
            return dict(state)
        # A loaded model would revert to the keys of the file that it came from, whatever those were.
        with quiet_transformers(), torch.device("meta"):
            blank = self.model_class(self.config)
        return dict(library(CONVERSION).revert_weight_conversion(blank, dict(state)))

    def _convert(self, weights: Weights, own: Weights) -> dict[str, Tensor]:
        with quiet_transformers(), borrowed_generator():
            model, loading = self.model_class.from_pretrained(
                None, config=self.config, state_dict=weights, dtype=torch.float32, output_loading_info=True
            )
        state = model.state_dict()
        return {key: state[key] for key in own if key not in loading["missing_keys"]}

    def _fitted(self, weights: Weights, expected: Weights) -> dict[str, Tensor]:
        """Check the weights. Tables of indices, such as Swin's, are part of them in some versions only."""
        for key, value in weights.items():
            if value.is_floating_point() and (key not in expected or value.shape != expected[key].shape):
                raise InputError(
                    f"The stored weight {key} does not fit the {self.model_class.__name__} of Transformers "
                    f"{library(TRANSFORMERS).__version__}. Load the model under the version that trained "
                    f"it, {self.trained_under}, and save it again."
                )
        indices = {key: value for key, value in expected.items() if not value.is_floating_point()}
        return indices | {key: value for key, value in weights.items() if key in expected}


def _prefixed(weights: Weights) -> dict[str, Tensor]:
    return {PREFIX + key: value for key, value in weights.items()}


def _unprefixed(weights: Weights) -> dict[str, Tensor]:
    return {key.removeprefix(PREFIX): value for key, value in weights.items()}
