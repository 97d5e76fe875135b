"""The blend of methods, the refits that are tested, and saving any row's model."""

import numpy as np
import pandas as pd
import pytest
from problems import QUICK, clinic_table, plan_of, read_clinic

import elsewhere as ew
from elsewhere.model.stages import InnerPredictions
from elsewhere.model.stages.ensemble import SHRINKAGE, blend_weights
from elsewhere.study.execution.trials import Merit
from elsewhere.study.search.selection import Blend, Choice, recommend
from elsewhere.targets import Regression

METHODS = "constant,linear,trees,forest,kernel,erm,blend"


def test_weights_find_the_right_mixture_and_are_shrunk_toward_even_ones():
    y, noise = np.random.default_rng(0).normal(size=(2, 500))
    inner = InnerPredictions(
        np.stack([y + noise, y - 4 * noise, -y]), y, np.arange(500) % 5, Regression(), False, np.arange(500)
    )
    assert blend_weights(inner, np.ones(3)) == pytest.approx(
        (1 - SHRINKAGE) * np.array([0.8, 0.2, 0]) + SHRINKAGE / 3
    )


def test_a_small_domain_counts_as_much_as_a_large_one():
    domain = np.r_[np.zeros(998, int), 1, 2]
    inner = InnerPredictions(
        np.stack([domain > 0, domain == 0]) * 1.0,
        np.zeros(1000),
        domain,
        Regression(),
        False,
        np.arange(1000),
    )
    assert blend_weights(inner, np.ones(2)).argmax() == 1


@pytest.mark.parametrize("target", ["ill", "cost"])
@pytest.mark.usefixtures("_bare_training")
def test_a_saved_blend_is_the_weighted_mean_of_its_methods_own_models(target, table, tmp_path, units):
    data, models = read_clinic(table, target), {}
    options = QUICK | {"test_domains": "a", "out": tmp_path}
    ew.compare(data, METHODS, **options)
    units.clear()
    for name in METHODS.split(","):
        study = ew.compare(data, METHODS, save=name, **options)
        models[name] = ew.load(tmp_path)
        assert study.summary["saved"] == models[name].about["method"] == name
    assert all(unit.serves for _, unit in units)

    def outputs(model):
        return np.diff(np.log(model.predict_proba(table)))[:, 0] if model.classes else model.predict(table)

    weights = models["blend"].about["weights"]
    assert sum(weights.values()) == pytest.approx(1)
    assert outputs(models["blend"]) == pytest.approx(
        sum(w * outputs(models[name]) for name, w in weights.items())
    )


def test_a_folds_score_is_that_of_the_model_which_fit_makes_without_its_domain(table):
    """Inner folds and splits are the same either way, so only an untested step could tell them apart."""
    methods, rest = "linear,trees,forest,blend", read_clinic(table[table["site"] != "d"], "cost")
    scores = ew.compare(read_clinic(table, "cost"), methods, **QUICK).scores["d"]
    for name in methods.split(","):
        model = ew.compare(rest, methods, selection="leave-one-out", save=name, **QUICK).model
        assert model.evaluate(table[table["site"] == "d"]).loc["d", "rmse"] == pytest.approx(
            scores[name], rel=1e-4
        )


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({"constant": 0.5, "linear": 0.80, "erm": 0.805, "blend": 0.81}, "blend"),
        ({"constant": 0.5, "linear": 0.80, "erm": 0.825, "blend": 0.80}, "blend"),
        ({"constant": 0.5, "linear": 0.80, "erm": 0.90, "blend": 0.85}, "erm"),
        ({"constant": 0.5, "linear": 0.49, "erm": 0.49, "blend": 0.50}, "constant"),
    ],
)
def test_the_blend_is_recommended_unless_a_method_clearly_leads_it(scores, expected, table):
    methods = plan_of(read_clinic(table), "constant,linear,erm").methods
    choices = tuple(Choice(each, 0, Merit(scores[each.name], 0), 0.01) for each in methods)
    assert (
        recommend([*choices, Blend("blend", choices, (1, 1, 1), Merit(scores["blend"], 0))]).name == expected
    )


def test_the_verdict_offers_a_simple_model_only_where_it_is_as_good():
    def said(table):
        return " ".join(repr(ew.compare(read_clinic(table, "cost"), "linear,kernel,blend", **QUICK)).split())

    table = clinic_table(rows=200)
    assert "linear alone was about as good" in said(
        table.assign(cost=table["cost"] + 60 * np.sin(table.index**2))
    )
    assert "alone was about as good" not in said(table.assign(cost=table["cost"] + 20 * table["dose"] ** 2))


def test_fit_blends_the_default_methods(table):
    model = ew.fit(read_clinic(table), "blend", **QUICK | {"selection": "training-domain", "trials": 1})
    assert model.about["weights"].keys() >= {"linear", "trees", "forest", "kernel", "erm", "iib", "twins-erm"}


def test_the_command_saves_another_method_and_refuses_an_unknown_one(cli, table):
    table.to_csv("t.csv", index=False)
    line = (
        "compare t.csv --target ill --domain site --drop cost --methods linear,forest,blend --jobs 1 --save"
    )
    assert "As asked, forest was refitted" in " ".join(cli(line, "forest").out.split())
    assert cli("predict run t.csv --out p.csv").status == 0
    assert pd.read_csv("p.csv")["prediction"].tolist() == ew.load("run").predict(table).tolist()
    assert "Unknown method to save: 'erm'" in cli(line, "erm").err


def test_large_data_keeps_whole_outputs_only_where_they_are_needed(table, monkeypatch, units):
    expected = ew.compare(read_clinic(table), "linear,forest,blend", **QUICK).scores
    monkeypatch.setattr("elsewhere.study.design.plan.MOST_KEPT_PREDICTIONS", 0)
    units.clear()
    assert ew.compare(read_clinic(table), "linear,forest,blend", **QUICK).scores.equals(expected)
    assert all(unit.keeps_whole == prepared.split.refit for prepared, unit in units)
