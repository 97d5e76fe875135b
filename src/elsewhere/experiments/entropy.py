"""The information bottleneck's objective, as the Twins paper tracks it during training."""

import torch

from elsewhere.core.types import Array
from elsewhere.penalties import knn_entropy
from elsewhere.penalties.moments import standardise

NEIGHBOURS, REDUNDANCY = 5, 5e-3  # the paper's
BOTTLENECK, SCALED_BOTTLENECK = "bottleneck", "bottleneck of standardised z"


def bottleneck(z: Array, y: Array) -> dict[str, float]:
    """H(Z|Y) − λ H(Z) in nats. Merely shrinking z lowers it, so it is also given for standardised columns."""
    plain, labels = torch.tensor(z, dtype=torch.float64), torch.tensor(y)
    return {
        name: (knn_entropy(rows, labels, k=NEIGHBOURS) - REDUNDANCY * knn_entropy(rows, k=NEIGHBOURS)).item()
        for name, rows in ((BOTTLENECK, plain), (SCALED_BOTTLENECK, standardise(plain)))
    }
