"""Style-agnostic networks (Nam et al., 2021), with style as the mean and spread of a row's z.

Self-supervised contrastive regularisation (Kim et al., 2021).

Representation self-challenging (Huang et al., 2020).

Mixup (Zhang et al., 2018) across domains (Yan et al., 2020).

Spectral decoupling (Pezeshki et al., 2021).
"""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from elsewhere.core.settings import setting
from elsewhere.neural import penalties
from elsewhere.neural.losses import row_losses
from elsewhere.neural.methods.method import CLASSES, ERM, FEATURES, Batch, Method, Step
from elsewhere.neural.networks.network import Network, frozen


class Mixup(Method):
    """Mixup (Yan et al., 2020): train on blends of rows from two domains, and of their labels.

    The network so learns to behave smoothly between the domains. Try it where they differ in their inputs but
    not in their labels.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.Mixup(alpha=0.4)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'mixup'
    """

    name = "mixup"

    alpha: float = setting(0.2, "a row's share is drawn from Beta(α, α)", search=(0.1, 10), at_least=1e-3)

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        share = rng.beta(self.alpha, self.alpha, len(batch.y)).astype(np.float32)
        other = penalties.partners(torch.zeros_like(batch.domain), batch.domain, rng=rng)
        return {"share": torch.from_numpy(share), "other": other}

    def loss(self, step: Step) -> Tensor:
        x, y, share, other = step.batch.x, step.batch.y, step.drawn["share"], step.drawn["other"]
        outputs = step.network(x[other].lerp(x, share.view(-1, *[1] * (x.ndim - 1))))
        return step.log("risk", row_losses(outputs, y[other]).lerp(row_losses(outputs, y), share).mean())


class RSC(Method):
    """Self-challenging (Huang et al., 2020): mute the features that the prediction leans on most.

    The network must then learn other cues too. The features are the columns of the encoder's output z. It
    needs classes, and an encoder other than `linear`.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.RSC(features=0.25)
    >>> ew.fit(data, method, encoder="mlp", trials=1, steps=10, jobs=1, progress=False).about["method"]
    'rsc'
    """

    name = "rsc"

    features: float = setting(1 / 3, "share of z that is muted", search=(0, 0.5), at_most=1)
    rows: float = setting(1 / 3, "share of the batch in which z is muted", search=(0, 0.5), at_most=1)

    def needs(self) -> set[str]:
        return {CLASSES, FEATURES}

    def loss(self, step: Step) -> Tensor:
        head, y, z = step.network.head, step.batch.y, step.z.detach().requires_grad_()
        outputs = head(z)
        own = outputs.gather(1, y[:, None]) if outputs.shape[1] > 1 else outputs * (2 * y[:, None] - 1)
        muted = _largest(torch.autograd.grad(own.sum(), z)[0], self.features)
        with torch.no_grad():
            harm = (-row_losses(outputs, y)).exp() - (-row_losses(head(z * ~muted), y)).exp()
        muted &= _largest(harm, self.rows)[:, None]
        return step.log("risk", step.risk(head(step.z * ~muted)))


def _largest(values: Tensor, share: float) -> Tensor:
    """Mark the largest `share` of the last axis. It goes by rank, so that ties cannot mark it all."""
    ranks = values.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
    return ranks + 0.5 < share * values.shape[-1]


VARIANCE_FLOOR = 1e-5


