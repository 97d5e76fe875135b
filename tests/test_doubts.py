"""New rows that are unlike training's get a warning, and others get none."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from problems import QUICK, clinic_table, read_clinic

import elsewhere as ew
from elsewhere.features import CategoryFeaturizer

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TABLE = clinic_table(rows=100).assign(
    town=lambda t: [f"town {n % 150}" for n in t.index],
    day=pd.date_range("2024", periods=400),
    unused=np.nan,
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    ew.fit(read_clinic(TABLE), "linear", out=folder, **QUICK)
    assert len(set(re.findall(r"town \d+", (folder / "model.json").read_text("utf-8")))) == 100
    return ew.load(folder)


def test_an_unseen_category_is_told_from_a_rare_one(model):
    new = TABLE.assign(town=TABLE["town"].str.upper())
    model.predict(new)
    new.loc[2, "town"] = "Atlantis"
    with pytest.warns(UserWarning, match="town is a category that training never saw in row 3,"):
        model.predict(new)


def test_without_the_rare_categories_all_unused_ones_are_named():
    towns = TABLE["town"].astype("category").array
    rows, what = replace(CategoryFeaturizer("town").fit(towns), rarer=None).strange(towns)
    assert (rows.sum(), what) == (100, "none of the 100 categories that the model uses")


@pytest.mark.parametrize("name", ["dose", "age", "ward", "day"])
def test_an_empty_column_is_named(model, name):
    with pytest.warns(UserWarning, match=f"No row has a value for {name}, which"):
        model.predict(TABLE.assign(**{name: None}))


def test_one_row_may_lack_what_some_of_trainings_did(model):
    model.predict(TABLE[:1].assign(age=None, ward=None))
    with pytest.warns(UserWarning, match="No row has a value for dose,"):
        model.predict(TABLE[:1].assign(dose=None))
