"""Twins (A Rate-Distortion Approach to Domain Generalization)."""

import numpy as np
import torch
from torch import Tensor

from elsewhere.core.errors import InputError
from elsewhere.core.settings import setting
from elsewhere.neural import penalties
from elsewhere.neural.methods.invariant import IRM
from elsewhere.neural.methods.method import GROUPS, SHORTCUT, Batch, Penalised, Step

ENTROPY_ROWS = 1024
TARGET_BINS = 8


class TwinsERM(Penalised):
    """ERM with Twins: rows with the same label should have the same representation.

    Each row is paired with another of its class. The penalty asks that the encoder's outputs z for the two
    agree, in columns that do not repeat each other. It removes what partners do not share, so it helps most
    where they are the same subject at two sites (`pairs="group"`), or are made by your own `transform`.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.TwinsERM(alignment=1.0, pairs="same-class")
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'twins-erm'
    """

    name = "twins-erm"
    stacks = True

    alignment: float = setting(0.1, "weight of the Twins penalty (μ)", search=(1e-3, 1e3))
    redundancy: float = setting(5e-3, "weight of the Twins term against repeated columns (λ)")
    pairs: str = setting(
        "cross-domain", "where partners come from", choices=("cross-domain", "same-class", "mined", "group")
    )
    form: str = setting(
        "correlation",
        "the penalty: correlations (eq. 16), or log-determinants (eq. 14)",
        choices=("correlation", "gaussian"),
    )

    def transform(self, x: Tensor, rng: np.random.Generator) -> Tensor | None:
        """Override this to make the partners: the same rows, as another domain might show them.

        Args:
            x: a copy of the encoder's inputs `[n, ...]`. Return a tensor of the same shape.
            rng: the generator to draw from, so that a run can be repeated.
        """
        return None

    def needs(self) -> set[str]:
        if self.pairs == "mined":
            return super().needs() | {SHORTCUT}
        if self.pairs == "group":
            return super().needs() | {GROUPS}
        return super().needs()

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        drawn = super().sample(batch, width, rng)
        if (made := self._made(batch, rng)) is not None:
            return drawn | {"partner_x": made}
        if self.pairs == "mined" and batch.shortcut is not None:
            return drawn | {"partner": penalties.mined_partners(batch.y, batch.shortcut, rng=rng)}
        domain = batch.domain if self.pairs == "cross-domain" else None
        return drawn | {"partner": penalties.partners(batch.y, domain, rng=rng)}

    def _made(self, batch: Batch, rng: np.random.Generator) -> Tensor | None:
        if type(self).transform is TwinsERM.transform:
            return batch.partner
        made = self.transform((batch.x if batch.partner is None else batch.partner).clone(), rng)
        if not isinstance(made, Tensor) or made.shape != batch.x.shape:
            found = list(made.shape) if isinstance(made, Tensor) else type(made).__name__
            raise InputError(f"transform must return a tensor of shape {list(batch.x.shape)}, not {found}.")
        return made.float()

    def loss(self, step: Step) -> Tensor:
        form = penalties.twins if self.form == "correlation" else penalties.twins_gaussian
        if "partner_x" in step.drawn:
            paired = step.network.encode(step.drawn["partner_x"])
        else:
            paired = step.z.index_select(0, step.drawn["partner"])
        penalty = form(step.z, paired, redundancy=self.redundancy)
        return super().loss(step) + self.warmed(self.alignment, step) * step.log("twins", penalty)


class TwinsIRM(TwinsERM, IRM):
    """IRM with the Twins penalty.

    It adds the penalty of `TwinsERM` to the loss of `IRM`, and has the settings of both.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.TwinsIRM(alignment=1.0, invariance=100)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'twins-irm'
    """

    name = "twins-irm"


class TwinsDirect(Penalised):
    """ERM with Twins' entropies estimated by nearest neighbours.

    z is the encoder's output. The penalty H(Z|Y) − `redundancy` · H(Z) draws each class's z together while
    all of them stay spread out. Unlike `TwinsERM`, it needs no pairs.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.TwinsDirect(neighbours=3)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'twins-direct'
    """

    name = "twins-direct"
    stacks = True

    alignment: float = setting(0.01, "weight of H(Z|Y) − λ H(Z) (μ)", search=(1e-3, 1))
    redundancy: float = setting(5e-3, "weight of H(Z) (λ)", at_most=1)
    neighbours: int = setting(5, "which nearest neighbour gives the distance (k)", at_least=1)

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        rows = torch.from_numpy(rng.permutation(len(batch.y))[:ENTROPY_ROWS])
        labels = batch.y[rows]
        if labels.is_floating_point():
            labels = torch.bucketize(labels, labels.quantile(torch.arange(1, TARGET_BINS) / TARGET_BINS))
        return super().sample(batch, width, rng) | {"rows": rows, "labels": labels}

    def loss(self, step: Step) -> Tensor:
        z, labels = step.z.index_select(0, step.drawn["rows"]), step.drawn["labels"]
        penalty = penalties.twins_direct(z, labels, redundancy=self.redundancy, k=self.neighbours)
        return super().loss(step) + self.warmed(self.alignment, step) * step.log("entropy", penalty)
