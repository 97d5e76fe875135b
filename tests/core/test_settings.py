"""Fixing and searching settings."""

import pickle

import numpy as np
import pytest
from fuzzing import CASES, mutated
from problems import QUICK, plan_of, read_clinic

import elsewhere as ew


def test_given_settings_are_fixed_even_at_their_default_and_the_rest_are_searched():
    method = pickle.loads(pickle.dumps(ew.IIB(compression=ew.IIB().compression)))
    drawn = [method.draw(0, trial) for trial in range(20)]
    assert drawn[0] == ew.IIB()
    assert {each.compression for each in drawn} == {method.compression}
    assert len({each.invariance for each in drawn}) > 15
    usual = ew.IIB.invariance.search
    assert all(usual.low <= each.invariance <= usual.high for each in drawn)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"compresion": 1}, "Did you mean 'compression'"),
        ({"compression": -1}, "compression must be a number from 0 up, not -1"),
        ({"compression": float("nan")}, "must be a number"),
        ({"compression": True}, "must be a number"),
        ({"head": "mpl"}, "Choose from: linear, mlp"),
        ({"compression": (2, 1)}, "two rising numbers"),
        ({"compression": "1..2..3"}, "two rising numbers"),
        ({"head": ("linear", "mlp")}, "For options, give a list"),
        ({"compression": [1, -1]}, "must be a number"),
        ({"compression": []}, "must be a number"),
        ({"compression": "0,01"}, "decimal point"),
        ({"compression": "1,000"}, "no commas"),
    ],
)
def test_bad_settings_are_refused(given, message):
    with pytest.raises(ew.InputError, match=message):
        ew.IIB(**given)


def test_a_combined_method_takes_each_default_from_the_parent_that_sets_it():
    assert ew.TwinsIRM().warmup == ew.IBIRM().warmup == ew.IRM().warmup != ew.TwinsERM().warmup


def test_settings_are_frozen():
    with pytest.raises(AttributeError):
        ew.IIB().compression = 1


@pytest.mark.parametrize("given", [(2, 8), "2..8"])
def test_a_range_is_searched_from_the_value_nearest_the_default(given):
    method = ew.IIB(compression=given).fix({"invariance": 1})
    drawn = [method.draw(0, trial).compression for trial in range(200)]
    assert drawn[0] == 2
    assert 2 <= min(drawn) < max(drawn) <= 8
    assert sorted(drawn)[100] == pytest.approx(4, rel=0.15)  # the geometric middle


def test_any_setting_of_the_recipe_can_be_searched_and_all_methods_get_the_same(table):
    settings = {"balance": "true,false", "emphasis": "2..50", "hidden": [8, 16, 32], "averaging": "0..1"}
    searches = plan_of(read_clinic(table), "erm,iib", trials=6, settings=settings).candidates[0]
    erm, iib = ([candidate.learner.recipe for candidate in search] for search in searches.values())
    assert erm == iib
    assert sorted(recipe.hidden for recipe in erm) == [8, 8, 16, 16, 32, 32]
    assert sum(recipe.balance for recipe in erm) == 3
    assert all(isinstance(recipe.emphasis, int) and 2 <= recipe.emphasis <= 50 for recipe in erm)
    assert len({recipe.averaging for recipe in erm}) == 6


def test_trials_of_different_lengths_and_shapes_share_a_study(table):
    settings = {"checkpoints": [2, 12], "width": [4, 8]}
    study = ew.compare(
        read_clinic(table),
        "erm",
        settings=settings,
        refit=False,
        selection="training-domain",
        **QUICK | {"steps": 150, "test_domains": "a"},
    )
    assert study.summary["fixed"]["erm.checkpoints"] == "2,12"
    assert study.scores.loc["erm", "a"] > 0.7


def test_a_mangled_setting_is_read_or_clearly_refused():
    accepted = 0
    for case in range(20 * CASES):
        try:
            ew.IIB(invariance=mutated(b"0.1..100", np.random.default_rng(case)).decode("latin-1"))
        except ew.InputError:
            continue
        accepted += 1
    assert 0 < accepted < 20 * CASES
