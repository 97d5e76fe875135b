"""New rows are read as training's were, and what differs is told."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from problems import ONCE, clinic_table, read_clinic

import elsewhere as ew
from elsewhere.data.row_source import ReadOptions
from elsewhere.data.sources import open_rows
from elsewhere.data.tables.dialect import Dialect
from elsewhere.data.tables.table import Table
from elsewhere.model.intake import TableIntake

FAST = ONCE | {"selection": "training-domain"}
TABLE = clinic_table()
AMOUNTS = np.arange(240) * 400 + 0.5


def model_of(amounts):
    """It predicts the amount that it reads."""
    table = pd.DataFrame({"amount": amounts, "y": AMOUNTS, "site": TABLE["site"]})
    return ew.fit(table, "linear", target="y", domain="site", **FAST)


@pytest.fixture(scope="module")
def model():
    return ew.fit(read_clinic(TABLE), "linear", **FAST)


def test_an_open_decimal_mark_is_trainings(tmp_path):
    model_of([f"{amount:,.2f}".translate(str.maketrans(",.", ".,")) for amount in AMOUNTS]).save(
        tmp_path / "m"
    )
    model = ew.load(tmp_path / "m")
    (tmp_path / "new.csv").write_text("amount,id\n45.000,1\n")
    for rows in ({"amount": "45.000"}, tmp_path / "new.csv"):
        with pytest.warns(UserWarning, match="Taking ',', as in training"):
            assert model.predict(rows) == model.predict({"amount": 45_000})
    assert model.predict({"amount": "45.5"}) == model.predict({"amount": 45.5})


def test_another_unit_is_refused_in_data_too():
    rows = ew.read(pd.DataFrame({"amount": ["80%", "20%"], "y": [0.5, 1], "d": 1}), target="y", domain="d")
    with pytest.raises(ew.InputError, match="'amount' is written in %"):
        model_of(AMOUNTS).predict(rows)


def test_one_row_may_be_a_dict_or_a_series(model):
    expected = model.predict_proba(TABLE[:1])
    for row in (TABLE.iloc[0].to_dict(), TABLE.iloc[0]):
        assert np.array_equal(model.predict_proba(row), expected)


def test_a_missing_column_and_an_unknown_label_get_the_known_ones_and_a_fix(model):
    with pytest.raises(ew.InputError, match=r"there: dose\..*: site, dose_mg, .*Is 'dose_mg' meant.*Rename"):
        model.predict(TABLE.rename(columns={"dose": "dose_mg"}))
    with pytest.raises(
        ew.InputError, match=r"not know: maybe\. It knows: no, yes\. Write them as in training"
    ):
        model.evaluate(TABLE.replace("no", "maybe"))


def test_training_rows_are_known_by_whatever_they_are_grouped(cli, model):
    model.save("model")
    table = TABLE.assign(sex=["f", "m"] * 120)
    table[table["site"] < "c"].to_csv("old.csv", index=False)
    table.assign(site="z", sex=["a", "b"] * 120).to_csv("new.csv", index=False)
    assert "The model was trained on a, b." in cli("evaluate model old.csv --domain sex").out
    assert model.evaluate("old.csv", domain="sex")["trained_on"].tolist() == [True, True]
    assert "trained on" not in cli("evaluate model new.csv --domain sex").out


@pytest.mark.parametrize("save", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
def test_only_the_columns_that_are_needed_are_read(save, cli, model):
    model.save("model")
    save(TABLE.assign(notes=[[1, 2]] * 240, seen="01/02/2024"), "rows")
    wanted = Dialect(expected=["DOSE", "age"], only_expected=True)
    assert Table.read([Path("rows")], wanted).names == ["dose", "age"]
    assert (
        cli("predict model rows --keep site").out.splitlines()[1].startswith(f"a,{model.predict(TABLE)[0]},")
    )


@pytest.mark.parametrize("method", ["linear", "iib"])
def test_a_rows_prediction_does_not_depend_on_its_company(method):
    model = ew.fit(read_clinic(TABLE), method, **FAST)
    alone = np.vstack([model.predict_proba(row) for row in TABLE[:20].to_dict("records")])
    np.testing.assert_allclose(alone, model.predict_proba(TABLE)[:20], rtol=1e-11)


@pytest.mark.parametrize(
    ("line", "amount", "said"),
    [
        ("30.0,45.000,1,2.1", 45_000, "',', as in training"),
        ("30,45.000,0.5,2", 45, "'.', as in other columns"),
    ],
)
def test_other_columns_do_not_overrule_training_in_silence(line, amount, said, tmp_path):
    table = pd.DataFrame(
        {"age": range(240), "amount": AMOUNTS, "dose": 0.5, "y": AMOUNTS, "site": TABLE["site"]}
    )
    table.to_csv(tmp_path / "old.csv", sep=";", decimal=",", index=False)
    schema = ew.read(tmp_path / "old.csv", target="y", domain="site").schema
    (tmp_path / "new.csv").write_text(f"age,amount,dose,version\n{line}\n")
    rows = open_rows(tmp_path / "new.csv", ReadOptions(), schema).rows()
    with pytest.warns(UserWarning, match=f"'amount' .*Taking {said}"):
        assert TableIntake(schema).columns(rows)["amount"][0] == amount


def test_rows_that_name_their_cells_are_matched_by_name(model):
    backwards = TABLE[["ward", "age", "dose"]]
    for rows in (list(backwards.itertuples(index=False)), [row for _, row in backwards.iterrows()]):
        assert np.array_equal(model.predict_proba(rows), model.predict_proba(TABLE))


def test_a_column_that_one_site_lacks_gets_a_warning(cli, model):
    model.save("model")
    table = TABLE.assign(dose=TABLE["dose"].mask(TABLE["site"] == "b"))
    with pytest.warns(UserWarning, match="No row in the domain of row 61 has a value for dose"):
        model.evaluate(table)
    for site, rows in table.groupby("site"):
        rows.to_csv(f"{site}.csv")
    assert "b.csv: No row has a value for dose" in cli("predict model a.csv b.csv").err


@pytest.mark.parametrize("use", ["predict", "predict_proba", "predict_frame", "evaluate"])
def test_a_warning_points_at_the_callers_line(use, model):
    with pytest.warns(UserWarning, match="dose is far") as caught:
        getattr(model, use)(TABLE.assign(dose=99))
    assert {warning.filename for warning in caught} == {__file__}


def test_a_code_that_lost_its_zeros_is_still_known():
    model = model_of([f"{n // 20 + 1:02}" for n in range(240)])
    assert model.predict({"amount": [1, 9]}).tolist() == model.predict({"amount": ["01", "09"]}).tolist()


@pytest.mark.parametrize("blank", [None, "NA"])
def test_a_domain_that_is_given_once_for_a_group_can_be_scored(blank):
    table = TABLE.assign(patient=TABLE.index // 3)
    once = table.assign(site=table["site"].where(table.index % 3 == 0, blank))
    model = ew.fit(read_clinic(once, group="patient"), "linear", **FAST)
    assert model.about["domains"] == list("abcd")
    assert model.evaluate(once).equals(model.evaluate(table))


def test_local_times_that_were_turned_to_utc_get_a_warning():
    times = pd.date_range("2024-01-01", periods=240, freq="h", tz="Asia/Tokyo")
    with pytest.warns(UserWarning, match="amount is in UTC, but in training in Asia/Tokyo"):
        model_of(times).predict({"amount": times.tz_convert("UTC")})
