"""The headline is of the model that was saved, by a metric that can tell it from a constant."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from problems import ONCE, clinic_table, read_clinic
from scipy.special import expit

import elsewhere as ew
from elsewhere.report.plots import forest
from elsewhere.report.verdict import verdict
from elsewhere.targets.metrics import telling_metric

approx = pytest.approx


def outcomes(sites, rows, offset=0.0):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(sites * rows, 3)), columns=["u", "v", "w"])
    chances = expit(table["u"] + table["v"] / 2 + offset)
    return table.assign(site=[f"s{n}" for n in table.index // rows], y=rng.random(len(table)) < chances)


@pytest.mark.parametrize(
    ("counts", "name"),
    [
        ([[55, 45]] * 3, "accuracy"),
        ([[45, 45, 10]] * 3, "accuracy"),
        ([[70, 30]] * 3, "auroc"),
        ([[60, 25, 15]] * 3, "auroc"),
        ([[90, 0], [90, 0], [0, 20]], "log-loss"),
    ],
)
def test_accuracy_leads_only_where_no_class_dominates(counts, name):
    assert telling_metric(np.array(counts)).name == name


def test_a_rare_outcome_is_reported_and_evaluated_by_auroc_unless_a_metric_is_named():
    table = outcomes(4, 300, offset=-3)
    study = ew.compare(table, "constant,linear", target="y", domain="site", **ONCE)
    assert (study.summary["metric"], study.summary["criterion"]) == ("auroc", "log-loss")
    assert verdict(study.summary)[0].startswith("At a new domain, expect auroc")
    assert "a constant has a good accuracy" in " ".join(verdict(study.summary))
    assert study.model.evaluate(table).columns[0] == "auroc"
    named = ew.compare(table, "linear", target="y", domain="site", metric="accuracy", **ONCE)
    assert (named.summary["metric"], named.model.evaluate(table).columns[0]) == ("accuracy", "accuracy")


def test_the_headline_is_that_of_the_method_that_is_saved(table, cli):
    table["cost"] += 30 * table["dose"] ** 2
    data, options = read_clinic(table, "cost"), ONCE | {"by": "ward"}
    summary = ew.compare(data, "linear,kernel,blend", save="linear", out="run", **options).summary
    alone = ew.compare(data, "linear", **options).summary
    assert summary["recommended"]["mean"] < 0.9 * alone["recommended"]["mean"]
    assert verdict(summary)[:3] == verdict(alone)[:3]
    assert forest(summary) == forest(alone)
    for key in ("subgroups", "new_site"):
        assert summary[key] == alone[key]
    assert summary["diagnostics"]["calibration"] == alone["diagnostics"]["calibration"]
    assert "of the saved method, linear" in Path("run/report.html").read_text("utf-8")
    mae = alone["other_metrics"]["mae"]["recommended"]["mean"]
    assert f"with mean {mae:.1f}" in " ".join(cli("report run --metric mae").out.split())


@pytest.mark.parametrize("rows", [1, 6])
def test_a_tiny_site_leaves_the_mean_within_the_interval(rows):
    tiny = clinic_table("z", rows, seed=1)
    tiny.loc[0, "cost"] += 150
    table = pd.concat([clinic_table("abcdefghij"), tiny], ignore_index=True)
    row = ew.compare(read_clinic(table, "cost"), "linear", **ONCE).summary["recommended"]
    assert row["expect"]["low"] <= row["mean"] <= row["expect"]["high"]
    assert row["mean"] == approx(np.mean([score for score in row["domains"].values() if score]))
    assert (row["domains"]["z"] is None) == (rows == 1)


def test_sites_that_are_all_tiny_have_a_mean_and_no_scores_of_their_own(tmp_path):
    data = read_clinic(clinic_table([f"s{n}" for n in range(60)], rows=3), "cost")
    study = ew.compare(data, "constant,linear", out=tmp_path, **ONCE)
    row = study.summary["recommended"]
    assert (set(row["domains"].values()), row["worst"]) == ({None}, None)
    assert row["mean"] == approx(5, abs=1)
    assert f"Over 60 held-out domains, rmse had mean {row['mean']:.2f}." in verdict(study.summary)


def test_many_sites_of_eight_rows_get_the_blend():
    methods = "constant,linear,forest,kernel,blend"
    study = ew.compare(outcomes(80, 8), methods, target="y", domain="site", metric="auroc", **ONCE)
    assert set(study.summary["recommended"]["chosen"].values()) == {"blend"}


@pytest.mark.parametrize(
    ("usual", "others", "expected"),
    [
        (0, range(1, 49), {"0": 192, "over 0": 48}),
        (100, range(1, 49), {"under 100": 48, "100": 192}),
        (0, range(-47, 49, 2), {"under 0": 24, "0": 192, "over 0": 24}),
    ],
)
def test_a_number_that_is_mostly_one_value_has_that_subgroup_and_the_rest(usual, others, expected, table):
    table["debt"] = np.random.default_rng(0).permutation([*others, *[usual] * 192])
    found = ew.compare(read_clinic(table), "linear", by="debt", **ONCE).summary["subgroups"]["debt"]
    assert {name: row["rows"] for name, row in found.items()} == expected


def test_a_subgroup_with_one_event_at_each_site_has_a_wide_interval():
    table = outcomes(6, 200).assign(age=lambda rows: np.where(rows.index % 2, "old", "young"))
    table["y"] = table["y"].where(table["age"] == "old", table.index % 200 == 0)
    summary = ew.compare(table, "linear", target="y", domain="site", metric="auroc", by="age", **ONCE).summary
    low, high = summary["subgroups"]["age"]["young"]["interval"]
    assert high - low > 0.35  # six events give a standard error of 0.12
