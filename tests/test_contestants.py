"""scikit-learn estimators as methods."""

from pathlib import Path

import numpy as np
import pytest
from problems import QUICK, read_clinic
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import elsewhere as ew

FILE = """
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=%s))
"""


def by_names(last):
    columns = make_column_transformer((SimpleImputer(), ["dose", "age"]), (OneHotEncoder(), ["ward"]))
    return make_pipeline(columns, last)


@pytest.mark.parametrize(
    ("target", "last"),
    [
        ("ill", LogisticRegression(class_weight={"yes": 5}, max_iter=999)),
        ("cost", PoissonRegressor(max_iter=999)),
    ],
)
def test_a_pipeline_scores_what_it_scores_in_scikit_learn_on_the_same_folds(target, last, table, tmp_path):
    study = ew.compare(read_clinic(table, target), {"mine": by_names(last)}, out=tmp_path, **QUICK)
    for site in "abcd":
        training, test = table[table["site"] != site], table[table["site"] == site]
        found = by_names(last).fit(training, training[target]).predict(test)
        score = (
            np.mean(found == test["ill"])
            if target == "ill"
            else np.sqrt(np.mean((found - test["cost"]) ** 2))
        )
        assert study.scores.loc["mine", site] == pytest.approx(score, rel=1e-3)
    expected = by_names(last).fit(table, table[target]).predict(table)
    assert ew.load(tmp_path).predict(table).tolist() == pytest.approx(expected.tolist())
    assert next(iter(study.summary["diagnostics"]["reliance"])) == "dose"


@pytest.mark.parametrize(
    ("target", "estimator"),
    [
        ("ill", RandomForestClassifier(10)),
        ("ill", RidgeClassifier()),
        ("cost", HistGradientBoostingRegressor(max_iter=20)),
    ],
)
def test_an_estimator_is_blended_saved_and_repeatable(target, estimator, table, tmp_path):
    data, methods = read_clinic(table, target), {"linear": "linear", "mine": estimator, "both": "blend"}
    study = ew.compare(data, methods, out=tmp_path, save="both", **QUICK)
    assert study.model.about["weights"].keys() == {"linear", "mine"}
    assert ew.load(tmp_path).predict_frame(table).equals(study.model.predict_frame(table))
    assert ew.compare(data, methods, **QUICK | {"jobs": 2}).scores.equals(study.scores)
    assert not hasattr(estimator, "n_features_in_")
    with pytest.raises(ew.InputError, match="'scikit-learn', which cannot be written as ONNX"):
        study.model.export(tmp_path / "model.onnx")


def test_an_unusual_part_is_loaded_only_when_it_is_trusted(table, tmp_path):
    model = ew.fit(read_clinic(table), KNeighborsClassifier(algorithm="kd_tree"), out=tmp_path, **QUICK)
    with pytest.raises(ew.InputError, match=r"KDTree.*load\(path, trusted=") as refusal:
        ew.load(tmp_path)
    trusted = str(refusal.value).rpartition("trusted=")[2].split("'")[1::2]
    assert ew.load(tmp_path, trusted=trusted).predict_frame(table).equals(model.predict_frame(table))


def test_one_that_raises_is_a_failed_row_and_the_rest_go_on(table):
    methods = {"linear": "linear", "wrong": LogisticRegression(solver="none such"), "blend": "blend"}
    study = ew.compare(read_clinic(table), methods, **QUICK)
    assert study.scores["mean"].isna().tolist() == [False, True, False, False]
    assert "wrong failed: InvalidParameterError: The 'solver' parameter" in " ".join(repr(study).split())
    with pytest.raises(ew.InputError, match="InvalidParameterError: The 'solver' parameter"):
        ew.fit(read_clinic(table), methods["wrong"], **QUICK)


def test_the_wrong_task_is_refused_before_training(table):
    with pytest.raises(ew.InputError, match="logisticregression is a classifier, and this is a regression"):
        ew.compare(read_clinic(table, "cost"), [LogisticRegression()], **QUICK)


def test_a_pipeline_from_a_file_runs_again_only_when_it_changes(cli, table, units):
    table.to_csv("t.csv", index=False)

    def trained(strength):
        Path("mine.py").write_text(FILE % strength)
        units.clear()
        line = (
            "compare t.csv --target ill --domain site --drop cost --jobs 1 --methods linear,mine.py:pipeline"
        )
        assert cli(line, "--save", "pipeline").status == 0
        return {candidate.name for _, unit in units for candidate in unit.candidates.values()}

    assert [trained(1), trained(1), trained(0.001)] == [{"linear", "pipeline"}, set(), {"pipeline"}]
    assert cli("predict run t.csv").out.count("\n") == len(table) + 1
