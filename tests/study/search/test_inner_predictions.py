"""What trials keep of their outputs, and the inner predictions that are made of it."""

import numpy as np
import pytest
import safetensors.numpy
from problems import QUICK, clinic_table, plan_of, read_clinic

import elsewhere as ew
from elsewhere.study.execution.dispatch import Dispatcher
from elsewhere.study.execution.placement import open_executor
from elsewhere.study.execution.run_folder import RunFolder
from elsewhere.study.search.inner_predictions import inner_predictions

LEVELS = {"a": 0.5, "b": 2.5, "c": 6.5, "d": 14.5}


def inner_of(plan, held_out, folder):
    """Each method's, for the choice that does without some domains."""
    with open_executor(plan, 1, "cpu") as executor:
        dispatcher = Dispatcher(plan, RunFolder(folder), executor)
        dispatcher.run(dispatcher.jobs(plan.selector.needed(plan.entrants)), lambda _: None)
    choices = plan.selector.choose_all(dispatcher.records, plan.entrants)[held_out, 0]
    return {
        name: inner_predictions(plan, dispatcher.records, c, (held_out, 0)) for name, c in choices.items()
    }


@pytest.mark.parametrize(
    ("options", "held_out", "expected"),
    [
        ({}, ("d",), {"a": 4.5, "b": 3.5, "c": 1.5}),
        ({}, (), {"a": 23.5 / 3, "b": 21.5 / 3, "c": 17.5 / 3, "d": 9.5 / 3}),
        ({"ordered": list("abcd"), "selection": "leave-one-out"}, ("d",), {"b": 0.5, "c": 1.5}),
        ({"selection": "training-domain"}, ("d",), dict.fromkeys("abc", 9.5 / 3)),
        ({"selection": "oracle"}, ("d",), dict.fromkeys("abc", 9.5 / 3)),
    ],
)
def test_a_constants_inner_predictions_by_hand(options, held_out, expected, table, tmp_path):
    data = read_clinic(table.assign(cost=table["site"].map(LEVELS)), "cost")
    plan = plan_of(data, "constant", **options)
    inner = inner_of(plan, held_out, tmp_path)["constant"]
    sites = np.array(data.domains)[inner.domain]
    assert set(sites) == set(expected)
    assert inner.outputs[0] == pytest.approx([expected[site] for site in sites])
    assert inner.y.tolist() == [LEVELS[site] for site in sites]
    assert inner.from_validation == (plan.selection != "leave-one-out")


def test_every_learner_predicts_the_same_rows(table, tmp_path):
    plan = plan_of(read_clinic(table), "constant,linear,trees,erm,arm", steps=30, settings={"lr": 0.03})
    found = inner_of(plan, ("a",), tmp_path)
    for name, inner in found.items():
        assert inner.outputs.shape == (2 if name in ("trees", "erm", "arm") else 1, 3 * 48, 2)
        assert np.array_equal(inner.y, found["constant"].y)
        assert (np.mean(inner.outputs.mean(0).argmax(1) == inner.y) > 0.75) == (name != "constant")


@pytest.mark.parametrize(("sites", "said"), [("abc", "validation rows"), ("abcd", "held-out domains")])
def test_the_summary_says_what_stands_in(sites, said):
    assert (
        ew.compare(read_clinic(clinic_table(sites)), "linear", **QUICK).summary["inner_predictions"] == said
    )


def test_a_checkpoint_keeps_a_bounded_sample_unless_an_ensemble_or_a_stage_needs_more(tmp_path, monkeypatch):
    monkeypatch.setattr("elsewhere.study.design.splitter.MOST_SAMPLED_ROWS", 40)
    monkeypatch.setattr("elsewhere.study.design.plan.MOST_KEPT_PREDICTIONS", 0)
    monkeypatch.setattr("elsewhere.study.design.plan.MOST_HELD_OUT_PREDICTIONS", 0)
    monkeypatch.setattr("elsewhere.study.design.plan._stages", lambda *_: ())  # they need whole outputs too

    def most_rows(ensemble):
        out = tmp_path / str(ensemble)
        options = QUICK | {"settings": {"ensemble": ensemble}, "selection": "training-domain"}
        ew.compare(read_clinic(clinic_table(rows=100), "cost"), "erm", out=out, **options)
        files = map(safetensors.numpy.load_file, (out / "outputs").iterdir())
        return max(sum(len(rows) for name, rows in file.items() if name.endswith(".rows")) for file in files)

    assert (most_rows(1), most_rows(2)) == (40, 30 + 100)  # a test run validates on three domains


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"cut")])
def test_a_trial_whose_outputs_are_lost_runs_again(damage, table, tmp_path, units):
    before = ew.compare(read_clinic(table), "erm", out=tmp_path, **QUICK).summary
    lost = min((tmp_path / "outputs").iterdir())
    damage(lost)
    units.clear()
    assert ew.compare(read_clinic(table), "erm", out=tmp_path, **QUICK).summary == before
    assert [lost.stem in unit.candidates for _, unit in units] == [True]
