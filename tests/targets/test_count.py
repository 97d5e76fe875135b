"""A count with an exposure goes through the whole product, and agrees with statsmodels."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import statsmodels.api as sm
from problems import ONCE
from sklearn import metrics

import elsewhere as ew
from elsewhere.targets.count import Count
from elsewhere.targets.rate import counted

READING = {"target": "visits", "domain": "site", "exposure": "years"}


def visits(sites="abc", rows=120, seed=0):
    rng = np.random.default_rng(seed)
    dose, age = rng.normal(size=(2, rows * len(sites))).round(3)
    years = rng.uniform(0.2, 3, len(dose)).round(2)
    table = pd.DataFrame({"site": np.repeat(list(sites), rows), "dose": dose, "age": age, "years": years})
    return table.assign(visits=rng.poisson(years * np.exp(1 + 0.7 * dose - 0.3 * age)))


TABLE, NEW = visits(), visits("e", seed=1)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    methods = ["constant", "linear", ew.Trees(rounds=40, shrinkage=0.2), "blend"]
    return ew.compare(TABLE, methods, out=tmp_path_factory.mktemp("count"), save="blend", **READING, **ONCE)


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("deviance", metrics.mean_poisson_deviance),
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("r2", metrics.r2_score),
    ],
)
def test_metrics_score_the_expected_counts(name, theirs):
    y, rates, weight = (
        counted(NEW["visits"], NEW["years"]),
        np.exp(NEW["dose"].to_numpy()),
        np.arange(1.0, 121),
    )
    expected = theirs(NEW["visits"], rates * NEW["years"], sample_weight=weight)
    assert Count().metric(name)(y, rates, Count(), weight) == pytest.approx(expected)


def test_held_out_predictions_are_expected_counts_and_give_the_score(study):
    own = study.predictions.query("method == 'recommended' and domain == 'a'")
    score = study.scores.loc["recommended", "a"]
    assert score == pytest.approx(metrics.mean_poisson_deviance(own["target"], own["prediction"]))
    assert score < 1.4 < study.scores.loc["constant", "a"] / 2  # Poisson's own noise gives about 1


def test_predict_gives_the_count_for_each_rows_exposure_and_the_rate(study):
    frame = study.model.predict_frame(NEW)
    assert list(frame) == ["prediction", "rate"]
    assert frame["prediction"].tolist() == pytest.approx(frame["rate"] * NEW["years"])
    assert study.model.predict(NEW.assign(years=2 * NEW["years"])) == pytest.approx(2 * frame["prediction"])
    assert frame["prediction"].mean() == pytest.approx(NEW["visits"].mean(), rel=0.15)
    with pytest.raises(ew.InputError, match="'years' is negative"):
        study.model.predict(NEW.assign(years=-1))


def test_rows_without_an_exposure_get_only_the_rate(study):
    rows = NEW.drop(columns="years")
    assert study.model.predict_frame(rows).equals(study.model.predict_frame(NEW)[["rate"]])
    for use in (study.model.predict, study.model.evaluate):
        with pytest.raises(ew.InputError, match="'years'"):
            use(rows)


def test_evaluate_reads_the_exposure_under_any_name(study):
    expected = [metrics.mean_poisson_deviance(NEW["visits"], study.model.predict(NEW))]
    renamed = NEW.rename(columns={"years": "span"})
    assert study.model.evaluate(renamed, exposure="span")["deviance"].tolist() == pytest.approx(expected)
    both = ew.read(pd.concat([NEW, TABLE], ignore_index=True), **READING)
    assert [study.model.evaluate(both).loc["e", "deviance"]] == pytest.approx(expected)


def test_a_saved_and_an_exported_model_give_the_same_rates(study, tmp_path):
    study.model.save(tmp_path / "model")
    expected = study.model.predict_frame(NEW)
    assert ew.load(tmp_path / "model").predict_frame(NEW).equals(expected)
    study.model.export(tmp_path / "model.onnx")
    inputs = {name: NEW[name].to_numpy() for name in ("dose", "age")}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["rate"], inputs)
    assert found == pytest.approx(expected["rate"], rel=1e-3)


def test_the_linear_model_is_a_poisson_regression_with_an_offset():
    learner = ew.Linear(l2=1e-6, warp="none", site_intercepts=False)
    model = ew.fit(TABLE, learner, selection="training-domain", **READING, **ONCE)
    x = sm.add_constant(TABLE[["dose", "age"]])
    theirs = sm.GLM(TABLE["visits"], x, sm.families.Poisson(), exposure=TABLE["years"]).fit()
    assert model.predict(TABLE) == pytest.approx(theirs.fittedvalues, rel=0.03)
