"""What a briefly trained model makes of each row. It has had time for the easiest cue only, so the rows
that it gets wrong are those that contradict a shortcut, if there is one (Liu et al., 2021)."""

import numpy as np
import torch
from torch import Tensor

from elsewhere.core.examples import Examples, Predictor
from elsewhere.core.types import Array
from elsewhere.tensors.losses import row_losses

# A model that is right less often has found no shortcut. It is only young, and cancelling it would cancel
# all that there is to learn.
LEAST_SHARE_RIGHT = 0.8


def verdicts(predictor: Predictor | None, examples: Examples) -> Tensor:
    """The probability of each row's class, or a regression's error. All alike if the model diverged."""
    y = torch.tensor(examples.y)
    if predictor is None:
        return torch.ones(len(y))
    outputs = torch.from_numpy(predictor.outputs(examples.x))
    return (outputs[:, 0] - y if y.is_floating_point() else (-row_losses(outputs, y)).exp()).nan_to_num()


def emphases(shortcut: Array, are_classes: bool, most: int) -> Array:
    """One over each row's likelihood, up to `most`. Among rows drawn so, the shortcut predicts nothing.

    A regression's errors are taken to be Gaussian.
    """
    shortcut = shortcut.astype(float)
    if are_classes and np.mean(shortcut > 0.5) < LEAST_SHARE_RIGHT:
        return np.ones_like(shortcut)
    likelihood = shortcut if are_classes else np.exp(-(shortcut**2) / (2 * np.mean(shortcut**2) or 1))
    weights: Array = 1 / np.maximum(likelihood, 1 / most)
    return weights
