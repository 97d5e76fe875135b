"""Twins: paired rows should agree, in columns that do not repeat each other."""

import torch
from torch import Tensor

from elsewhere.core.errors import InputError
from elsewhere.penalties.moments import standardise


def _require_pairs(z: Tensor, z_paired: Tensor) -> None:
    if z.shape != z_paired.shape:
        raise InputError(f"z has shape {list(z.shape)}, but z_paired has {list(z_paired.shape)}.")


def cross_correlation(z: Tensor, z_paired: Tensor) -> Tensor:
    """Correlate each column of z with each column of its partners' z. Returns a matrix `[d, d]`.

    This is C in the Twins paper's eq. 15. A constant column correlates with nothing.

    Args:
        z: the encoder's output `[n, d]`.
        z_paired: the same `[n, d]` for each row's partner, such as `z[partners(y)]`.

    >>> import torch
    >>> from elsewhere.penalties import cross_correlation
    >>> z = torch.tensor([[1.0, -2.0], [-1.0, 2.0]])
    >>> cross_correlation(z, z)
    tensor([[ 1., -1.],
            [-1.,  1.]])
    """
    _require_pairs(z, z_paired)
    return standardise(z).T @ standardise(z_paired) / len(z)


def twins(z: Tensor, z_paired: Tensor, *, redundancy: float | Tensor = 5e-3) -> Tensor:
    """Measure how far partners' features disagree, or repeat each other: the Twins penalty.

    It is Σ_i (1 − C_ii)² + redundancy · Σ_{i≠j} C_ij², for the `cross_correlation` C (the paper's eq. 16).

    Args:
        z: the encoder's output `[n, d]`.
        z_paired: the same `[n, d]` for each row's partner, such as `z[partners(y)]`.
        redundancy: the weight of the second term, against repeated columns.

    >>> import torch
    >>> from elsewhere.penalties import twins
    >>> z = torch.tensor([[1.0], [-1.0]])
    >>> twins(z, z), twins(z, -z)
    (tensor(0.), tensor(4.))
    """
    correlation = cross_correlation(z, z_paired)
    diagonal = correlation.diagonal()
    off_diagonal = correlation.square().sum() - diagonal.square().sum()
    return (1 - diagonal).square().sum() + redundancy * off_diagonal


def twins_gaussian(
    z: Tensor, z_paired: Tensor, *, redundancy: float | Tensor = 5e-3, noise: float = 0.1
) -> Tensor:
    """Measure how far partners' features disagree, by Gaussian entropies: another form of `twins`.

    It is log det Σ_{Z|X} − redundancy · log det Σ_Z, on standardised columns (the paper's eq. 14). Partners
    count as two draws given the same X, so Σ_{Z|X} is half the covariance of their difference.

    Args:
        z: the encoder's output `[n, d]`.
        z_paired: the same `[n, d]` for each row's partner, such as `z[partners(y)]`.
        redundancy: the weight of the second term, against repeated columns.
        noise: both matrices get its square on the diagonal, as if z had that much noise. That bounds the
            entropies below.

    >>> import torch
    >>> from elsewhere.penalties import twins_gaussian
    >>> z = torch.tensor([[1.0], [-1.0]])
    >>> twins_gaussian(z, z, redundancy=0.0)
    tensor(-4.6052)
    """
    _require_pairs(z, z_paired)
    z, z_paired = standardise(z), standardise(z_paired)
    floor = noise**2 * torch.eye(z.shape[1], dtype=z.dtype, device=z.device)

    def log_det(rows: Tensor) -> Tensor:
        value: Tensor = torch.linalg.slogdet(rows.T @ rows / len(rows) + floor)[1]
        return value

    return log_det((z - z_paired) / 2**0.5) - redundancy * log_det(z)
