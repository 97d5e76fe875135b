"""A time to an event through a whole study: every method, the blend, the saved model and `adapt`."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from problems import ONCE
from sklearn.linear_model import Ridge
from sksurv.metrics import concordance_index_censored

import elsewhere as ew

COLUMNS = {"target": "days", "event": "died", "domain": "site"}


def patients(sites="abc", rows=120, ratio=1.0, seed=0):
    """`dose` raises the hazard. Times are whole days, from zero."""
    rng, n = np.random.default_rng(seed), rows * len(sites)
    dose, age = rng.normal(size=n).round(2), rng.normal(size=n).round(2)
    due, lost = rng.exponential(100 / ratio * np.exp(-dose)), rng.uniform(0, 300, n)
    days = np.minimum(due, lost).astype(int)
    table = {"site": np.repeat(list(sites), rows), "dose": dose, "age": age}
    return pd.DataFrame(table | {"days": days, "died": (due <= lost).astype(int)})


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    methods = ["constant", "linear", ew.Trees(rounds=40), ew.Forest(size=8), "iib", "twins-erm", "blend"]
    data, out = ew.read(patients(), horizon="100,30", **COLUMNS), tmp_path_factory.mktemp("run")
    return ew.compare(data, methods=methods, out=out, save="blend", **ONCE | {"steps": 30}), out


def test_every_method_ranks_the_held_out_sites_as_scikit_survival_scores_it(study):
    summary, frame = study[0].summary, pd.read_parquet(study[1] / "predictions.parquet")
    means = {name: row["mean"] for name, row in summary["methods"].items()}
    assert means.pop("constant") == 0.5
    assert min(means.values()) > 0.65
    own = frame[(frame["method"] == "blend") & (frame["domain"] == "a")]
    expected = concordance_index_censored(own["event"], own["target"], own["risk_100"])[0]
    assert summary["methods"]["blend"]["domains"]["a"] == pytest.approx(expected)


def test_the_saved_model_gives_the_true_risks_in_python_and_in_onnx(study, tmp_path):
    model, rows = ew.load(study[1] / "model"), patients("z", seed=1)
    frame = model.predict_frame(rows[["dose", "age"]])
    model.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for name, horizon in (("prediction", 100), ("risk_100", 100), ("risk_30", 30)):
        assert np.abs(frame[name] + np.expm1(-horizon / 100 * np.exp(rows["dose"]))).mean() < 0.06
        exported = session.run([name], {column: rows[column].to_numpy() for column in ("dose", "age")})[0]
        assert exported == pytest.approx(frame[name], abs=1e-4)


def test_a_sites_first_outcomes_mend_its_risks(study):
    first, later = patients("z", 150, ratio=3, seed=1), patients("z", ratio=3, seed=2)
    first = first.assign(days=first["days"].clip(upper=20), died=first["died"] * (first["days"] <= 20))
    truth, model = -np.expm1(-3 * np.exp(later["dose"])), study[0].model
    before, after = (np.abs(each.predict(later) - truth).mean() for each in (model, model.adapt(first)))
    assert after < before / 3


def test_a_method_that_cannot_serve_it_says_so_before_training():
    data = ew.read(patients(), **COLUMNS)
    for method, cause in (("cdann", "classes only"), (Ridge(), "cannot learn from censored times")):
        with pytest.raises(ew.InputError, match=cause):
            ew.fit(data, method, **ONCE)
