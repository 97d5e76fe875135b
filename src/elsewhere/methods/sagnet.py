"""Style-agnostic networks (Nam et al., 2021), with style as the mean and spread of a row's z."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from elsewhere.core.settings import setting
from elsewhere.methods.base import FEATURES, Method, Step
from elsewhere.methods.batch import Batch
from elsewhere.networks.heads import frozen
from elsewhere.networks.network import Network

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
