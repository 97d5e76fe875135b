"""Mixup (Zhang et al., 2018) across domains (Yan et al., 2020)."""

import numpy as np
import torch
from torch import Tensor

from elsewhere import penalties
from elsewhere.core.settings import setting
from elsewhere.methods.base import Method, Step
from elsewhere.methods.batch import Batch
from elsewhere.tensors.losses import row_losses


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
