"""Means and scales that the penalties share."""

import torch
from torch import Tensor

from elsewhere.core.errors import InputError
from elsewhere.tensors.losses import one_hot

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
