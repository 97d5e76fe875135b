"""scikit-learn's tools on a loaded model."""

import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from problems import shifted_sites
from sklearn.calibration import CalibratedClassifierCV, CalibrationDisplay
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_score

import elsewhere as ew

NEW = shifted_sites(count=1, rows=150, seed=1)
X = NEW[["dose", "age", "ward"]]


def test_scorers_agree_with_evaluate(of_classes, of_numbers):
    scorers = {"ill": {"roc_auc": "auroc", "accuracy": "accuracy", "neg_log_loss": "log-loss"}}
    scorers["cost"] = {"r2": "r2", "neg_mean_absolute_error": "mae"}
    for target, finished in {"ill": of_classes, "cost": of_numbers}.items():
        model = ew.load(finished.folder)
        own = {name: model.evaluate(NEW, metric=name)[name].item() for name in scorers[target].values()}
        for scorer, metric in scorers[target].items():
            assert abs(get_scorer(scorer)(model, X, NEW[target])) == pytest.approx(abs(own[metric]))
        assert model.score(X, NEW[target]) == pytest.approx(own.get("accuracy") or own["r2"])


def test_permutation_importance_finds_the_inputs_that_matter(of_numbers):
    found = permutation_importance(ew.load(of_numbers.folder), NEW, NEW["cost"], n_repeats=2, random_state=0)
    importance = dict(zip(NEW.columns, found.importances_mean, strict=True))
    assert importance["dose"] > importance["age"] > importance["site"] == 0


def test_a_frozen_model_is_calibrated_and_displayed(of_classes):
    model = ew.load(of_classes.folder)
    calibrated = CalibratedClassifierCV(FrozenEstimator(model), cv=2).fit(X, NEW["ill"])
    assert calibrated.predict_proba(X)[:, 1].mean() == pytest.approx((NEW["ill"] == "yes").mean(), abs=0.02)
    display = CalibrationDisplay.from_estimator(model, X, NEW["ill"], ax=Figure().subplots())
    assert np.array_equal(display.y_prob, model.predict_frame(X)["probability_yes"])
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


def test_a_model_is_not_cross_validated_on_rows_that_it_may_have_seen(of_classes):
    with pytest.raises(ew.InputError, match=r"trained already.*FrozenEstimator"):
        cross_val_score(of_classes.study.model, X, NEW["ill"], error_score="raise")
