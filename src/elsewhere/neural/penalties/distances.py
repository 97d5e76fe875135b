"""Distances between the domains' distributions of z, each a mean over all pairs of domains.

Means and scales that the penalties share.
"""

import torch
from torch import Tensor

from elsewhere.core.errors import InputError
from elsewhere.neural.losses import one_hot

VARIANCE_FLOOR = 1e-8


def require_rows(z: Tensor, name: str = "z") -> None:
    if z.ndim != 2:
        raise InputError(f"{name} must have shape [rows, columns], not {list(z.shape)}.")


def require_one_per_row(values: Tensor, rows: Tensor, name: str) -> None:
    if values.shape != rows.shape[:1]:
        raise InputError(f"{name} must have shape [{len(rows)}], not {list(values.shape)}.")


def membership(domain: Tensor, n_domains: int | None, like: Tensor) -> Tensor:
    """A matrix `[domains, n]` that is 1 where the row belongs to the domain."""
    require_one_per_row(domain, like, "domain")
    if n_domains is None:
        present, domain = domain.unique(return_inverse=True)
        n_domains = len(present)
    return one_hot(domain, n_domains, like.dtype).T


def means(members: Tensor, values: Tensor) -> Tensor:
    """Each domain's mean `[domains, k]` of values `[n, k]`, and zero for a domain with no rows."""
    return (members / members.sum(1, keepdim=True).clamp(min=1)) @ values


def spread(values: Tensor, counted: Tensor) -> Tensor:
    """The mean over the columns of `[domains, k]` of their variance among the domains `counted` as 1."""
    shares = counted / counted.sum().clamp(min=1)
    return (shares @ (values - shares @ values).square()).mean()


def standardise(z: Tensor) -> Tensor:
    """Give each column mean 0 and variance 1. A constant column becomes zeros."""
    require_rows(z)
    z = z.to(torch.promote_types(z.dtype, torch.float32))  # the floor is zero in half precision
    centred = z - z.mean(0)
    return centred * (centred.square().mean(0) + VARIANCE_FLOOR).rsqrt()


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
    >>> from elsewhere.neural.penalties import coral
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
    >>> from elsewhere.neural.penalties import mmd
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
