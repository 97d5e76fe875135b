"""Methods that weigh the domains' risks against each other.

Meta-learning for domain generalization (Li et al., 2018).

Empirical quantile risk minimisation (Eastwood et al., 2022).

Risk distribution matching (Nguyen et al., 2024).
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from elsewhere.core.settings import like, setting
from elsewhere.neural import penalties
from elsewhere.neural.losses import row_losses
from elsewhere.neural.methods.alignment import kernel_rows
from elsewhere.neural.methods.method import Batch, Method, Penalised, Step
from elsewhere.neural.networks.network import Network
from elsewhere.neural.penalties.distances import VARIANCE_FLOOR, gaussian_kernels


class VREx(Penalised):
    """Risk extrapolation (Krueger et al., 2021): the domains' risks should be equal.

    It penalises the variance of the domains' mean losses, so a cue that works better in some domains than in
    others has a cost. Try it against a shortcut whose strength differs between domains.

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

    def _decay_divisor(self, progress: float) -> float:
        return 1 + self.invariance * (progress >= self.warmup) * self.rescale

    def loss(self, step: Step) -> Tensor:
        batch, weight = step.batch, self.warmed(self.invariance, step)
        penalty = penalties.risk_variance(step.outputs, batch.y, batch.domain, n_domains=batch.n_domains)
        loss: Tensor = super().loss(step) + weight * step.log("vrex", penalty)
        return loss / (1 + weight) if self.rescale else loss


class DomainWeights(nn.Module):
    """GroupDRO's weight for each domain.

    They are kept as logarithms, which cannot overflow, in a buffer, which a resumed run gets back.
    """

    logarithms: Tensor

    def __init__(self, n_domains: int) -> None:
        super().__init__()
        self.register_buffer("logarithms", torch.zeros(n_domains))

    def forward(self, gains: Tensor) -> Tensor:
        return self.logarithms.copy_((self.logarithms + gains.detach()).log_softmax(0)).exp()


class GroupDRO(Method):
    """Distributionally robust optimisation (Sagawa et al., 2020): the worst domain counts the most.

    It minimises a weighted sum of the domains' mean losses, and at each step moves weight to those that are
    highest. Try it where one domain is much harder than the rest. It may chase one that is only noisy.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.GroupDRO(rate=0.1)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'groupdro'
    """

    name = "groupdro"

    rate: float = setting(0.01, "step size of the domains' weights (η)", search=(1e-3, 0.1))

    def parts(self, network: Network, n_domains: int) -> dict[str, nn.Module]:
        return {"weights": DomainWeights(n_domains)}

    def loss(self, step: Step) -> Tensor:
        risks = step.domain_risks(step.outputs)
        step.log("risk", risks.mean())
        weights: Tensor = step.parts["weights"](self.rate * risks)
        return step.log("weighted risk", weights @ risks)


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


class RDM(Penalised):
    """Risk distribution matching (Nguyen et al., 2024): losses should be spread alike in all domains.

    It minimises the maximum mean discrepancy between the losses in the worst domain and those in all. Where
    `VREx` compares only the domains' mean losses, this compares their whole distributions.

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
        rows = kernel_rows(batch, rng)
        return super().sample(batch, width, rng) | {"kernel_rows": rows}

    def loss(self, step: Step) -> Tensor:
        batch, rows = step.batch, step.drawn["kernel_rows"]
        losses = row_losses(step.outputs, batch.y).index_select(0, rows)
        is_worst = (batch.domain[rows] == step.domain_risks(step.outputs).argmax()).to(losses.dtype)
        weights = is_worst / is_worst.sum().clamp(min=1) - 1 / len(rows)
        penalty = weights @ gaussian_kernels(losses[:, None]) @ weights
        return super().loss(step) + self.warmed(self.alignment, step) * step.log("rdm", penalty)


class MLDG(Method):
    """Meta-learning (Li et al., 2018): a step on some domains should help on another.

    Each training step leaves one domain out, and tries a gradient step on the others. It minimises their risk
    + `transfer` · the risk on the one left out after that step.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.MLDG(transfer=0.5)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'mldg'
    """

    name = "mldg"

    transfer: float = setting(0.3, "weight of the risk on the domain left out (β)", search=(0.1, 10))
    inner_lr: float = setting(5e-4, "size of the trial step (α)", search=(1e-4, 0.1))
    exact: bool = setting(True, "differentiate through the trial step; DomainBed does not")
    inner_step: str = setting(
        "gradient",
        "the trial step follows the gradient, or only its sign, as DomainBed's new Adam does",
        choices=("gradient", "sign"),
    )

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Split the batch by leaving one domain out, so two are enough. A single domain is halved."""
        if batch.n_domains > 1:
            left_out = batch.domain.numpy() == rng.integers(batch.n_domains)
        else:
            left_out = rng.permutation(len(batch.y)) % 2 == 0
        parts = {"meta_train": np.flatnonzero(~left_out), "meta_test": np.flatnonzero(left_out)}
        return {name: torch.from_numpy(rows) for name, rows in parts.items()}

    def loss(self, step: Step) -> Tensor:
        def risk(weights: dict[str, Tensor], rows: Tensor) -> Tensor:
            outputs = functional_call(step.network, weights, (step.batch.x[rows],))
            return row_losses(outputs, step.batch.y[rows]).mean()

        weights = {name: value for name, value in step.network.named_parameters() if value.requires_grad}
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernels for attention have no second derivative
            before = step.log("risk", risk({}, step.drawn["meta_train"]))
        gradients = torch.autograd.grad(
            before, list(weights.values()), retain_graph=True, create_graph=self.exact, materialize_grads=True
        )
        if self.inner_step == "sign":
            gradients = tuple(gradient.sign() for gradient in gradients)
        stepped = {
            name: weights[name] - self.inner_lr * g for name, g in zip(weights, gradients, strict=True)
        }
        return before + self.transfer * step.log("meta-test risk", risk(stepped, step.drawn["meta_test"]))
