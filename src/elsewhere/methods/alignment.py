"""Methods that draw the domains' distributions of z together."""

import numpy as np
import torch
from torch import Tensor

from elsewhere import penalties
from elsewhere.core.settings import setting
from elsewhere.methods.base import Step
from elsewhere.methods.batch import Batch
from elsewhere.methods.erm import Penalised

KERNEL_ROWS = 512


def kernel_rows(batch: Batch, rng: np.random.Generator) -> Tensor:
    """Some of a batch's rows, since a kernel's cost grows with the square of their number."""
    return torch.from_numpy(rng.permutation(len(batch.y))[:KERNEL_ROWS])


class CORAL(Penalised):
    """Correlation alignment (Sun and Saenko, 2016): z should have one covariance in all domains.

    z is the encoder's output. Try it where domains differ in their inputs but not in their labels. It does
    harm where the classes' shares differ.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.CORAL(alignment=0.5, means=False)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'coral'
    """

    name = "coral"
    stacks = True

    alignment: float = setting(1.0, "weight of the distance between domains", search=(0.1, 10))
    means: bool = setting(True, "also align the means, as DomainBed does")

    def loss(self, step: Step) -> Tensor:
        batch = step.batch
        penalty = penalties.coral(step.z, batch.domain, n_domains=batch.n_domains, with_means=self.means)
        return super().loss(step) + self.warmed(self.alignment, step) * step.log("coral", penalty)


class MMD(Penalised):
    """Maximum mean discrepancy (Li et al., 2018): z should have one distribution in all domains.

    z is the encoder's output. Gaussian kernels compare its whole distributions, where `CORAL` compares means
    and covariances. Try it where domains differ in their inputs but not in their labels.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.MMD(alignment=0.5)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'mmd'
    """

    name = "mmd"
    stacks = True

    alignment: float = setting(1.0, "weight of the distance between domains", search=(0.1, 10))

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        rows = kernel_rows(batch, rng)
        return super().sample(batch, width, rng) | {"kernel_rows": rows}

    def loss(self, step: Step) -> Tensor:
        batch, rows = step.batch, step.drawn["kernel_rows"]
        penalty = penalties.mmd(step.z.index_select(0, rows), batch.domain[rows], n_domains=batch.n_domains)
        return super().loss(step) + self.warmed(self.alignment, step) * step.log("mmd", penalty)
