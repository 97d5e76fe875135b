"""A kind of outcome: a share from 0 to 1, with a logit link and the log-loss. `task="share"` selects it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, rel_entr

import elsewhere as ew
from elsewhere.targets import Target
from elsewhere.targets.metrics import Metric
from elsewhere.targets.regression import MAE, RMSE

EDGE = 1e-3  # so that a leaf of zeros has a logit


def divergence(y, shares, target, groups):
    return groups.means(rel_entr(y, shares) + rel_entr(1 - y, 1 - shares))


DIVERGENCE = Metric("divergence", "the mean Kullback-Leibler divergence: 0 is perfect", divergence)


@dataclass(frozen=True)
class Share(Target):
    """A raw output is the logit of a row's expected share."""

    name, link_name = "share", "logit"
    metrics, loss_metric = (DIVERGENCE, RMSE, MAE), DIVERGENCE

    def require_valid(self, y, column):
        if ((y < 0) | (y > 1)).any():
            raise ew.InputError(f"The target {column!r} has values outside of 0 to 1.")

    def predictions(self, outputs):
        return expit(outputs)

    def onnx_predictions(self, graph, outputs):
        return graph("Sigmoid", outputs)

    def link(self, means):
        return logit(np.clip(means, EDGE, 1 - EDGE))

    def onnx_link(self, graph, means):
        shares = graph("Min", graph("Max", means, EDGE), 1 - EDGE)
        return graph("Log", graph("Div", shares, graph("Sub", 1.0, shares)))

    def losses(self, raw, y):
        return np.logaddexp(0, raw[:, 0]) - y * raw[:, 0]

    def derivatives(self, raw, y):
        return expit(raw) - y[:, None], expit(raw) * expit(-raw)

    def torch_losses(self, raw, y):
        return raw[:, 0].exp().log1p() - y * raw[:, 0] + y.xlogy(y) + (1 - y).xlogy(1 - y)

    def torch_residuals(self, raw, y):
        return raw.sigmoid() - y[:, None]
