"""A kind of outcome: a count, with a log link and Poisson's loss. `task="count"` selects it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

import elsewhere as ew
from elsewhere.targets import Target
from elsewhere.targets.metrics import Metric
from elsewhere.targets.regression import MAE, RMSE

LEAST_RATIO = 1e-3  # to the mean count, so that a leaf of zeros has a logarithm


def deviance(y, means, target, groups):
    return groups.means(2 * (xlogy(y, y / means) - y + means))


DEVIANCE = Metric("deviance", "the mean Poisson deviance: 0 is perfect", deviance)


@dataclass(frozen=True)
class Count(Target):
    """A raw output is the log of a row's expected count over the training rows' `mean`."""

    name, link_name = "count", "log"
    metrics, loss_metric = (DEVIANCE, RMSE, MAE), DEVIANCE

    mean: float = 1.0

    def require_valid(self, y, column):
        if (y < 0).any():
            raise ew.InputError(f"The target {column!r} has negative values, which a count cannot have.")

    def fit(self, y):
        return Count(mean=float(y.mean()) or 1.0)

    def decode(self, raw):
        return super().decode(raw) + np.log(self.mean)

    def onnx_decode(self, graph, raw):
        return graph("Add", super().onnx_decode(graph, raw), float(np.log(self.mean)))

    def predictions(self, outputs):
        return np.exp(outputs)

    def onnx_predictions(self, graph, outputs):
        return graph("Exp", outputs)

    def link(self, means):
        return np.log(np.maximum(means / self.mean, LEAST_RATIO))

    def onnx_link(self, graph, means):
        return graph("Log", graph("Max", graph("Div", means, self.mean), LEAST_RATIO))

    def losses(self, raw, y):
        return self.mean * np.exp(raw[:, 0]) - y * raw[:, 0]

    def derivatives(self, raw, y):
        means = self.mean * np.exp(raw)
        return means - y[:, None], means

    def torch_losses(self, raw, y):
        y = y / self.mean  # so that a penalty weighs alike for any size of count
        return raw[:, 0].exp() - y * raw[:, 0] + y.xlogy(y) - y

    def torch_residuals(self, raw, y):
        return raw.exp() - y[:, None] / self.mean
