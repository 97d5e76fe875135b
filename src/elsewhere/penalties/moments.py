"""Means and scales that the penalties share."""

from torch import Tensor

from elsewhere.core.errors import InputError
from elsewhere.core.losses import one_hot

VARIANCE_FLOOR = 1e-8


def require_rows(z: Tensor, name: str = "z") -> None:
    if z.ndim != 2:
        raise InputError(f"{name} must have shape [rows, columns], not {list(z.shape)}.")


def membership(domain: Tensor, n_domains: int | None, like: Tensor) -> Tensor:
    """A matrix `[domains, n]` that is 1 where the row belongs to the domain."""
    return one_hot(domain, n_domains or int(domain.max()) + 1, like.dtype).T


def means(members: Tensor, values: Tensor) -> Tensor:
    """Each domain's mean `[domains, k]` of values `[n, k]`, and zero for a domain with no rows."""
    return (members / members.sum(1, keepdim=True).clamp(min=1)) @ values


def standardise(z: Tensor) -> Tensor:
    """Give each column mean 0 and variance 1. A constant column becomes zeros."""
    require_rows(z)
    centred = z - z.mean(0)
    return centred * (centred.square().mean(0) + VARIANCE_FLOOR).rsqrt()
