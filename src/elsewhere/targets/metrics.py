"""Scores of predictions: probabilities `[n, classes]` or values `[n]`.

A search scores every domain at every checkpoint of every trial, so each metric is computed for many groups of
rows at once. The tests hold each one equal to scikit-learn's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elsewhere.core.errors import InputError, listing, unknown
from elsewhere.core.types import Array
from elsewhere.targets import Target, decide

DOMINANT_LEAD = 0.2  # of the commonest class's share over the next one's, as with 60% and 40%
MOST_RANKED_CLASSES = 20  # AUROC sorts the rows once for each class


class Groups(NamedTuple):
    """Rows in `size` groups, some of which may be empty. `index_of` gives each row's."""

    index_of: Array
    size: int

    def sums(self, values: Array | None = None) -> Array:
        return np.bincount(self.index_of, values, self.size)

    def means(self, values: Array) -> Array:
        means: Array = self.sums(values) / self.sums()
        return means

    def counts(self, labels: Array, n_labels: int, weights: Array | None = None) -> Array:
        """How often each label occurs in each group, `[groups, labels]`."""
        return np.bincount(self.index_of * n_labels + labels, weights, self.size * n_labels).reshape(
            -1, n_labels
        )


def places_by_group(index: Array) -> list[Array]:
    """For each value from 0 to the largest, the places that have it."""
    return np.split(np.argsort(index, kind="stable"), np.bincount(index).cumsum())[:-1]


def _mean_where(values: Array, is_counted: Array) -> Array:
    means: Array = np.where(is_counted, values, 0).sum(1) / is_counted.sum(1)
    return means


def _accuracy(y: Array, probabilities: Array, task: Target, groups: Groups) -> Array:
    return groups.means(decide(probabilities) == y)


def _balanced_accuracy(y: Array, probabilities: Array, task: Target, groups: Groups) -> Array:
    present = groups.counts(y, len(task.classes))
    return _mean_where(groups.counts(y, len(task.classes), decide(probabilities) == y) / present, present > 0)


def _area(is_positive: Array, scores: Array, groups: Groups) -> Array:
    """The chance that a positive outscores a negative, ties counting half."""
    order = np.lexsort((scores, groups.index_of))
    scores, index, sizes = scores[order], groups.index_of[order], groups.sums()
    edges = np.flatnonzero(np.r_[True, (scores[1:] != scores[:-1]) | (index[1:] != index[:-1]), True])
    ranks = ((edges[:-1] + edges[1:] + 1) / 2).repeat(np.diff(edges)) - (sizes.cumsum() - sizes)[index]
    positives = groups.sums(is_positive)
    wins = np.bincount(index, ranks * is_positive[order], groups.size) - positives * (positives + 1) / 2
    areas: Array = wins / (positives * (sizes - positives))
    return areas


def _auroc(y: Array, probabilities: Array, task: Target, groups: Groups) -> Array:
    labels = [task.positive] if len(task.classes) == 2 else np.unique(y)
    areas = np.column_stack([_area(y == label, probabilities[:, label], groups) for label in labels])
    return _mean_where(areas, np.isfinite(areas))


def _f1(y: Array, probabilities: Array, task: Target, groups: Groups) -> Array:
    predicted, count = decide(probabilities), len(task.classes)
    present, said = groups.counts(y, count), groups.counts(predicted, count)
    is_about = np.arange(count) == task.positive if count == 2 else True
    return _mean_where(
        2 * groups.counts(y, count, predicted == y) / (present + said), (present > 0) & is_about
    )


def _log_loss(y: Array, probabilities: Array, task: Target, groups: Groups) -> Array:
    return groups.means(-np.log(probabilities[np.arange(len(y)), y].clip(1e-15)))


def _brier(y: Array, probabilities: Array, task: Target, groups: Groups) -> Array:
    squares = (probabilities**2).sum(1) - 2 * probabilities[np.arange(len(y)), y] + 1
    return groups.means(squares.clip(0) / 2 if len(task.classes) == 2 else squares.clip(0))


def _mse(y: Array, values: Array, task: Target, groups: Groups) -> Array:
    return groups.means((values - y) ** 2)


def _rmse(y: Array, values: Array, task: Target, groups: Groups) -> Array:
    errors: Array = np.sqrt(_mse(y, values, task, groups))
    return errors


def _mae(y: Array, values: Array, task: Target, groups: Groups) -> Array:
    return groups.means(np.abs(values - y))


