"""Representation self-challenging (Huang et al., 2020)."""

import torch
from torch import Tensor

from elsewhere.core.settings import setting
from elsewhere.methods.base import CLASSES, FEATURES, Method, Step
from elsewhere.tensors.losses import row_losses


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
