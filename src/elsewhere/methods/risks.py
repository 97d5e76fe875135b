"""Methods that weigh the domains' risks against each other."""

import torch
from torch import Tensor, nn

from elsewhere import penalties
from elsewhere.core.settings import like, setting
from elsewhere.methods.base import Method, Step
from elsewhere.methods.erm import Penalised
from elsewhere.networks.network import Network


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
