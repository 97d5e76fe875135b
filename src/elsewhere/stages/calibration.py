"""Probabilities that mean what they say at a domain that the model has not seen."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.metrics import Metric
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.stages.base import InnerPredictions, Stage
from elsewhere.stages.blend import mean_score

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph

FEWEST_ROWS, NEWTON_STEPS = 30, 25
PRIOR_DEVIATIONS = np.array([0.25, 0.25])  # of the slope around 1, and of the intercept around 0


@dataclass(frozen=True)
class Calibration(Stage):
    """Multiplies the logits by a positive slope and, of two classes, adds an intercept to the second's.

    That is Platt's scaling, or for more classes a temperature. It stays at a slope of 1 and an intercept of
    0 unless it lowers the log-loss of inner domains that it was not fitted on, by more than a standard error.

    Attributes:
        guarded: a metric that it must not make worse, such as the one that the user has named.
    """

    slope: float = 1.0
    intercept: float = 0.0
    guarded: Metric | None = None

    kind = "calibration"

    def fit(self, inner: InnerPredictions) -> Self:
        unchanged = type(self)()
        # No slope helps a row whose class its model had never seen.
        known = inner.take(np.isfinite(inner.outputs[np.arange(len(inner.y)), inner.y]))
        if len(known.y) < FEWEST_ROWS or np.ptp(known.y) == 0 or np.ptp(known.domain) == 0:
            return unchanged
        change, gains = _Regression(known).solve()
        if gains.mean() <= gains.std(ddof=1) / np.sqrt(len(gains)):
            return unchanged
        fitted = type(self)(1 + float(change[0]), float(change[1:].sum()))
        if (metric := self.guarded) and metric.of_labels:
            before, after = (
                mean_score(metric, inner, each.apply(inner.outputs)) for each in (unchanged, fitted)
            )
            if metric.sign * (after - before) < 0:
                return unchanged
        return fitted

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


class _Regression:
    """A logistic regression for the change of the slope and the intercept, with each domain counting equally.

    Attributes:
        design: what a unit of each of those adds to the logits, `[rows, classes, 1 or 2]`.
    """

    def __init__(self, inner: InnerPredictions) -> None:
        self.inner, self.domains = inner, inner.by_domain()
        columns = [np.nan_to_num(inner.outputs, neginf=0)]
        if len(inner.task.classes) == 2:
            columns.append(np.broadcast_to([0.0, 1.0], inner.outputs.shape))
        self.design = np.stack(columns, axis=2)
        self.prior = np.diag(PRIOR_DEVIATIONS[: len(columns)] ** -2.0) * len(self.domains) / len(inner.y)

    def solve(self) -> tuple[Array, Array]:
        """The change, and by how much it would lower each domain's loss if that had been left out."""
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
        chances = inner.task.predictions(inner.outputs + design @ change)
        centred = design - np.einsum("nc,nck->nk", chances, design)[:, None]
        by_row = (
            -np.log(chances[rows, inner.y].clip(1e-15)),
            -centred[rows, inner.y],
            np.einsum("nck,ncl->nkl", chances[..., None] * centred, centred),
        )
        losses, gradients, curvatures = (np.stack([of[own].mean(0) for own in self.domains]) for of in by_row)
        return losses, gradients, curvatures
