"""The task's loss, chosen by the targets' type, so that no method needs a branch for regression.

Integer targets are classes: softmax cross-entropy, or the logistic loss for one output column.
Floating-point targets are real numbers: squared error.
"""

import torch
from torch import Tensor
from torch.nn import functional as F


def row_losses(outputs: Tensor, y: Tensor) -> Tensor:
    """The loss `[n]` of outputs `[n, k]` for targets `[n]`."""
    if y.is_floating_point():
        return (outputs[:, 0] - y).square()
    if outputs.shape[1] == 1:
        return F.softplus(outputs[:, 0] * (1 - 2 * y))
    return -(outputs.log_softmax(1) * one_hot(y, outputs.shape[1], outputs.dtype)).sum(1)


def loss_gradients(outputs: Tensor, y: Tensor) -> Tensor:
    """The derivative `[n, k]` of each row's loss by its outputs, in closed form."""
    if y.is_floating_point():
        return 2 * (outputs - y[:, None])
    if outputs.shape[1] == 1:
        return outputs.sigmoid() - y[:, None]
    return outputs.softmax(1) - one_hot(y, outputs.shape[1], outputs.dtype)


def one_hot(index: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    """Unlike PyTorch's, this never reads the values, so it runs under `vmap` and stalls no GPU."""
    return (index[:, None] == torch.arange(size, device=index.device)).to(dtype)
