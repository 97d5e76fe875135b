"""What the report says of the saved model and of the sites."""

import numpy as np
import pandas as pd
import pytest
from problems import ONCE, clinic_table, read_clinic
from scipy.special import expit, softmax

import elsewhere as ew
from elsewhere.study.results.sites import site_table

approx = pytest.approx
ONE_FOLD = ONCE | {"selection": "training-domain", "test_domains": "c"}


@pytest.mark.filterwarnings("ignore:load is far")
@pytest.mark.parametrize(("target", "warp"), [("cost", "clip"), ("ill", "none"), ("grade", "clip")])
def test_the_printed_equation_is_the_model(target, warp):
    table, rng = clinic_table(), np.random.default_rng(1)
    table = table.assign(grade=pd.qcut(table["cost"], 3, ["low", "mid", "top"]).astype(str))
    table = table.assign(
        pain=rng.integers(1, 5, 240), male=rng.integers(2, size=240), load=rng.lognormal(9, 1, 240)
    )
    data = ew.read(table, target=target, domain="site", drop=list({"cost", "ill", "grade"} - {target}))
    study = ew.compare(data, [ew.Linear(warp=warp)], **ONE_FOLD)
    equation = study.summary["diagnostics"]["coefficients"]
    scores = np.tile(equation["intercept"], (len(table), 1))
    for term in equation["terms"]:
        cells = table[term["column"]]
        if term["kind"] == "per unit":
            factor = cells.clip(*term["bounds"]).fillna(0)
        else:
            factor = cells.isna() if term["kind"] == "missing" else cells.astype(str) == term["level"]
        scores += np.outer(factor, term["values"])
    if target == "cost":
        assert scores[:, 0] == approx(study.model.predict(table), abs=0.01)
    else:
        chances = expit(scores * [-1, 1]) if target == "ill" else softmax(scores, axis=1)
        assert chances == approx(study.model.predict_proba(table), abs=1e-3)


def test_a_ranked_column_or_a_date_is_given_as_a_curve(table):
    table["seen"] = pd.date_range("2020-01-01", periods=240).to_numpy()[
        np.random.default_rng(0).permutation(240)
    ]
    table["cost"] += table["seen"].dt.day_of_year
    found = ew.compare(read_clinic(table, "cost"), [ew.Linear(warp="ranks")], **ONE_FOLD).summary[
        "diagnostics"
    ]
    kinds = {(term["column"], term["kind"]) for term in found["coefficients"]["terms"]}
    assert {("dose", "curve"), ("seen", "curve")} <= kinds
    assert found["shapes"]["seen"]["values"][0] == "2020-01-09"  # 01-13, to the nearest ten days


def test_shapes_show_a_bend_and_a_categorys_effect():
    table = clinic_table(rows=300)
    table["cost"] += 20 * (table["dose"].abs() - table["dose"])
    found = ew.compare(read_clinic(table, "cost"), "trees", **ONE_FOLD).summary["diagnostics"]
    dose, ward = found["shapes"]["dose"], found["shapes"]["ward"]
    assert found["coefficients"] is None
    assert np.corrcoef(dose["predictions"], np.abs(dose["values"]))[0, 1] > 0.97
    assert dose["predictions"][0] == approx(103 + 20 * abs(dose["values"][0]), abs=5)
    assert ward["values"] == ["east", "north", "west"]
    assert np.diff(ward["predictions"]) == approx([-10, 0], abs=2.5)


def test_residuals_show_a_domains_offset_and_reliance_the_true_cause(table):
    table.loc[table["site"] == "c", "cost"] += 30
    found = ew.compare(read_clinic(table, "cost"), "linear", **ONE_FOLD).summary["diagnostics"]
    assert [observed - said for said, observed, _ in found["profiles"]["c"]] == pytest.approx([30, 30], abs=4)
    assert list(found["reliance"]) == ["dose", "ward", "age"]


def test_each_site_is_described(table):
    table.loc[table["site"] == "b", "age"] = np.nan
    found, first = site_table(read_clinic(table), ["ward"]), table[table["site"] == "a"]
    assert found.events[0] == (first["ill"] == "yes").sum()
    assert list(found.characteristics) == ["ward", "dose", "age"]
    assert found.characteristics["age"].values[:2] == [
        list(first["age"].quantile([0.25, 0.5, 0.75]).round()),
        None,
    ]
    ward = found.characteristics["ward"]
    assert ward.values[0] == approx((first["ward"].dropna() == ward.level).mean())
    assert found.missing["age"][:2] == approx([first["age"].isna().mean(), 1])
