"""A regression keeps to its target's natural bounds, and to no others."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from local_sites import changes_of, inner_of
from problems import ONCE
from scipy.special import expit
from sklearn.linear_model import LinearRegression

import elsewhere as ew
from elsewhere.model.stages import Bounds

pytestmark = pytest.mark.filterwarnings("ignore:.*far outside")
INF = np.inf
TARGETS = {  # from a score and a standard normal noise, with the bounds that it should get
    "cost": (lambda score, noise: np.exp(4 + score + noise) * (noise > -0.5), 0, INF),
    "price": (lambda score, noise: np.exp(12 + score / 2 + noise / 4), 0, INF),
    "loss": (lambda score, noise: -np.exp(score + noise), -INF, 0),
    "share": (lambda score, noise: expit(score / 2 + noise / 2), 0, 1),
    "percentage": (lambda score, noise: 100 * expit(1.5 * score + noise / 2), 0, 100),
    "correlation": (lambda score, noise: np.tanh(score + noise / 2), -1, 1),
    "rating": (lambda score, noise: np.round(4 + score + noise).clip(1, 7), 1, 7),
    "top-coded": (lambda score, noise: np.minimum(30 * score + 10 * noise, 40), -INF, 40),
    "temperature": (lambda score, noise: 17 + 4 * score + noise, -INF, INF),
    "age of adults": (lambda score, noise: np.round(18 + 47 * expit(1.7 * score + noise / 9)), -INF, INF),
    "small amount": (lambda score, noise: 0.4 + score / 30 + noise / 50, -INF, INF),
}
OPTIONS = {"target": "outcome", "domain": "site", "task": "regression", **ONCE}


def table_of(kind, seed=0):
    score, noise = np.random.default_rng(seed).normal(size=(2, 600))
    return pd.DataFrame(
        {"score": score, "site": np.arange(600) % 4, "outcome": TARGETS[kind][0](score, noise)}
    )


@pytest.mark.parametrize("kind", TARGETS)
def test_only_a_natural_bound_is_found(kind):
    score, site, y = (column.to_numpy() for _, column in table_of(kind).items())
    line = np.polyval(np.polyfit(score, y, 1), score.clip(-2.5, 2.5))  # as our linear model clips
    assert Bounds().fit(inner_of(line, y, site)) == Bounds(*TARGETS[kind][1:])


def test_a_colder_site_is_predicted_below_zero():
    model = ew.fit(table := table_of("temperature"), LinearRegression(), **OPTIONS)
    assert table["outcome"].min() > 0 > model.predict([{"score": -7.0}]).item()


def test_the_held_out_predictions_the_adapted_model_and_the_export_keep_to_it(tmp_path):
    study = ew.compare(table_of("cost"), "linear", **OPTIONS)
    assert study.predictions["prediction"].min() == 0
    own = study.predictions.query("method == 'linear' and domain == '0'")
    error = np.sqrt(np.mean((own["prediction"] - own["target"]) ** 2))
    assert study.summary["methods"]["linear"]["domains"]["0"] == pytest.approx(error)
    local = table_of("cost", 1).drop(columns="site")
    adapted = study.model.adapt(local.assign(outcome=local["outcome"] / 10))
    for model in (study.model, adapted):
        assert model.predict_frame(local, interval=0.9).min().tolist()[:2] == [0, 0]
    assert adapted.export(tmp_path / "m.onnx")["bounds"] == {"low": 0, "high": None}
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"score": local["score"].to_numpy()}
    )
    assert found == pytest.approx(adapted.predict(local), abs=1e-3)


def test_a_held_out_domains_labels_do_not_decide_its_bounds():
    table = table_of("cost")
    table.loc[table["site"] == 0, "outcome"] -= 50
    study = ew.compare(table, "linear", test_domains="0,1", **OPTIONS)
    found = study.predictions.groupby("domain")["prediction"].min()
    assert found["0"] == 0 > found["1"]


def test_a_site_whose_labels_cross_a_bound_lifts_it_unless_they_are_wild():
    model, local = ew.fit(table_of("price"), "linear", **OPTIONS), table_of("price", 1).drop(columns="site")
    adapted = model.adapt(local.assign(outcome=local["outcome"] - 2e5))
    assert adapted.predict(local).min() < 0
    assert changes_of(adapted)[0].startswith("Bounds:")
    with_a_mark = model.adapt(local.assign(outcome=local["outcome"].mask(local.index == 0, -1e9)))
    assert with_a_mark.pipeline.rules.bounds == (0, INF)
