"""Distances between the domains' distributions of z, each a mean over all pairs of domains."""

import torch
from torch import Tensor

from elsewhere.penalties.moments import means, membership, require_rows, spread

BANDWIDTHS = (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0, 1000.0)


def coral(z: Tensor, domain: Tensor, *, n_domains: int | None = None, with_means: bool = True) -> Tensor:
    """Measure how far the covariance of z differs between domains: CORAL's penalty.

    It is the mean squared difference between the entries of two domains' covariances, averaged over all
    pairs: four times Sun and Saenko's loss. A domain with one row has no covariance, and is left out of it.

    Args:
        z: the encoder's output `[n, d]`.
        domain: each row's domain `[n]`, as an integer. Domains with no rows do not count.
        n_domains: promises domains from 0 to below this, which saves reading them back from a GPU.
        with_means: add the same for the means, as DomainBed does.

    >>> import torch
    >>> from elsewhere.penalties import coral
    >>> coral(torch.tensor([[-1.0], [1.0], [3.0], [3.0]]), torch.tensor([0, 0, 1, 1]))  # 2² + 3²
    tensor(13.)
    """
    require_rows(z)
    members = membership(domain, n_domains, z)
    sizes, centres = members.sum(1), means(members, z)
    centred = z - members.T @ centres
    covariances = (members[:, None] * centred.T @ centred).flatten(1) / (sizes[:, None] - 1).clamp(min=1)
    penalty = _between_pairs(covariances, sizes > 1)
    return penalty + _between_pairs(centres, sizes > 0) if with_means else penalty


def mmd(z: Tensor, domain: Tensor, *, n_domains: int | None = None) -> Tensor:
    """Measure how far the distribution of z differs between domains: MMD's penalty.

    It is the squared maximum mean discrepancy under the kernel Σ_g exp(−g ‖a − b‖²), averaged over all pairs
    of domains. g runs over the powers of ten from 1e-3 to 1e3. Time and memory grow with n².

    Args:
        z: the encoder's output `[n, d]`.
        domain: each row's domain `[n]`, as an integer. Domains with no rows do not count.
        n_domains: promises domains from 0 to below this, which saves reading them back from a GPU.

    >>> import torch
    >>> from elsewhere.penalties import mmd
    >>> mmd(torch.tensor([[0.0], [1e3]]), torch.tensor([0, 1]))  # each row is like itself alone
    tensor(14.)
    """
    require_rows(z)
    members = membership(domain, n_domains, z)
    likeness, present = means(members, means(members, gaussian_kernels(z)).T), members.amax(1).sum()
    return 2 * (present * likeness.diagonal().sum() - likeness.sum()) / (present * (present - 1)).clamp(min=1)


def gaussian_kernels(z: Tensor) -> Tensor:
    """How alike each two rows are, `[n, n]`, summed over the bandwidths."""
    z = z - z.mean(0)
    products = z @ z.T
    distances = (products.diagonal() + products.diagonal()[:, None] - 2 * products).clamp(min=0)
    # Without the limit, far rows give denormal numbers, which slow a CPU many times over.
    return torch.stack([(-(gamma * distances).clamp(max=30)).exp() for gamma in BANDWIDTHS]).sum(0)


def _between_pairs(values: Tensor, present: Tensor) -> Tensor:
    """The mean squared difference between two `present` rows, which is twice their sample variance."""
    counted = present.to(values.dtype)
    return 2 * spread(values, counted) * counted.sum() / (counted.sum() - 1).clamp(min=1)
