"""New rows that are unlike training's get a warning, and others get none."""

import re

import numpy as np
import pandas as pd
import pytest
from problems import QUICK, clinic_table, read_clinic

import elsewhere as ew

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TABLE = clinic_table(rows=100).assign(
    town=lambda t: [f"town {n % 30 if n < 390 else n}" for n in t.index],
    day=pd.date_range("2024", periods=400),
    unused=np.nan,
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    ew.fit(read_clinic(TABLE), "linear", out=folder, **QUICK)
    assert len(set(re.findall(r"town \d+", (folder / "model.json").read_text("utf-8")))) == 30
    return ew.load(folder)


def test_unknown_categories_are_named_if_there_are_more_than_training_had_rare_ones(model):
    new = TABLE.assign(town=TABLE["town"].str.upper())
    model.predict(new)
    new.loc[:29, "town"] = "Atlantis"
    for rows in (new, new[:1]):
        with pytest.warns(UserWarning, match="town is a category that training saw too seldom to use, or"):
            model.predict(rows)


def test_where_training_had_no_rare_category_one_unseen_cell_is_named(model):
    new = TABLE.copy()
    new.loc[2, "ward"] = "annex"
    with pytest.warns(UserWarning, match="ward is a category that training never saw in row 3,"):
        model.predict(new)


@pytest.mark.parametrize("name", ["dose", "age", "ward", "day"])
def test_an_empty_column_is_named(model, name):
    with pytest.warns(UserWarning, match=f"No row has a value for {name}, which"):
        model.predict(TABLE.assign(**{name: None}))


def test_predict_and_monitor_name_the_same_cells(model):
    faults = {"dose": 1e4, "ward": "annex", "day": pd.Timestamp("1900-01-01")}
    for name, value in faults.items():
        new = TABLE.assign(**{name: TABLE[name].mask(TABLE.index < 200, value)}, site="new")
        with pytest.warns(UserWarning, match=f"{name} is .* in rows 1, 2, 3, 4, 5 and 195 more"):
            model.predict(new)
        assert (name,) in [finding.columns for finding in model.monitor(new)]


def test_a_blank_row_is_named(model):
    new = TABLE.astype({"ward": object, "town": object})
    new.loc[1, ["dose", "age", "ward", "town", "day"]] = None
    for rows, place in [(new, 2), (new[1:2], 1)]:
        with pytest.warns(UserWarning, match=f"Every cell is missing in row {place}"):
            model.predict(rows)


def test_one_row_may_lack_what_some_of_trainings_did(model):
    model.predict(TABLE[:1].assign(age=None, ward=None))
    with pytest.warns(UserWarning, match="No row has a value for dose,"):
        model.predict(TABLE[:1].assign(dose=None))
