"""Entropy by nearest neighbours, and the Twins objective estimated with it."""

import math

import torch
from torch import Tensor

from elsewhere.penalties.moments import require_one_per_row, require_rows, standardise


def knn_entropy(z: Tensor, labels: Tensor | None = None, *, k: int = 5, floor: float = 0.0) -> Tensor:
    """Estimate the entropy H(Z), or H(Z | labels), in nats, from the distances between samples.

    This is the Kozachenko-Leonenko estimate, the mean over rows of log(m · V_d · r^d) − ψ(k): r is the
    distance to the k-th nearest of the m other rows with the same label, and V_d the volume of the unit ball.
    A label with too few rows uses its farthest one, and a row alone is left out. Time and memory grow
    with n².

    Args:
        z: the samples `[n, d]`.
        labels: integers `[n]` to condition on.
        k: which nearest neighbour gives the distance.
        floor: r becomes √(r² + floor²), which bounds the estimate below.

    >>> import torch
    >>> from elsewhere.penalties import knn_entropy
    >>> z = torch.randn(2000, 1, generator=torch.Generator().manual_seed(0))
    >>> round(knn_entropy(z).item(), 1)  # ½ log 2πe = 1.42
    1.4
    """
    require_rows(z)
    n, d = z.shape
    eligible = ~torch.eye(n, dtype=torch.bool, device=z.device)
    if labels is not None:
        require_one_per_row(labels, z, "labels")
        eligible = eligible & (labels[:, None] == labels)
    others = eligible.sum(1)
    rank = others.clamp(1, k)

    # The search needs no gradient, and the chosen distances are then taken exactly.
    centred = (z - z.mean(0)).detach()
    farness = (centred.square().sum(1) - 2 * centred @ centred.T).masked_fill(~eligible, math.inf)
    nearest = farness.topk(min(k, n), dim=1, largest=False).indices
    neighbour = nearest.gather(1, rank[:, None] - 1)[:, 0]
    squared = (z - z.index_select(0, neighbour)).square().sum(1) + max(floor**2, 1e-30)

    log_ball = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
    correction = others.clamp(min=1).to(z.dtype).log() - rank.to(z.dtype).digamma()
    counted = (others > 0).to(z.dtype)
    return ((d / 2 * squared.log() + log_ball + correction) * counted).sum() / counted.sum().clamp(min=1)


def twins_direct(
    z: Tensor, labels: Tensor, *, redundancy: float | Tensor = 5e-3, k: int = 5, noise: float = 0.1
) -> Tensor:
    """Measure how spread out z is within each class: the penalty of Twins-Direct.

    It is H(Z | labels) − redundancy · H(Z), by `knn_entropy` (the Twins paper's eq. 56 and 57).
    Log-distances have no lower bound, so training on them would collapse z. Here its columns are
    standardised, and distances have a floor.

    Args:
        z: the encoder's output `[n, d]`.
        labels: each row's class `[n]`, as an integer.
        redundancy: the weight of H(Z), which keeps z as a whole spread out.
        k: which nearest neighbour gives the distance.
        noise: sets the floor, at about the distance among n draws of noise with this deviation in each
            column.

    >>> import torch
    >>> from elsewhere.penalties import twins_direct
    >>> z, labels = torch.tensor([[0.0], [0.1], [5.0], [5.1]]), torch.tensor([0, 0, 1, 1])
    >>> bool(twins_direct(z, labels) < twins_direct(z, labels.roll(1)))
    True
    """
    z = standardise(z)
    n, d = z.shape
    floor = noise * math.sqrt(d) * min(k / n, 1) ** (1 / d)
    return knn_entropy(z, labels, k=k, floor=floor) - redundancy * knn_entropy(z, k=k, floor=floor)
