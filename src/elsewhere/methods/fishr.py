"""Fishr (Ramé et al., 2022)."""

import torch
from torch import Tensor

from elsewhere.core.settings import like, setting
from elsewhere.methods.base import Step
from elsewhere.methods.erm import Penalised
from elsewhere.penalties.moments import membership, spread
from elsewhere.tensors.losses import loss_gradients


class Fishr(Penalised):
    """Fishr (Ramé et al., 2022): the rows' gradients should vary alike in every domain.

    It matches the domains' variances of each row's gradient by the last layer's weights, and so the domains'
    risks and curvatures. Try it against a shortcut whose strength differs between domains.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.Fishr(invariance=10)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'fishr'
    """

    name = "fishr"

    invariance: float = setting(1.0, "weight of the distance between the variances (λ)", search=(0.1, 1e4))
    memory: float = setting(
        0.95, "share of the earlier steps in the variances (γ)", search=(0.9, 0.99), at_most=0.999
    )
    warmup: float = like(Penalised.warmup, 0.3, search=(0.05, 0.6))

    def loss(self, step: Step) -> Tensor:
        variances = gradient_variances(step)
        smoothed = self.memory * step.state.get("variances", 0) + (1 - self.memory) * variances
        step.state["variances"] = smoothed
        # The division leaves this step's gradient as strong whatever the memory.
        penalty = spread(smoothed / (1 - self.memory), torch.ones_like(smoothed[:, 0]))
        return super().loss(step) + self.warmed(self.invariance, step) * step.log("fishr", penalty)


def gradient_variances(step: Step) -> Tensor:
    """In each domain, by each weight and bias of the last layer: `[domains, outputs · (inputs + 1)]`.

    A row's gradient is the outer product of its loss's slope and that layer's input, so none need be formed.
    """
    batch, head = step.batch, step.network.head
    inputs = torch.nn.functional.pad(head[:-1](step.z) if head else batch.x.flatten(1), (0, 1), value=1)
    members = membership(batch.domain, batch.n_domains, inputs)
    shares = (members / members.sum(1, keepdim=True).clamp(min=1))[:, None]
    slopes = loss_gradients(step.outputs, batch.y).T
    return (shares * slopes.square() @ inputs.square() - (shares * slopes @ inputs).square()).flatten(1)
