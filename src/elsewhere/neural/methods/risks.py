"""Methods that weigh the domains' risks against each other: V-REx, GroupDRO, EQRM and RDM."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from elsewhere.core.settings import like, setting
from elsewhere.neural import penalties
from elsewhere.neural.methods.alignment import kernel_rows
from elsewhere.neural.methods.method import Batch, Method, Penalised, Step
from elsewhere.neural.networks.network import Network
from elsewhere.neural.penalties.invariance import gaussian_kernels
from elsewhere.neural.penalties.moments import VARIANCE_FLOOR

GRID_POINTS, NEWTON_STEPS = 257, 2  # of the search for EQRM's quantile


class VREx(Penalised):
    """Risk extrapolation (Krueger et al., 2021): the domains' risks should be equal.

    It minimises risk + `invariance` · the variance of the domains' risks, so a cue that works better in some
    domains than in others has a cost. Try it against a shortcut whose strength differs between domains.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.VREx(invariance=100)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'vrex'
    """

    name = "vrex"
    stacks = True

    invariance: float = setting(0.1, "weight of the risks' variance", search=(0.1, 1e5))
    warmup: float = like(Penalised.warmup, 0.1, search=(0.01, 0.5))
    # Undivided, the loss leaps when the warm-up ends, past what Adam's moments expect.
    rescale: bool = setting(True, "divide risk, penalty and an L2 weight decay by 1 + invariance")

    def decay_divisor(self, progress: float) -> float:
        """Return 1 + `invariance` after the warm-up, if the loss is rescaled, or else 1."""
        return 1 + self.invariance * (progress >= self.warmup) * self.rescale

    def loss(self, step: Step) -> Tensor:
        """Add the variance of the domains' risks, and with `rescale` divide the sum by 1 + its weight."""
        batch, weight = step.batch, self.warmed(self.invariance, step)
        penalty = penalties.risk_variance(
            step.outputs, batch.y, batch.domain, n_domains=batch.n_domains, target=batch.target
        )
        loss: Tensor = super().loss(step) + weight * step.log("vrex", penalty)
        return loss / (1 + weight) if self.rescale else loss


class GroupDRO(Method):
    """Distributionally robust optimisation (Sagawa et al., 2020): the worst domain counts the most.

    It minimises a weighted sum of the domains' risks, and at each step moves weight to the domains whose
    risk is highest. Try it where one domain is much harder than the rest. It may chase a domain that is only
    noisy.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.GroupDRO(rate=0.1)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'groupdro'
    """

    name = "groupdro"

    rate: float = setting(0.01, "step size of the domains' weights (η)", search=(1e-3, 0.1))

    def parts(self, network: Network, n_domains: int) -> dict[str, nn.Module]:
        """Make the domains' weights, which start equal."""
        return {"weights": DomainWeights(n_domains)}

    def loss(self, step: Step) -> Tensor:
        """Update the domains' weights, and return the weighted sum of their risks."""
        risks = step.domain_risks(step.outputs)
        step.log("risk", risks.mean())
        weights: Tensor = step.parts["weights"](self.rate * risks)
        return step.log("weighted risk", weights @ risks)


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
        """Return the risk during the warm-up, and then add the quantile's excess over the mean risk."""
        risks = step.domain_risks(step.outputs)
        excess = step.log("quantile", smoothed_quantile(risks, self.quantile)) - risks.mean()
        return super().loss(step) + self.warmed(1.0, step) * excess


class RDM(Penalised):
    """Risk distribution matching (Nguyen et al., 2024): losses should be spread alike in all domains.

    It minimises risk + `alignment` · the maximum mean discrepancy between the rows' losses in the worst
    domain and in all domains. `VREx` compares only the mean losses, and RDM their whole distributions.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.RDM(alignment=0.5)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'rdm'
    """

    name = "rdm"
    stacks = True

    alignment: float = setting(0.1, "weight of the distance between the losses (λ)", search=(0.1, 10))
    warmup: float = like(Penalised.warmup, 0.3, search=(0.16, 0.54))

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Choose the rows that the kernels compare."""
        rows = kernel_rows(batch, rng)
        return super().sample(batch, width, rng) | {"kernel_rows": rows}

    def loss(self, step: Step) -> Tensor:
        """Add the squared discrepancy between the worst domain's losses and all the losses."""
        batch, rows = step.batch, step.drawn["kernel_rows"]
        losses = step.row_losses(step.outputs).index_select(0, rows)
        is_worst = (batch.domain[rows] == step.domain_risks(step.outputs).argmax()).to(losses.dtype)
        weights = is_worst / is_worst.sum().clamp(min=1) - 1 / len(rows)
        penalty = weights @ gaussian_kernels(losses[:, None]) @ weights
        return super().loss(step) + self.warmed(self.alignment, step) * step.log("rdm", penalty)


class DomainWeights(nn.Module):
    """GroupDRO's weight for each domain.

    They are kept as logarithms, which cannot overflow, in a buffer, which a resumed run gets back.
    """

    logarithms: Tensor

    def __init__(self, n_domains: int) -> None:
        super().__init__()
        self.register_buffer("logarithms", torch.zeros(n_domains))

    def forward(self, gains: Tensor) -> Tensor:
        """Multiply each domain's weight by exp(gain), and return the weights, normalised to sum to 1."""
        return self.logarithms.copy_((self.logarithms + gains.detach()).log_softmax(0)).exp()


def smoothed_quantile(values: Tensor, share: float) -> Tensor:
    """Return a quantile of the values' Gaussian kernel density estimate, with Silverman's bandwidth.

    The search starts at the nearest point of a grid. Newton's steps refine it, and carry the gradient.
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
