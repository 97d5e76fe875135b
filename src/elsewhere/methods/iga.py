"""Inter-gradient alignment (Koyama and Yamaguchi, 2020)."""

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from elsewhere.core.settings import setting
from elsewhere.methods.base import Step
from elsewhere.methods.erm import Penalised


class IGA(Penalised):
    """Inter-gradient alignment (Koyama and Yamaguchi, 2020): all domains should pull the weights alike.

    It penalises the squared distances of the domains' gradients from their mean. A step costs about one more
    backward pass for each domain, twice over, so it suits few domains.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.IGA(invariance=1)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'iga'
    """

    name = "iga"

    invariance: float = setting(1e-3, "weight of the distances between the gradients (λ)", search=(1e-3, 100))

    def loss(self, step: Step) -> Tensor:
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernels for attention have no second derivative
            risks = step.domain_risks(step.outputs)
        weights = [weight for weight in step.network.parameters() if weight.requires_grad]
        by_domain = (
            torch.autograd.grad(r, weights, create_graph=True, materialize_grads=True) for r in risks
        )
        gradients = torch.stack([torch.cat([part.flatten() for part in each]) for each in by_domain])
        penalty = (gradients - gradients.mean(0)).square().sum()
        return super().loss(step) + self.warmed(self.invariance, step) * step.log("iga", penalty)