class SagNet(Method):
    """Style-agnostic network (Nam et al., 2021): predict from z's pattern, and not its mean or spread.

    z is the encoder's output. The mean and spread of a row's z count as its style. The head trains on rows
    whose styles are mixed, and the encoder works against a second head that sees style alone. It needs an
    encoder other than `linear`.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.SagNet(confusion=1.0)
    >>> ew.fit(data, method, encoder="mlp", trials=1, steps=10, jobs=1, progress=False).about["method"]
    'sagnet'
    """

    name = "sagnet"
    stacks = True

    confusion: float = setting(0.1, "weight of the loss against the style head (λ)", search=(0.01, 10))

    def needs(self) -> set[str]:
        return {FEATURES}

    def parts(self, network: Network, n_domains: int) -> dict[str, nn.Module]:
        return {"style_head": copy.deepcopy(network.head)}

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        other, share = rng.permutation(len(batch.y)), rng.random((len(batch.y), 1), dtype=np.float32)
        return {"other": torch.from_numpy(other), "share": torch.from_numpy(share)}

    def loss(self, step: Step) -> Tensor:
        z, y, style_head = step.z, step.batch.y, step.parts["style_head"]
        mean, spread = z.mean(1, keepdim=True), (z.var(1, keepdim=True, correction=0) + VARIANCE_FLOOR).sqrt()
        content = (z - mean) / spread

        def of_other(values: Tensor) -> Tensor:
            return values.detach().index_select(0, step.drawn["other"])

        def blended(values: Tensor) -> Tensor:
            return values + step.drawn["share"] * (of_other(values) - values)

        restyled, style_alone = content * blended(spread) + blended(mean), of_other(content) * spread + mean
        risk = step.log("risk", step.risk(step.network.head(restyled)))
        style_risk = step.log("style risk", step.risk(style_head(style_alone.detach())))
        knowledge = step.log("style confidence", _confidence(frozen(style_head, style_alone), y))
        return risk + style_risk + self.confusion * knowledge


def _confidence(outputs: Tensor, y: Tensor) -> Tensor:
    """The loss for a target that says nothing: all classes alike, or the mean."""
    if y.is_floating_point():
        return (outputs - y.mean()).square().mean()
    logits = outputs if outputs.shape[1] > 1 else torch.cat([torch.zeros_like(outputs), outputs], dim=1)
    return -logits.log_softmax(1).mean()


class SD(ERM):
    """Spectral decoupling (Pezeshki et al., 2021): small outputs keep one cue from starving the others.

    It penalises the squared outputs. A cue that fits most rows then cannot drive their loss to zero, and so
    leaves a gradient for the other cues. It makes no use of the domains.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.SD(decoupling=0.01)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'sd'
    """

    name = "sd"
    stacks = True

    decoupling: float = setting(0.1, "weight of the mean squared output (λ)", search=(1e-5, 0.1))

    def loss(self, step: Step) -> Tensor:
        return super().loss(step) + self.decoupling * step.log("outputs", step.outputs.square().mean())


WIDEST = 2048  # of the perturbation's hidden layers


class SelfReg(ERM):
    """SelfReg (Kim et al., 2021): rows with the same label should have the same z and the same outputs.

    z is the encoder's output. Each row is drawn towards a partner of its class, and towards a blend of two.
    The partners' z first pass through a small network, which keeps z from collapsing. The paper's curriculum
    of domains is left out, as in DomainBed.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.SelfReg(of_features=0.1)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'selfreg'
    """

    name = "selfreg"

    of_features: float = setting(0.3, "weight of the distances in z")
    of_outputs: float = setting(1.0, "weight of the distances in the outputs")

    def parts(self, network: Network, n_domains: int) -> dict[str, nn.Module]:
        width, hidden = network.width, min(2 * network.width, WIDEST)
        layers: list[nn.Module] = []
        for before, after in ((width, hidden), (hidden, hidden), (hidden, width)):
            layers += [nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU()]
        return super().parts(network, n_domains) | {"perturbation": nn.Sequential(*layers[:-1])}

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        partners = {name: penalties.partners(batch.y, rng=rng) for name in ("first", "second")}
        return super().sample(batch, width, rng) | partners | {"share": torch.tensor(rng.beta(0.5, 0.5))}

    def loss(self, step: Step) -> Tensor:
        share = step.drawn["share"]

        def distance(own: Tensor, others: Tensor) -> Tensor:
            first, second = (others.index_select(0, step.drawn[name]) for name in ("first", "second"))
            return share * mse_loss(own, first) + (1 - share) * mse_loss(
                own, share * first + (1 - share) * second
            )

        risk = super().loss(step)
        penalty = self.of_features * distance(step.z, step.parts["perturbation"](step.z))
        penalty = penalty + self.of_outputs * distance(step.outputs, step.outputs)
        # It fades with the risk, so that it cannot outweigh the labels.
        return risk + risk.detach().clamp(max=1) * step.log("selfreg", penalty)
