"""Penalties on a predictor that would gain by knowing the domain."""

import torch
from torch import Tensor

from elsewhere.neural.losses import loss_gradients, row_losses
from elsewhere.neural.penalties.distances import (
    means,
    membership,
    require_one_per_row,
    require_rows,
    spread,
    standardise,
)

RIDGE = 0.01


def irm(
    outputs: Tensor,
    y: Tensor,
    domain: Tensor,
    *,
    n_domains: int | None = None,
    offset: bool = False,
    unbiased: bool = False,
) -> Tensor:
    """Measure how much the domains would gain by each rescaling the outputs: IRM's penalty.

    It is IRMv1, the mean over domains e of (∂/∂w R_e(w · outputs) at w = 1)², in closed form. R_e is the
    domain's mean loss.

    Args:
        outputs: logits or values `[n, k]`. One column with integer targets is a binary logit.
        y: class indices `[n]`, or real targets.
        domain: each row's domain `[n]`, as an integer. Domains with no rows do not count.
        n_domains: promises domains from 0 to below this, which saves reading them back from a GPU.
        offset: also penalise the gradient for a dummy offset added to the outputs.
        unbiased: multiply the gradients of each domain's odd and even rows instead of squaring. That
            removes the bias of a small batch, and can be negative.

    >>> import torch
    >>> from elsewhere.neural.penalties import irm
    >>> irm(torch.tensor([[2.0], [1.0]]), torch.tensor([1.0, 1.0]), torch.tensor([0, 1]))
    tensor(8.)
    """
    require_rows(outputs, "outputs")
    require_one_per_row(y, outputs, "y")
    by_output = loss_gradients(outputs, y)
    by_dummy = (by_output * outputs).sum(1, keepdim=True)
    if offset:
        by_dummy = torch.cat([by_dummy, by_output], dim=1)
    members = membership(domain, n_domains, outputs)
    if unbiased:
        odd = members * (members.cumsum(1) % 2)
        squares = means(odd, by_dummy) * means(members - odd, by_dummy)
    else:
        squares = means(members, by_dummy).square()
    return squares.sum() / members.amax(1).sum()


def invariance_gap(outputs: Tensor, domain_outputs: Tensor, y: Tensor) -> Tensor:
    """Measure how much a head gains by knowing the domain: IIB's invariance term, L_i − L_d.

    It is the difference between two heads' mean losses. When both are at their best, it is I(Y; D | Z) in
    nats.

    Args:
        outputs: `[n, k]`, from a head that sees z.
        domain_outputs: `[n, k]`, from a head that sees z and the domain.
        y: class indices `[n]`, or real targets, for which the losses are squared errors.

    >>> import torch
    >>> from elsewhere.neural.penalties import invariance_gap
    >>> invariance_gap(torch.zeros(2, 1), torch.tensor([[-20.0], [20.0]]), torch.tensor([0, 1]))
    tensor(0.6931)
    """
    require_rows(outputs, "outputs")
    require_one_per_row(y, outputs, "y")
    require_rows(domain_outputs, "domain_outputs")
    return (row_losses(outputs, y) - row_losses(domain_outputs, y)).mean()


def solved_gap(
    z: Tensor, outputs: Tensor, y: Tensor, domain: Tensor, *, n_domains: int | None = None
) -> Tensor:
    """Measure how much a head would gain by knowing the domain, with no heads to train.

    This is `invariance_gap` with both heads solved on the batch, by least squares: how much more of the
    squared residuals a linear head on z explains when each domain has its own. All heads share z's pooled
    covariance. No row counts toward its own fit, so the estimate has no bias from the batch's size, and can
    be negative.

    Args:
        z: the encoder's output `[n, d]`.
        outputs: logits or values `[n, k]`. One column with integer targets is a binary logit.
        y: class indices `[n]`, or real targets.
        domain: each row's domain `[n]`, as an integer. Domains with no rows do not count.
        n_domains: promises domains from 0 to below this, which saves reading them back from a GPU.

    >>> import torch
    >>> from elsewhere.neural.penalties import solved_gap
    >>> z, y = torch.tensor([[1.0], [-1.0]]).repeat(50, 1), torch.tensor([1.0, -1.0]).repeat(50)
    >>> domain = torch.arange(100) // 50  # the slope is 1 in one domain, and -1 in the other
    >>> round(solved_gap(z, 0 * z, y * (1 - 2 * domain), domain).item(), 1)
    1.0
    """
    require_rows(outputs, "outputs")
    require_one_per_row(y, outputs, "y")
    residuals = loss_gradients(outputs, y) / (2 if y.is_floating_point() else 1)
    z = standardise(z)
    covariance = z.T @ z / len(z) + RIDGE * torch.eye(z.shape[1], dtype=z.dtype, device=z.device)
    white = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(covariance)[0], z.T, upper=False).T
    white = torch.cat([white, torch.ones_like(z[:, :1])], dim=1)
    members = membership(domain, n_domains, z)
    members = torch.cat([members, torch.ones_like(members[:1])])  # the last head is the shared one
    sums = (members[:, None] * residuals.T).flatten(0, 1) @ white  # one product, for all heads and outputs
    own = (members * (white.square().sum(1) * residuals.square().sum(1))).sum(1)
    explained = (sums.square().reshape(len(members), -1).sum(1) - own) / (members.sum(1) - 1).clamp(min=1)
    return (explained[:-1].sum() - explained[-1]) / len(z)


def risk_variance(outputs: Tensor, y: Tensor, domain: Tensor, *, n_domains: int | None = None) -> Tensor:
    """Measure how unequal the domains' mean losses are, by their variance: V-REx's penalty.

    Args:
        outputs: logits or values `[n, k]`. One column with integer targets is a binary logit.
        y: class indices `[n]`, or real targets.
        domain: each row's domain `[n]`, as an integer. Domains with no rows do not count.
        n_domains: promises domains from 0 to below this, which saves reading them back from a GPU.

    >>> import torch
    >>> from elsewhere.neural.penalties import risk_variance
    >>> risk_variance(torch.tensor([[2.0], [0.0]]), torch.zeros(2), torch.tensor([0, 1]))
    tensor(4.)
    """
    require_rows(outputs, "outputs")
    require_one_per_row(y, outputs, "y")
    members = membership(domain, n_domains, outputs)
    return spread(means(members, row_losses(outputs, y)[:, None]), members.amax(1))
