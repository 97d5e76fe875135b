"""Causal invariant representation learning (Chevalley et al., 2022)."""

import numpy as np
import torch
from torch import Tensor

from elsewhere import penalties
from elsewhere.core.settings import setting
from elsewhere.methods.alignment import KERNEL_ROWS
from elsewhere.methods.base import Step
from elsewhere.methods.batch import Batch
from elsewhere.methods.erm import Penalised


class CausIRL(Penalised):
    """CausIRL (Chevalley et al., 2022): z should have one distribution in any mixture of the domains.

    z is the encoder's output. Each step splits every domain's rows at a random share, and draws the two sides
    together. That is one comparison, where `CORAL` and `MMD` make one for each pair of domains.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.CausIRL(distance="mmd")
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'causirl'
    """

    name = "causirl"
    stacks = True

    alignment: float = setting(1.0, "weight of the distance between the sides", search=(0.1, 10))
    distance: str = setting("coral", "how the sides are compared", choices=("coral", "mmd"))

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        rows = rng.permutation(len(batch.y))[:KERNEL_ROWS]
        side = rng.random(len(rows)) < rng.random(batch.n_domains)[batch.domain.numpy()[rows]]
        sides = {"side_rows": torch.from_numpy(rows), "side": torch.from_numpy(side).long()}
        return super().sample(batch, width, rng) | sides

    def loss(self, step: Step) -> Tensor:
        z, side = step.z.index_select(0, step.drawn["side_rows"]), step.drawn["side"]
        penalty = (
            penalties.mmd(z, side, n_domains=2)
            if self.distance == "mmd"
            else penalties.coral(z, side, n_domains=2)
        )
        return super().loss(step) + self.warmed(self.alignment, step) * step.log("causirl", penalty)
