"""Risk distribution matching (Nguyen et al., 2024)."""

import numpy as np
from torch import Tensor

from elsewhere.core.settings import like, setting
from elsewhere.methods.alignment import kernel_rows
from elsewhere.methods.base import Step
from elsewhere.methods.batch import Batch
from elsewhere.methods.erm import Penalised
from elsewhere.penalties.alignment import gaussian_kernels
from elsewhere.tensors.losses import row_losses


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
