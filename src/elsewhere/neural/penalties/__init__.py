"""The methods' penalties as pure functions of tensors, to add to the loss in any PyTorch training loop.

Each penalty returns a scalar, keeps shapes fixed and reads no values, so `torch.func.vmap` can run it. In
the shapes, `n` counts the rows of a batch, `d` the columns of the encoder's output z, and `k` the outputs.

>>> import torch
>>> from elsewhere import penalties
>>> encoder, x, domain = torch.nn.Linear(5, 3), torch.randn(8, 5), torch.arange(8) % 2
>>> penalties.coral(encoder(x), domain).backward()
>>> encoder.weight.grad.shape
torch.Size([3, 5])
"""

from elsewhere.neural.penalties.information import feature_variance, gaussian_kl, knn_entropy, twins_direct
from elsewhere.neural.penalties.invariance import coral, invariance_gap, irm, mmd, risk_variance, solved_gap
from elsewhere.neural.penalties.pairs import (
    cross_correlation,
    mined_partners,
    partners,
    twins,
    twins_gaussian,
)

__all__ = [
    "coral",
    "cross_correlation",
    "feature_variance",
    "gaussian_kl",
    "invariance_gap",
    "irm",
    "knn_entropy",
    "mined_partners",
    "mmd",
    "partners",
    "risk_variance",
    "solved_gap",
    "twins",
    "twins_direct",
    "twins_gaussian",
]
