"""Outcomes that are events over an exposure, with Poisson's loss: what counts and times to an event share."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.types import Array
from elsewhere.targets.metrics import Groups
from elsewhere.targets.target import Target

if TYPE_CHECKING:
    from torch import Tensor

    from elsewhere.core.onnx_graph import Graph

COUNTED = np.dtype([("count", float), ("exposure", float)])
LEAST_RATIO = 1e-3  # to the usual rate, so that a prediction of no events has a logarithm
MOST_LOG_RATIO = 50  # at which the exponential stops rising, so that a solver's wild step does not overflow
PRIOR_EVENTS = 0.5  # added to a row's observed and expected events, which both may be zero


def counted(count: Array, exposure: Array | None = None) -> Array:
    """Return the `y` of some counts, which has the fields `count` and `exposure`.

    >>> counted(np.array([3, 0])).tolist()
    [(3.0, 1.0), (0.0, 1.0)]
    """
    y = np.empty(len(count), COUNTED)
    y["count"], y["exposure"] = count, 1 if exposure is None else exposure
    return y


@dataclass(frozen=True)
class Rate(Target):
    """An outcome that `encode` turns into `[rows, 2]`: the events observed, and those expected of any row.

    A raw output is the logarithm of the row's rate over the usual rate, so the model expects the second
    column times its exponential.
    """

    def encoded_numbers(self, y: Array) -> Array:
        """Return the logarithm of each row's observed over its expected events, shrunk toward zero."""
        return np.asarray(np.log((y[:, 0] + PRIOR_EVENTS) / (y[:, 1] + PRIOR_EVENTS)))

    def link(self, means: Array) -> Array:
        """Return the logarithm of some ratios of observed to expected events."""
        return np.asarray(np.log(np.maximum(means, LEAST_RATIO)))

    def onnx_link(self, graph: "Graph", means: str) -> str:
        """Add the logarithm to an ONNX graph."""
        return graph("Log", graph("Max", means, LEAST_RATIO))

    def usual_outputs(self, y: Array, weight: Array | None = None) -> Array:
        """Return the logarithm of all the observed over all the expected events."""
        observed, expected = np.average(y.astype(float), 0, weight)
        return self.link(np.array([observed / expected]))

    def losses(self, raw: Array, y: Array) -> Array:
        """Return each row's negative log-likelihood, less a constant."""
        return np.asarray(_means(raw, y)[:, 0] - y[:, 0] * raw[:, 0])

    def derivatives(self, raw: Array, y: Array) -> tuple[Array, Array]:
        """Return the predicted less the observed events, and the predicted events."""
        means = _means(raw, y)
        return means - y[:, :1], means

    def torch_losses(self, raw: "Tensor", y: "Tensor") -> "Tensor":
        """Return half of each row's Poisson deviance, which is in nats as the log-loss is."""
        observed, expected, log_ratio = y[:, 0], y[:, 1], raw[:, 0]
        return expected * log_ratio.exp() - observed * (1 + log_ratio) + observed.xlogy(observed / expected)

    def torch_residuals(self, raw: "Tensor", y: "Tensor") -> "Tensor":
        """Return the predicted less the observed events."""
        return y[:, 1:] * raw.exp() - y[:, :1]


@dataclass(frozen=True, kw_only=True)
class Counted(Rate):
    """A count over an exposure, as `counted` gives them. Outputs are log rates, and predictions are rates.

    Attributes:
        mean: the training rows' rate, which is all their counts over all their exposure.
        dispersion: how many times more those counts vary than Poisson's would, and at least 1. Learners get
            the counts in this unit, so that a penalty is as strong for large counts as for small ones.
    """

    link_name = "log"

    mean: float = 1.0
    dispersion: float = 1.0

    def labels(self, y: Array) -> Array:
        """Return the counts."""
        return y["count"]

    def numbers(self, y: Array) -> Array:
        """Return each row's rate."""
        return np.asarray(y["count"] / y["exposure"])

    def table(self, y: Array) -> dict[str, Array]:
        """Return the counts and the exposures."""
        return super().table(y) | {"exposure": y["exposure"]}

    def usual_prediction(self, y: Array, weight: Array | None = None) -> Array:
        """Return all the counts over all the exposure."""
        return np.asarray(np.average(y["count"], 0, weight) / np.average(y["exposure"], 0, weight))

    def fit(self, y: Array, weight: Array | None = None) -> Self:
        """Return the target with the training rows' rate and dispersion. No events count as half of one."""
        mean = float(self.usual_prediction(y, weight)) or PRIOR_EVENTS / float(y["exposure"].sum())
        expected = mean * y["exposure"]
        dispersion = np.average((y["count"] - expected) ** 2, 0, weight) / np.average(expected, 0, weight)
        return replace(self, mean=mean, dispersion=max(float(dispersion), 1.0))

    def encode(self, y: Array, sites: Groups | None = None) -> Array:
        """Return the counts, and the counts at the training rows' rate, in units of the dispersion."""
        events = np.column_stack([y["count"], self.mean * y["exposure"]])
        return np.asarray(events / self.dispersion, np.float32)

    def decode(self, raw: Array) -> Array:
        """Return the log rates `[rows]`."""
        return super().decode(raw) + math.log(self.mean)

    def onnx_decode(self, graph: "Graph", raw: str) -> str:
        """Add the training rows' log rate to an ONNX graph."""
        return graph("Add", super().onnx_decode(graph, raw), math.log(self.mean))

    def predictions(self, outputs: Array) -> Array:
        """Return the rates."""
        with np.errstate(over="ignore"):  # a diverged model's infinity passes through, to be noticed
            return np.asarray(np.exp(outputs))

    def onnx_predictions(self, graph: "Graph", outputs: str) -> str:
        """Add the exponential to an ONNX graph."""
        return graph("Exp", outputs)


def _means(raw: Array, y: Array) -> Array:
    """Return the events `[rows, 1]` that raw outputs predict."""
    return np.asarray(y[:, 1:] * np.exp(np.minimum(raw, MOST_LOG_RATIO)))
