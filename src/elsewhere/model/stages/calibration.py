"""Probabilities that mean what they say at a domain that the model has not seen."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.model.stages.site_terms import log_odds
from elsewhere.model.stages.stage import InnerPredictions, Stage

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph

FEWEST_ROWS, NEWTON_STEPS = 30, 25
LEAST_VARIANCE = 1e-3
PRIOR_DEVIATION = 0.25  # of the slope around 1, and of the intercept around 0


@dataclass(frozen=True)
class Calibration(Stage):
    """Multiplies the logits by a positive slope and, of two classes, adds an intercept to the second's.

    That is Platt's scaling, or for more classes a temperature. It stays at a slope of 1 and an intercept of
    0 unless it lowers the log-loss of inner domains that it was not fitted on, by more than a standard error.

    Attributes:
        keeps_decisions: there is no intercept, so that the likelier class stays the likelier.
    """

    slope: float = 1.0
    intercept: float = 0.0
    keeps_decisions: bool = False

    kind = "calibration"

    def fit(self, inner: InnerPredictions) -> Self:
        unchanged = type(self)()
        # No slope helps a row whose class its model had never seen.
        known = inner.take(np.isfinite(inner.outputs[np.arange(len(inner.y)), inner.y]))
        if len(known.y) < FEWEST_ROWS or np.ptp(known.y) == 0 or np.ptp(known.domain) == 0:
            return unchanged
        is_temperature = self.keeps_decisions or len(inner.target.classes) > 2
        candidates = [np.array([[1.0, 0.0]])] if is_temperature else _moves(known)
        gain, fitted = max((self._candidate(known, moves) for moves in candidates), key=lambda pair: pair[0])
        return fitted if gain > 0 else unchanged

    def _candidate(self, inner: InnerPredictions, moves: Array) -> tuple[float, Self]:
        """Its mean gain at domains that were left out, less a standard error, and the stage."""
        amounts, gains = _Regression(inner, moves).solve()
        slope, intercept = (amounts @ moves).tolist()
        return gains.mean() - gains.std(ddof=1) / np.sqrt(len(gains)), type(self)(1 + slope, intercept)

    def apply(self, outputs: Array, x: Array | None = None) -> Array:
        calibrated = self.slope * outputs
        calibrated[:, 1:] += self.intercept
        return calibrated

    def onnx(self, graph: "Graph", outputs: str, x: str | None = None) -> str:
        scaled = graph("Mul", outputs, self.slope)
        return graph("Add", scaled, np.array([0, self.intercept])) if self.intercept else scaled

    def dump(self, attachments: Attachments) -> Json:
        return {"slope": self.slope, "intercept": self.intercept}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        return cls(stored["slope"], stored["intercept"])


def _moves(inner: InnerPredictions) -> list[Array]:
    """For each candidate, the changes `[slope, intercept]` that it may combine. The first is of the slope.

    A few domains say little about the next one's intercept, and that noise would hide what a slope gains.
    So one candidate only turns the log-odds around those of the mean prediction.
    """
    pivot = log_odds(inner.weights @ inner.target.predictions(inner.outputs))[1]
    turn = [1.0, -pivot]
    return [np.array([turn]), np.array([turn, [0.0, 1.0]])]


class _Regression:
    """A logistic regression for the amount of each move, with each domain counting equally.

    Attributes:
        inner, sizes: the rows in the order of their domains, and how many each has.
        design: what a unit of each move adds to the logits, `[rows, classes, 1 or 2]`.
    """

    def __init__(self, inner: InnerPredictions, moves: Array) -> None:
        domains = inner.by_domain()
        self.inner = inner = inner.take(np.concatenate(domains))
        self.sizes = np.array([len(own) for own in domains])
        logits = np.nan_to_num(inner.outputs, neginf=0)
        is_second = np.broadcast_to(np.arange(logits.shape[1]) == 1, logits.shape)
        self.design = np.stack([logits, is_second], axis=2) @ moves.T
        # A model whose logits hardly vary may need a slope far from 1.
        scales = [np.clip(logits.var(0).max(), LEAST_VARIANCE, 1), 1][: len(moves)]
        self.prior = np.diag(scales) / PRIOR_DEVIATION**2 * len(domains) / len(inner.y)

    def solve(self) -> tuple[Array, Array]:
        """The amounts, and by how much it would lower each domain's loss if that had been left out."""
        change = np.zeros(self.design.shape[2])
        before, gradients, curvatures = losses, _, _ = self._by_domain(change)
        for _ in range(NEWTON_STEPS):
            gradient, curvature = gradients.sum(0) + self.prior @ change, curvatures.sum(0) + self.prior
            step = np.linalg.solve(curvature, gradient)
            if np.abs(step).max() < 1e-4:
                break
            # A full step from far away overshoots, so the slope is at most halved. It stays positive.
            change = change - step / max(1, 2 * abs(step[0]) / (1 + change[0]), abs(step[-1]))
            losses, gradients, curvatures = self._by_domain(change)
        # Without a domain, the fit would lie one Newton step away.
        steps = np.linalg.solve(curvature - curvatures, gradients[..., None])[..., 0]
        rises = np.einsum("dk,dk->d", steps, gradients + np.einsum("dkl,dl->dk", curvatures, steps) / 2)
        return change, before - losses - rises

    def _by_domain(self, change: Array) -> tuple[Array, Array, Array]:
        """Each domain's mean loss, with its gradient and curvature."""
        inner, design, rows = self.inner, self.design, np.arange(len(self.inner.y))
        chances = inner.target.predictions(inner.outputs + design @ change)
        centred = design - np.einsum("nc,nck->nk", chances, design)[:, None]
        by_row = (
            -np.log(chances[rows, inner.y].clip(1e-15)),
            -centred[rows, inner.y],
            np.einsum("nck,ncl->nkl", chances[..., None] * centred, centred),
        )
        starts = self.sizes.cumsum() - self.sizes
        losses, gradients, curvatures = ((np.add.reduceat(of, starts).T / self.sizes).T for of in by_row)
        return losses, gradients, curvatures