def _r2(y: Array, values: Array, task: Target, groups: Groups) -> Array:
    one_of = np.zeros(groups.size)
    one_of[groups.index_of] = y
    offsets = y - one_of[groups.index_of]  # exactly zero in a group whose target never varies
    variances = groups.means((offsets - groups.means(offsets)[groups.index_of]) ** 2)
    explained: Array = 1 - _mse(y, values, task, groups) / variances
    return explained


@dataclass(frozen=True)
class Metric:
    """A way to score predictions.

    Attributes:
        decides: whether a search chooses by it. If not, it is only reported, and the task's loss decides.
    """

    name: str
    task: str
    higher_is_better: bool
    function: Callable[[Array, Array, Target, Groups], Array]
    bounds: tuple[float, float] = (0, 1)
    decides: bool = True

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    def view(self, predictions: Array, task: Target, threshold: float | None) -> Array:
        """What to score. Under a threshold, a metric of labels is shown the decisions as certainties."""
        if threshold is None or not self.of_labels:
            return predictions
        return np.asarray(np.eye(2)[decide(predictions, threshold, task.positive)])

    @property
    def of_labels(self) -> bool:
        """Whether it scores the decisions alone, which a threshold changes."""
        return self.function in (_accuracy, _balanced_accuracy, _f1)

    def criterion(self, task: Target) -> "Metric":
        """What a search that reports this metric chooses by."""
        return self if self.decides else loss_for(task)

    def __call__(self, y: Array, predictions: Array, task: Target) -> float | None:
        """The score, or None where it is undefined, as AUROC is for one class."""
        return defined(self.by_group(y, predictions, task, Groups(np.zeros(len(y), int), 1)))[0]

    def by_group(self, y: Array, predictions: Array, task: Target, groups: Groups) -> Array:
        """Each group's score. It is NaN where it is undefined, or some prediction is not finite."""
        if len(y) == 0:
            return np.full(groups.size, np.nan)
        with np.errstate(all="ignore"):
            scores = self.function(y, predictions, task, groups)
        if not np.isfinite(predictions).all():
            scores[groups.index_of[~np.isfinite(predictions).reshape(len(y), -1).all(1)]] = np.nan
        return np.where(np.isfinite(scores), scores, np.nan)


def defined(scores: Array) -> list[float | None]:
    """With None for NaN, as they are stored."""
    return [None if math.isnan(score) else score for score in scores.tolist()]


METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "classification", True, _accuracy),
        Metric("balanced-accuracy", "classification", True, _balanced_accuracy),
        Metric("auroc", "classification", True, _auroc),
        Metric("f1", "classification", True, _f1),
        Metric("log-loss", "classification", False, _log_loss, (0, math.inf)),
        Metric("brier", "classification", False, _brier, (0, 2)),
        Metric("rmse", "regression", False, _rmse, (0, math.inf)),
        Metric("mse", "regression", False, _mse, (0, math.inf)),
        Metric("mae", "regression", False, _mae, (0, math.inf)),
        Metric("r2", "regression", True, _r2, (-math.inf, 1)),
    )
}


def metric_for(task: Target, name: str | None = None) -> Metric:
    """The named metric, or the task's default."""
    if name is None:
        return METRICS["accuracy" if task.classes else "rmse"]
    if not isinstance(name, str) or name not in METRICS:
        raise unknown("metric", name, METRICS)
    if METRICS[name].task != task.name:
        fitting = listing(metric.name for metric in metrics_for(task))
        raise InputError(f"The metric {name} is for {METRICS[name].task}. For {task.name}, use: {fitting}.")
    return METRICS[name]


def telling_metric(class_counts: Array) -> Metric:
    """Return a metric that can tell a useful classifier from a constant, from counts `[domains, classes]`.

    Where one class dominates, always predicting it has nearly the accuracy of a good model. AUROC is then
    the metric, or log-loss if most domains have a single class.

    >>> [telling_metric(np.array(each)).name for each in ([[55, 45]], [[94, 6]], [[94, 0], [0, 6]])]
    ['accuracy', 'auroc', 'log-loss']
    """
    second, first = np.sort(class_counts.sum(0))[-2:]
    if first - second < DOMINANT_LEAD * class_counts.sum():
        return METRICS["accuracy"]
    can_rank = np.count_nonzero(class_counts, axis=1) > 1
    is_ranked = can_rank.mean() > 0.5 and class_counts.shape[1] <= MOST_RANKED_CLASSES
    return METRICS["auroc" if is_ranked else "log-loss"]


def metrics_for(task: Target) -> list[Metric]:
    return [metric for metric in METRICS.values() if metric.task == task.name]


def loss_for(task: Target) -> Metric:
    """A metric that is always defined and seldom ties."""
    return METRICS["log-loss" if task.classes else "rmse"]
