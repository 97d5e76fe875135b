"""The estimators among scikit-learn's own."""

import numpy as np
import polars as pl
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import elsewhere as ew

pytestmark = pytest.mark.filterwarnings("ignore:No domains were given")

SHORT = {"steps": 1, "settings": {"checkpoints": 1}}
# These checks fit many times and want a good score, which a network would take long to reach.
NEED_SKILL = ("check_classifiers_train", "check_classifiers_classes", "check_regressors_train")
NOT_EQUIVALENT = {
    f"check_sample_weight_equivalence_on_{form}_data": "Repeated rows fall into other batches and splits."
    for form in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore:.*such as")
@parametrize_with_checks(
    [ew.Classifier(**SHORT), ew.Regressor(**SHORT)], expected_failed_checks=lambda _: NOT_EQUIVALENT
)
def test_scikit_learns_checks(estimator, check):
    check(type(estimator)("linear") if check.func.__name__ in NEED_SKILL else estimator)


def test_domains_are_routed_through_a_search_and_a_pipeline(table):
    scale = make_column_transformer((StandardScaler(), ["dose", "age"]))
    grid = {"classifier__method": ["constant", "linear"]}
    search = GridSearchCV(
        make_pipeline(scale, ew.Classifier()),
        grid,
        cv=LeaveOneGroupOut(),
        error_score="raise",
    )
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(table, table["ill"], groups=table["site"], domains=table["site"])
    assert search.best_params_ == {"classifier__method": "linear"}
    assert search.best_score_ > 0.8
    assert search.best_estimator_[-1].model_.about["domains"] == list("abcd")


def test_random_state_and_n_jobs_mean_what_they_do_in_scikit_learn(table):
    def seed(state):
        estimator = ew.Classifier("constant", random_state=state, n_jobs=-10_000)
        return estimator.fit(table[["dose"]], table["ill"]).model_.about["seed"]

    shared = np.random.RandomState(0)
    assert seed(np.random.RandomState(0)) == seed(shared) != seed(shared)
    assert seed(7) == 7


def test_labels_that_differ_in_case_stay_apart():
    x, y = np.eye(3)[np.arange(60) % 3], np.array(["Low", "low", "high"] * 20)
    fitted = ew.Classifier("linear").fit(x, y)
    assert fitted.classes_.tolist() == ["Low", "high", "low"]
    assert fitted.predict(x).tolist() == y.tolist()
    assert log_loss(y, fitted.predict_proba(x)) < 0.5
    with pytest.raises(ew.InputError, match="differ only in spacing"):
        ew.Classifier("linear").fit(x, ["low", "low ", "high"] * 20)


def test_a_splitters_groups_are_not_taken_for_domains_in_silence(table):
    search = GridSearchCV(ew.Classifier(**SHORT), {"method": ["iib"]}, cv=LeaveOneGroupOut())
    with pytest.warns(UserWarning, match="iib takes all rows for one domain.*domains="):
        search.fit(table[["dose"]], table["ill"], groups=table["site"])


def test_a_polars_frame_keeps_its_names_and_types(table):
    x = table[["dose", "ward"]]
    fitted = ew.Classifier("linear").fit(pl.from_pandas(x), pl.from_pandas(table["ill"]))
    assert fitted.feature_names_in_.tolist() == ["dose", "ward"]
    assert np.array_equal(
        fitted.predict_proba(x), ew.Classifier("linear").fit(x, table["ill"]).predict_proba(x)
    )
