"""Scores of predictions: probabilities `[n, classes]` or values `[n]`.

A search computes tens of thousands of them on small arrays, where scikit-learn's input checks would cost
more than the training. The tests hold each one equal to scikit-learn's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elsewhere.core.errors import InputError, listing, unknown
from elsewhere.core.task import Task, decide
from elsewhere.core.types import Array


def _accuracy(y: Array, probabilities: Array, task: Task) -> float:
    return float(np.mean(decide(probabilities) == y))


def _balanced_accuracy(y: Array, probabilities: Array, task: Task) -> float:
    right = decide(probabilities) == y
    return float(np.mean([right[y == label].mean() for label in np.unique(y)]))


def _area(is_positive: Array, scores: Array) -> float:
    """The chance that a positive outscores a negative, ties counting half."""
    positives, negatives = scores[is_positive], np.sort(scores[~is_positive])
    below, not_above = (np.searchsorted(negatives, positives, side) for side in ("left", "right"))
    return float((below + not_above).mean() / (2 * len(negatives)))


def _auroc(y: Array, probabilities: Array, task: Task) -> float:
    present = np.unique(y)
    if len(present) < 2:
        return math.nan
    labels = [task.positive] if len(task.classes) == 2 else present
    return float(np.mean([_area(y == label, probabilities[:, label]) for label in labels]))


def _f1(y: Array, probabilities: Array, task: Task) -> float:
    predicted = decide(probabilities)
    labels = [label for label in np.unique(y) if len(task.classes) > 2 or label == task.positive]
    pairs = [(y == label, predicted == label) for label in labels]
    scores = [2 * (true & said).sum() / (true.sum() + said.sum()) for true, said in pairs]
    return float(np.mean(scores)) if scores else math.nan


def _log_loss(y: Array, probabilities: Array, task: Task) -> float:
    return float(-np.log(probabilities[np.arange(len(y)), y].clip(1e-15)).mean())


def _mse(y: Array, values: Array, task: Task) -> float:
    return float(np.mean((values - y) ** 2))


def _rmse(y: Array, values: Array, task: Task) -> float:
    return math.sqrt(_mse(y, values, task))


def _mae(y: Array, values: Array, task: Task) -> float:
    return float(np.mean(np.abs(values - y)))


def _r2(y: Array, values: Array, task: Task) -> float:
    return float(1 - np.mean((values - y) ** 2) / y.var()) if np.ptp(y) > 0 else math.nan


@dataclass(frozen=True)
class Metric:
    name: str
    task: str
    higher_is_better: bool
    function: Callable[[Array, Array, Task], float]
    bounds: tuple[float, float] = (0, 1)

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    def __call__(self, y: Array, predictions: Array, task: Task) -> float | None:
        """The score, or None where it is undefined, as AUROC is for one class."""
        if len(y) == 0 or not np.isfinite(predictions).all():
            return None
        score = self.function(y, predictions, task)
        return score if math.isfinite(score) else None


METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "classification", True, _accuracy),
        Metric("balanced-accuracy", "classification", True, _balanced_accuracy),
        Metric("auroc", "classification", True, _auroc),
        Metric("f1", "classification", True, _f1),
        Metric("log-loss", "classification", False, _log_loss, (0, math.inf)),
        Metric("rmse", "regression", False, _rmse, (0, math.inf)),
        Metric("mse", "regression", False, _mse, (0, math.inf)),
        Metric("mae", "regression", False, _mae, (0, math.inf)),
        Metric("r2", "regression", True, _r2, (-math.inf, 1)),
    )
}


def metric_for(task: Task, name: str | None = None) -> Metric:
    """The named metric, or the task's default."""
    if name is None:
        return METRICS["accuracy" if task.classes else "rmse"]
    if not isinstance(name, str) or name not in METRICS:
        raise unknown("metric", name, METRICS)
    if METRICS[name].task != task.name:
        fitting = listing(metric.name for metric in METRICS.values() if metric.task == task.name)
        raise InputError(f"The metric {name} is for {METRICS[name].task}. For {task.name}, use: {fitting}.")
    return METRICS[name]


def loss_for(task: Task) -> Metric:
    """A metric that is always defined and seldom ties."""
    return METRICS["log-loss" if task.classes else "rmse"]
