"""Penalties on how much a representation holds."""

import torch
from torch import Tensor

from elsewhere.penalties.moments import means, membership, require_rows


def gaussian_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Bound how much a noisy representation holds about its input: IIB's compression term, L_z.

    It is KL(N(mean, diag(variance)) ‖ N(0, I)), in nats, averaged over the rows.

    Args:
        mean: the mean `[n, d]` of each row's representation.
        log_variance: the logarithm `[n, d]` of its variance.

    >>> import torch
    >>> from elsewhere.penalties import gaussian_kl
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
        n_domains: promises domains from 0 to below this, which saves reading them back from a GPU.

    >>> import torch
    >>> from elsewhere.penalties import feature_variance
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
