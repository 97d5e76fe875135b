"""Penalties on how much information a representation holds: two bottlenecks, and entropy estimates."""

import math

import torch
from torch import Tensor

from elsewhere.neural.penalties.moments import (
    means,
    membership,
    require_one_per_row,
    require_rows,
    standardise,
)


def gaussian_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Bound how much a noisy representation holds about its input: IIB's compression term, L_z.

    It is KL(N(mean, diag(variance)) ‖ N(0, I)), in nats, averaged over the rows.

    Args:
        mean: the mean `[n, d]` of each row's representation.
        log_variance: the logarithm `[n, d]` of its variance.

    >>> import torch
    >>> from elsewhere.neural.penalties import gaussian_kl
    >>> gaussian_kl(torch.ones(5, 2), torch.zeros(5, 2))
    tensor(1.)
    """
    require_rows(mean, "mean")
    return 0.5 * (mean.square() + torch.expm1(log_variance) - log_variance).sum(1).mean()


def feature_variance(z: Tensor, domain: Tensor | None = None, *, n_domains: int | None = None) -> Tensor:
    """Measure how much the features vary: the bottleneck of IB-ERM and IB-IRM.

    It is the mean over the columns of their sample variance.

    Args:
        z: the encoder's output `[n, d]`.
        domain: each row's domain `[n]`. With it, the variance is taken in each domain, and averaged over
            those with two rows or more.
        n_domains: the number of domains, if they are numbered from 0. It saves counting them on a GPU.

    >>> import torch
    >>> from elsewhere.neural.penalties import feature_variance
    >>> feature_variance(torch.tensor([[0.0, 1.0], [2.0, 1.0]]))
    tensor(1.)
    """
    require_rows(z)
    if domain is None:
        return (z - z.mean(0)).square().mean(1).sum() / max(len(z) - 1, 1)
    members = membership(domain, n_domains, z)
    squares = members @ (z - members.T @ means(members, z)).square().mean(1)
    freedom = members.sum(1) - 1
    return (squares / freedom.clamp(min=1)).sum() / (freedom > 0).sum().clamp(min=1)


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
    >>> from elsewhere.neural.penalties import knn_entropy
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
    >>> from elsewhere.neural.penalties import twins_direct
    >>> z, labels = torch.tensor([[0.0], [0.1], [5.0], [5.1]]), torch.tensor([0, 0, 1, 1])
    >>> bool(twins_direct(z, labels) < twins_direct(z, labels.roll(1)))
    True
    """
    z = standardise(z)
    n, d = z.shape
    floor = noise * math.sqrt(d) * min(k / n, 1) ** (1 / d)
    return knn_entropy(z, labels, k=k, floor=floor) - redundancy * knn_entropy(z, k=k, floor=floor)
