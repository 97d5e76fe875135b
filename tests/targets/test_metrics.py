"""Each metric equals scikit-learn's, with and without weights, and weights reach its uncertainty."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics as sk

import elsewhere as ew
from elsewhere.targets import Classification, Regression, Target
from elsewhere.targets.metrics import Groups
from elsewhere.targets.uncertainty import Scored

REFERENCES = {
    "accuracy": lambda y, p, **kw: sk.accuracy_score(y, p.argmax(1), **kw),
    "balanced-accuracy": lambda y, p, **kw: sk.balanced_accuracy_score(y, p.argmax(1), **kw),
    "auroc": lambda y, p, **kw: sk.roc_auc_score(
        y, p[:, 1] if p.shape[1] == 2 else p, multi_class="ovr", **kw
    ),
    "f1": lambda y, p, **kw: sk.f1_score(
        y, p.argmax(1), average="binary" if p.shape[1] == 2 else "macro", **kw
    ),
    "log-loss": sk.log_loss,
    "brier": lambda y, p, **kw: (
        sk.mean_squared_error(np.eye(p.shape[1])[y], p, **kw) * p.shape[1]
        if p.shape[1] > 2
        else sk.brier_score_loss(y, p[:, 1], **kw)
    ),
    "rmse": sk.root_mean_squared_error,
    "mse": sk.mean_squared_error,
    "mae": sk.mean_absolute_error,
    "r2": sk.r2_score,
}
BINARY = Classification((0, 1))
every_target = pytest.mark.parametrize(
    "target", [Regression(), BINARY, Classification(tuple("abcd"))], ids=["values", "two", "four"]
)
with_and_without_weights = pytest.mark.parametrize("is_weighted", [False, True])


def scored(target, is_weighted, rows=200):
    """Outcomes, predictions with many ties, and weights."""
    rng = np.random.default_rng(0)
    weight = rng.lognormal(size=rows) if is_weighted else None
    if isinstance(target, Regression):
        return *rng.normal(size=(2, rows)), weight
    odds = rng.integers(1, 4, (rows, target.width))
    return rng.integers(target.width, size=rows), odds / odds.sum(1, keepdims=True), weight


@every_target
@with_and_without_weights
def test_metrics_equal_scikit_learns(target, is_weighted):
    y, predictions, weight = scored(target, is_weighted)
    found = {metric.name: metric(y, predictions, target, weight) for metric in target.metrics}
    assert found == pytest.approx({n: REFERENCES[n](y, predictions, sample_weight=weight) for n in found})


@every_target
@with_and_without_weights
def test_scores_by_group_are_each_groups_own(target, is_weighted):
    y, predictions, weight = scored(target, is_weighted)
    index = np.where(np.arange(200) < 4, 5, np.arange(200) % 4)  # group 4 is empty
    y[:4], predictions[4] = 1, np.nan
    for metric in target.metrics:
        alone = [
            metric(y[rows], predictions[rows], target, weight[rows] if is_weighted else None)
            for rows in index == np.arange(6)[:, None]
        ]
        found = metric.by_group(y, predictions, target, Groups(index, 6, weight))
        assert found == pytest.approx(np.array(alone, float), nan_ok=True)
        assert np.isfinite(found[:5]).tolist() == [False, True, True, True, False]


def test_f1_is_about_the_positive_class():
    f1 = partial(BINARY.metric("f1"), np.array([0, 0, 0, 1]), np.eye(2)[[0, 0, 1, 1]])
    assert [f1(Classification(("a", "b"), positive)) for positive in (0, 1)] == pytest.approx([0.8, 2 / 3])


def test_undefined_scores_are_none():
    healthy = np.zeros(3, int)
    assert BINARY.metric("auroc")(healthy, np.full((3, 2), 0.5), BINARY) is None
    assert (
        BINARY.metric("auroc")(healthy + 1, np.full((3, 2), 0.5), BINARY, np.array([0.1, 0.2, 0.3])) is None
    )
    assert BINARY.metric("f1")(healthy, np.eye(2)[[0, 1, 1]], BINARY) is None
    assert BINARY.metric("accuracy")(healthy, np.full((3, 2), np.nan), BINARY) is None
    assert Regression().metric("r2")(np.ones(3), np.zeros(3), Regression()) is None


def test_a_metric_of_another_target_is_refused_with_those_that_fit():
    with pytest.raises(ew.InputError, match=r"for classification.*rmse"):
        Regression().metric("auroc")
    with pytest.raises(ew.InputError, match="auroc"):
        Regression().metric("aurok")
    assert [Target.task_scored_by(name) for name in ("mae", "f1", "x")] == [
        "regression",
        "classification",
        None,
    ]


@pytest.mark.parametrize(
    ("counts", "name"), [([[55, 45]], "accuracy"), ([[94, 6]], "auroc"), ([[94, 0], [0, 6]], "log-loss")]
)
def test_the_default_metric_can_tell_a_model_from_a_constant(counts, name):
    domain, y = np.divmod(np.arange(np.size(counts)).repeat(np.ravel(counts)), 2)
    metric = BINARY.default_metric(y, Groups(domain, len(counts)))
    assert (metric.name, metric.criterion(BINARY).name) == (name, "log-loss")


def test_a_score_is_as_uncertain_as_the_rows_that_carry_its_weight():
    def error(rows, weight):
        y, cells = np.random.default_rng(0).normal(size=rows), Groups(np.zeros(rows, int), 1, weight)
        found = Scored(y, 0 * y, Regression(), cells, np.arange(rows)).estimates(Regression().metric("mae"))
        return found.errors[0]

    assert error(800, np.full(800, 7.0)) == pytest.approx(error(800, None))
    assert error(800, np.where(np.arange(800) < 50, 1, 1e-6)) == pytest.approx(error(50, None), rel=0.25)
    assert error(50, None) > 3 * error(800, None)
