"""Fishr (Ramé et al., 2022).

Invariant risk minimisation (Arjovsky et al., 2019).

The information bottleneck as a penalty on variance (Ahuja et al., 2021).

Inter-gradient alignment (Koyama and Yamaguchi, 2020).
"""

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from elsewhere.core.settings import like, setting
from elsewhere.neural import penalties
from elsewhere.neural.losses import loss_gradients
from elsewhere.neural.methods.method import Penalised, Step
from elsewhere.neural.penalties.distances import membership, spread


class IRM(Penalised):
    """Invariant risk minimisation: no domain should gain by rescaling the outputs.

    A feature whose link to the target varies would be worth more in one domain than in another, so IRM
    (Arjovsky et al., 2019) penalises each domain's gradient for a scale on the outputs. Try it against a
    shortcut whose strength differs between domains. It needs a large weight and large batches.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.IRM(invariance=100, warmup=0.3)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'irm'
    """

    name = "irm"
    stacks = True

    invariance: float = setting(0.1, "weight of the IRM penalty", search=(0.1, 1e4))
    warmup: float = like(Penalised.warmup, 0.2, search=(0.01, 0.5))
    offset: bool = setting(False, "also penalise the gradient for an offset, as the linear tests do")
    unbiased: bool = setting(True, "multiply the gradients of two half batches instead of squaring")
    reduction: str = setting("mean", "how the domains' penalties combine", choices=("mean", "sum"))
    rescale: bool = setting(True, "divide risk and penalty by 1 + invariance")
    rescale_decay: bool = setting(True, "with rescale, divide the weight decay of adam and sgd too")

    def _decay_divisor(self, progress: float) -> float:
        return 1 + self.invariance * (progress >= self.warmup) * (self.rescale and self.rescale_decay)

    def loss(self, step: Step) -> Tensor:
        batch = step.batch
        penalty = penalties.irm(
            step.outputs,
            batch.y,
            batch.domain,
            n_domains=batch.n_domains,
            offset=self.offset,
            unbiased=self.unbiased,
        )
        if self.reduction == "sum":
            penalty = penalty * batch.n_domains
        weight = self.warmed(self.invariance, step)
        loss = super().loss(step) + weight * step.log("irm", penalty)
        return loss / (1 + weight) if self.rescale else loss


class IBERM(Penalised):
    """ERM with a bottleneck: the features should vary no more than they must.

    It minimises risk + `compression` · the variance of the encoder's output z (Ahuja et al., 2021). Of two
    cues that predict equally well, that favours the one with less noise.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.IBERM(compression=0.1)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'ib-erm'
    """

    name = "ib-erm"
    stacks = True

    compression: float = setting(1.0, "weight of the features' variance", search=(0.01, 100))
    variance: str = setting(
        "pooled", "take the variance over all rows, or in each domain", choices=("pooled", "per-domain")
    )

    def loss(self, step: Step) -> Tensor:
        domain = step.batch.domain if self.variance == "per-domain" else None
        penalty = penalties.feature_variance(step.z, domain, n_domains=step.batch.n_domains)
        return super().loss(step) + self.warmed(self.compression, step) * step.log("variance", penalty)


class IBIRM(IBERM, IRM):
    """IRM with a bottleneck on the features' variance.

    It adds the penalty of `IBERM`, the variance of the encoder's output, to the loss of `IRM` (Ahuja et al.,
    2021), and has the settings of both.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.IBIRM(compression=0.01, invariance=100)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'ib-irm'
    """

    name = "ib-irm"

    # Smaller than IB-ERM's, since it stands beside a risk that IRM's larger weights scale down.
    compression: float = like(IBERM.compression, 1e-3, search=(1e-4, 1))
    variance: str = like(IBERM.variance, "per-domain")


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
