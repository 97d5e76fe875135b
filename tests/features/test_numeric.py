"""A wild cell, or a column that hardly varies, is named and cannot ruin a model."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from photos import FAST
from problems import clinic_table, preprocessor_of, read_clinic

import elsewhere as ew
from elsewhere.features import NumberFeaturizer

pytestmark = pytest.mark.filterwarnings("ignore:.*such as")


def linear_error(table):
    study = ew.compare(read_clinic(table, "cost"), "linear", refit=False, **FAST | {"trials": 2})
    return study.scores.loc["linear", "mean"]


def findings(table, kind):
    return [finding for finding in ew.check(read_clinic(table, "cost")) if finding.kind == kind]


def with_days(table):
    return table.assign(day=pd.Timestamp("2020") + pd.to_timedelta(table.index * 7 % 60, "D"))


@pytest.mark.parametrize("values", [[40], [-1234], [7e6], [1e30], [1e3, 1e6, -1e9, 1e3]])
def test_wild_cells_are_named_and_cost_little(values):
    table = clinic_table(rows=150)
    rows = np.arange(len(values)) * 150 + 6
    table.loc[rows, "dose"] = 3 * np.sign(values)
    control = linear_error(table)  # a wild cell is predicted as the highest or lowest dose is
    table.loc[rows, "dose"] = values
    (finding,) = findings(table, "wild-value")
    assert finding.columns == ("dose",)
    assert finding.message.startswith(f"dose has a wild value in row{'s' * (len(values) > 1)} 7")
    assert "--na" not in finding.fix
    assert linear_error(table) < 1.02 * control


def test_a_lone_mark_for_missing_is_named_by_its_row():
    table = clinic_table()
    table.loc[6, "dose"] = 9999
    (finding,) = ew.check(read_clinic(table))
    assert finding.message.startswith("dose is 9999 in row 7,")


def test_a_wild_cell_in_training_changes_no_input_of_a_network():
    table = clinic_table()
    features = []
    for value in (np.nan, 1000):
        table.loc[6, "dose"] = value
        data = read_clinic(table)
        features.append(preprocessor_of(data).examples(data.inputs, data, np.arange(len(data))).x)
    assert np.array_equal(*features)


def test_a_wild_target_and_a_wild_date_are_named():
    table = with_days(clinic_table())
    table.loc[3, "cost"], table.loc[8, "day"] = 12345.5, pd.Timestamp("2202-01-05")
    target, date = findings(table, "wild-value")
    assert target.message.startswith("cost has a wild value in row 4, and is mostly")
    assert "12345" not in str(target)
    assert date.message == "day has a wild value in row 9, and is mostly 2020-01-01 to 2020-02-28."


def test_a_wild_target_spoils_no_prediction():
    table = clinic_table(rows=150)
    control = ew.fit(read_clinic(table, "cost"), "linear", **FAST).predict(table)
    table.loc[3, "cost"] = 1e9
    found = ew.fit(read_clinic(table, "cost"), "linear", **FAST).predict(table)
    assert found == pytest.approx(control, abs=2)


def test_large_targets_that_can_be_learnt_stay():
    table = clinic_table(rows=150).assign(claim=lambda t: t.index % 40 == 0)
    table["cost"] += 1e5 * table["claim"]
    found = ew.fit(read_clinic(table, "cost"), "linear", **FAST).predict(table)
    assert found[table["claim"]].min() > 9e4


@pytest.mark.parametrize("usual", [lambda noise: 1 + 1e-6 * noise, lambda noise: noise == noise.max()])
def test_a_column_that_hardly_varies_in_training(usual):
    table, rng = clinic_table(rows=150), np.random.default_rng(1)
    control = linear_error(table)
    table["flat"] = [*usual(rng.normal(size=450)).astype(float), *rng.integers(20, 90, 150)]
    (finding,) = findings(table, "near-constant")
    assert "flat (outside of 'd')" in finding.message
    assert linear_error(table) < 1.15 * control


def test_a_rare_flag_is_not_magnified():
    column = (np.arange(10_000) % 1000 == 5).astype(float)
    assert NumberFeaturizer("flag").fit(column).transform(column).max() == pytest.approx(10**0.5, abs=0.01)
    (finding,) = findings(clinic_table().assign(flag=column[:240]), "near-constant")
    assert "flag (one value in all but 1 of its rows)" in finding.message


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.lognormal(0, 1, n),
        lambda rng, n: rng.lognormal(0, 2, n),
        lambda rng, n: rng.standard_t(3, n),
        lambda rng, n: 1.0 * (rng.random(n) < 0.02),
        lambda rng, n: (rng.random(n) < 0.03) * rng.lognormal(8, 1, n),
        lambda rng, n: np.where(np.arange(n) % 30, np.arange(n) == 1, rng.uniform(500, 900, n)),
        lambda rng, n: np.arange(n, dtype=float),
    ],
)
def test_skewed_sparse_and_trending_columns_stay_linear(draw):
    for seed in range(10):
        values = np.asarray(draw(np.random.default_rng(seed), 2000), float)
        encoded = NumberFeaturizer("x").fit(values[:1500]).transform(values)[:, 0]
        assert np.corrcoef(encoded, values)[0, 1] > 0.99, seed


def test_new_wild_cells_are_bounded_in_python_and_in_onnx(tmp_path):
    table = with_days(clinic_table())
    model = ew.fit(read_clinic(table, "cost"), ew.Linear(warp="none"), **FAST)
    new = table.iloc[[0] * 6].reset_index(drop=True)
    new["dose"] = [np.nan, 1e9, -1e9, 12, 14, np.nan]
    new.loc[5, "day"] += pd.Timedelta(days=7 * 5218)  # a century, to the same weekday
    missing, high, low, far, farther, late = model.predict(new)
    assert [high, farther] == pytest.approx([far, far])
    assert low + 100 < missing < far - 100
    assert late == pytest.approx(missing, abs=5)

    model.export(tmp_path / "m.onnx")
    inputs = {name: new[name].to_numpy(float) for name in ("dose", "age")}
    inputs["ward"] = new["ward"].fillna("").to_numpy(object)
    inputs["day"] = ((new["day"] - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)
    assert found == pytest.approx(model.predict(new), rel=1e-4)


@pytest.mark.parametrize("method", [ew.Linear(), ew.Linear(warp="none"), "trees", "forest", "kernel", "erm"])
@pytest.mark.parametrize("is_whole", [False, True])
def test_a_true_extreme_is_as_grave_as_the_highest_values(method, is_whole):
    rng = np.random.default_rng(0)
    marker = rng.integers(6, size=900).astype(float) if is_whole else rng.lognormal(0.3, 0.5, 900)
    is_ill = rng.random(900) < np.where(marker > np.quantile(marker, 0.8), 0.9, 0.1)
    data = ew.read(x=pd.DataFrame({"marker": marker}), y=is_ill, domain=np.arange(900) % 2)
    model = ew.fit(data, method, **FAST | {"steps": 100})
    usual, highest, *beyond = model.predict_proba({"marker": [1, marker.max(), 100, 500, 1e9]})[:, 1]
    assert beyond == pytest.approx([beyond[0]] * 3)
    assert beyond[0] > highest - 0.02 > usual + 0.3


def test_a_column_stored_in_format_2_reads_a_wild_value_as_missing():
    stored = {"name": "x", "mean": 1.0, "scale": 2.0, "levels": [], "flagged": True, "range": [0.0, 2.0]}
    old = NumberFeaturizer(**stored, margin=2.0, keeps_order=False)
    assert old.transform(np.array([5.0, 1001.0])).tolist() == [[6, 0], [0, 1]]


def test_a_column_stored_without_a_margin_is_not_bounded():
    stored = {"name": "x", "mean": 1.0, "scale": 2.0, "levels": [], "flagged": False, "range": [0.0, 2.0]}
    assert NumberFeaturizer(**stored).transform(np.array([1001.0])).tolist() == [[2000]]
