import numpy as np
import pytest
from sklearn import metrics as sk

from elsewhere.targets import Classification, Regression
from elsewhere.targets.metrics import METRICS

REFERENCES = {
    "accuracy": lambda y, p: sk.accuracy_score(y, p.argmax(1)),
    "balanced-accuracy": lambda y, p: sk.balanced_accuracy_score(y, p.argmax(1)),
    "auroc": lambda y, p: sk.roc_auc_score(y, p[:, 1] if p.shape[1] == 2 else p, multi_class="ovr"),
    "f1": lambda y, p: sk.f1_score(y, p.argmax(1), average="binary" if p.shape[1] == 2 else "macro"),
    "log-loss": sk.log_loss,
    "brier": lambda y, p: (
        ((p - np.eye(p.shape[1])[y]) ** 2).sum(1).mean()
        if p.shape[1] > 2
        else sk.brier_score_loss(y, p[:, 1])
    ),
    "rmse": sk.root_mean_squared_error,
    "mse": sk.mean_squared_error,
    "mae": sk.mean_absolute_error,
    "r2": sk.r2_score,
}


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("name", METRICS)
def test_metrics_equal_scikit_learns(name, n_classes):
    rng, metric = np.random.default_rng(0), METRICS[name]
    if metric.task == "regression":
        task, (y, predictions) = Regression(), rng.normal(size=(2, 200))
    else:
        task, y = Classification(tuple(range(n_classes))), rng.integers(n_classes, size=200)
        weights = rng.integers(1, 4, (200, n_classes))  # few values, so many ties
        predictions = weights / weights.sum(1, keepdims=True)
    assert metric(y, predictions, task) == pytest.approx(REFERENCES[name](y, predictions))


def test_f1_is_about_the_positive_class():
    y, probabilities = np.array([0, 0, 0, 1]), np.eye(2)[[0, 0, 1, 1]]
    assert METRICS["f1"](y, probabilities, Classification(("a", "b"), positive=0)) == pytest.approx(0.8)
    assert METRICS["f1"](y, probabilities, Classification(("a", "b"), positive=1)) == pytest.approx(2 / 3)


def test_undefined_scores_are_none():
    binary, healthy = Classification((0, 1)), np.zeros(3, int)
    assert METRICS["auroc"](healthy, np.full((3, 2), 0.5), binary) is None
    assert METRICS["f1"](healthy, np.eye(2)[[0, 1, 1]], binary) is None
    assert METRICS["r2"](np.ones(3), np.zeros(3), Regression()) is None
    assert METRICS["accuracy"](healthy, np.full((3, 2), np.nan), binary) is None
