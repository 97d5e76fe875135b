"""Empirical quantile risk minimisation (Eastwood et al., 2022)."""

import math

import torch
from torch import Tensor

from elsewhere.core.settings import like, setting
from elsewhere.methods.base import Step
from elsewhere.methods.erm import Penalised
from elsewhere.penalties.moments import VARIANCE_FLOOR

GRID_POINTS, NEWTON_STEPS = 257, 2


class EQRM(Penalised):
    """Quantile risk minimisation (Eastwood et al., 2022): do well in most domains, not just on average.

    It estimates the distribution of a domain's risk from the training domains, and minimises a high quantile
    of it. A `quantile` of a half is close to ERM, and one near 1 asks for equal risks.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.EQRM(quantile=0.9)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'eqrm'
    """

    name = "eqrm"
    stacks = True

    quantile: float = setting(
        0.75,
        "share of domains whose risk is to be low (α)",
        search=(0.5, 0.99),
        at_least=1e-3,
        at_most=0.99999,
    )
    warmup: float = like(Penalised.warmup, 0.3, search=(0.05, 0.6))

    def loss(self, step: Step) -> Tensor:
        risks = step.domain_risks(step.outputs)
        excess = step.log("quantile", smoothed_quantile(risks, self.quantile)) - risks.mean()
        return super().loss(step) + self.warmed(1.0, step) * excess


def smoothed_quantile(values: Tensor, share: float) -> Tensor:
    """Of a Gaussian kernel density estimate, with Silverman's bandwidth.

    Newton's steps from the nearest point of a grid find it, and carry its gradient.
    """
    count, mean = len(values), values.mean()
    deviation = ((values - mean).square().sum() / max(count - 1, 1) + VARIANCE_FLOOR).sqrt()
    bandwidth = 1.06 * deviation * count**-0.2
    centres = (values - mean) / bandwidth
    grid = torch.linspace(-1, 1, GRID_POINTS, device=values.device) * (centres.detach().abs().max() + 5)
    below = torch.special.ndtr(grid[:, None] - centres.detach()).mean(1)
    found = grid.gather(0, (below - share).abs().argmin()[None])[0]
    for _ in range(NEWTON_STEPS):
        density = (-(found - centres).square() / 2).exp().mean() / math.sqrt(2 * math.pi)
        found = found - (torch.special.ndtr(found - centres).mean() - share) / density.clamp(min=1e-12)
    quantile: Tensor = mean + bandwidth * found
    return quantile
