"""The Twins methods, from "A Rate-Distortion Approach to Domain Generalization".

They keep what rows with the same label share, and drop the rest.
"""

import numpy as np
import torch
from torch import Tensor

from elsewhere.core.errors import InputError
from elsewhere.core.settings import setting
from elsewhere.neural import penalties
from elsewhere.neural.methods.gradients import IRM
from elsewhere.neural.methods.method import GROUPS, SHORTCUT, Batch, Penalised, Step
from elsewhere.targets import Classification

ENTROPY_ROWS = 1024  # at most, since the search for neighbours grows with the square of the rows
TARGET_BINS = 8  # quantile bins, which stand for the classes of a target that has none


class TwinsERM(Penalised):
    """ERM with Twins: rows with the same label should have the same representation.

    Each row is paired with another of its class. The method minimises risk + `alignment` · a penalty which
    asks that the encoder's outputs z for the two agree, in columns that do not repeat each other. That
    removes what partners do not share, so it helps most where they are the same subject at two sites
    (`pairs="group"`), or are made by your own `transform`. The paper is "A Rate-Distortion Approach to Domain
    Generalization".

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
        """Ask for the shortcut model if pairs are mined, or for the groups if they give the pairs."""
        if self.pairs == "mined":
            return super().needs() | {SHORTCUT}
        if self.pairs == "group":
            return super().needs() | {GROUPS}
        return super().needs()

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Give each row a partner: the index of another row of the batch, or inputs of the partner's own."""
        drawn = super().sample(batch, width, rng)
        if (made := self._partner_inputs(batch, rng)) is not None:
            return drawn | {"partner_x": made}
        if self.pairs == "mined" and batch.shortcut is not None:
            partner = penalties.mined_partners(batch.y, batch.shortcut, rng=rng, target=batch.target)
        else:
            domain = batch.domain if self.pairs == "cross-domain" else None
            partner = penalties.partners(batch.y, domain, rng=rng, target=batch.target)
        return drawn | {"partner": partner}

    def loss(self, step: Step) -> Tensor:
        """Add the Twins penalty between each row's z and its partner's."""
        form = penalties.twins if self.form == "correlation" else penalties.twins_gaussian
        if "partner_x" in step.drawn:
            paired = step.network.encode(step.drawn["partner_x"])
        else:
            paired = step.z.index_select(0, step.drawn["partner"])
        penalty = form(step.z, paired, redundancy=self.redundancy)
        return super().loss(step) + self.warmed(self.alignment, step) * step.log("twins", penalty)

    def _partner_inputs(self, batch: Batch, rng: np.random.Generator) -> Tensor | None:
        """Return the partners' inputs from `transform` or the groups, or None to pair within the batch."""
        if type(self).transform is TwinsERM.transform:
            return batch.partner
        made = self.transform((batch.x if batch.partner is None else batch.partner).clone(), rng)
        if not isinstance(made, Tensor) or made.shape != batch.x.shape:
            found = list(made.shape) if isinstance(made, Tensor) else type(made).__name__
            raise InputError(f"transform must return a tensor of shape {list(batch.x.shape)}, not {found}.")
        return made.float()


class TwinsIRM(TwinsERM, IRM):
    """IRM with the Twins penalty.

    It minimises the loss of `IRM` + `alignment` · the penalty of `TwinsERM`, and has the settings of both.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.TwinsIRM(alignment=1.0, invariance=100)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'twins-irm'
    """

    name = "twins-irm"


class TwinsDirect(Penalised):
    """ERM with Twins' entropies estimated by nearest neighbours.

    z is the encoder's output. The method minimises risk + `alignment` · (H(Z|Y) − `redundancy` · H(Z)), which
    draws each class's z together while z as a whole stays spread out. It is from the same paper as
    `TwinsERM`, and needs no pairs.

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
        """Choose the rows for the estimate, and give each its class or its quantile bin of the target."""
        rows = torch.from_numpy(rng.permutation(len(batch.y))[:ENTROPY_ROWS])
        labels = batch.y[rows]
        if not isinstance(batch.target, Classification):
            labels = torch.from_numpy(batch.target.encoded_numbers(labels.numpy()))
            labels = torch.bucketize(labels, labels.quantile(torch.arange(1, TARGET_BINS) / TARGET_BINS))
        return super().sample(batch, width, rng) | {"rows": rows, "labels": labels}

    def loss(self, step: Step) -> Tensor:
        """Add the entropy of z within the classes, less a share of its whole entropy."""
        z, labels = step.z.index_select(0, step.drawn["rows"]), step.drawn["labels"]
        penalty = penalties.twins_direct(z, labels, redundancy=self.redundancy, k=self.neighbours)
        return super().loss(step) + self.warmed(self.alignment, step) * step.log("entropy", penalty)
