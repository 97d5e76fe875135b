"""What the penalties share: means by domain, checks of shapes, and the default target for bare tensors.

Apart from `membership` without a number of domains, nothing here reads a tensor's values. It all runs under
`vmap`, and never makes the CPU wait for a GPU.
"""

import torch
from torch import Tensor

from elsewhere.core.errors import InputError
from elsewhere.targets import Classification, Regression, Target

VARIANCE_FLOOR = 1e-8


def default_target(y: Tensor) -> Target:
    """Return the target to assume when a caller gives `y` alone: integers are classes, and floats are values.

    This is the one place where a tensor's type chooses a loss. The methods always pass the study's target.
    """
    return Regression() if y.is_floating_point() else Classification()


def one_hot(index: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    """Return the one-hot matrix `[n, size]` of indices `[n]`. PyTorch's own function reads the values."""
    return (index[:, None] == torch.arange(size, device=index.device)).to(dtype)


def membership(domain: Tensor, n_domains: int | None, like: Tensor) -> Tensor:
    """Return a matrix `[domains, n]` that is 1 where a row belongs to a domain, and 0 elsewhere.

    Args:
        domain: each row's domain `[n]`.
        n_domains: the number of domains, or None to count the distinct ones.
        like: a tensor `[n, ...]` whose type the matrix takes.
    """
    require_one_per_row(domain, like, "domain")
    if n_domains is None:
        present, domain = domain.unique(return_inverse=True)
        n_domains = len(present)
    return one_hot(domain, n_domains, like.dtype).T


def means(members: Tensor, values: Tensor) -> Tensor:
    """Return each domain's mean `[domains, k]` of values `[n, k]`. A domain with no rows gets zeros."""
    return (members / members.sum(1, keepdim=True).clamp(min=1)) @ values


def spread(values: Tensor, counted: Tensor) -> Tensor:
    """Return the variance of values `[domains, k]` between the domains, averaged over the columns.

    `counted` `[domains]` is 1 for each domain that takes part, and 0 for the others.
    """
    shares = counted / counted.sum().clamp(min=1)
    return (shares @ (values - shares @ values).square()).mean()


def standardise(z: Tensor) -> Tensor:
    """Return z with mean 0 and variance 1 in each column. A constant column becomes zeros."""
    require_rows(z)
    z = z.to(torch.promote_types(z.dtype, torch.float32))  # the floor is zero in half precision
    centred = z - z.mean(0)
    return centred * (centred.square().mean(0) + VARIANCE_FLOOR).rsqrt()


def require_rows(z: Tensor, name: str = "z") -> None:
    """Refuse a tensor that is not a matrix."""
    if z.ndim != 2:
        raise InputError(f"{name} must have shape [rows, columns], not {list(z.shape)}.")


def require_one_per_row(values: Tensor, rows: Tensor, name: str) -> None:
    """Refuse `values` unless they are a vector with one entry for each of the `rows`."""
    if values.shape != rows.shape[:1]:
        raise InputError(f"{name} must have shape [{len(rows)}], not {list(values.shape)}.")
