"""What all methods share: sampling, augmentation, averaging and ensembles."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from problems import QUICK, SHORT, clinic_table, easy, examples, last_checkpoint, plan_of, read_clinic
from torch import nn

import elsewhere as ew
from elsewhere.neural.recipe import ImageRecipe, Recipe, SignalRecipe, TuningRecipe
from elsewhere.neural.sampling import Sampler, chances
from elsewhere.neural.trainer import Training
from elsewhere.study.execution.prepared import Scorer

approx = pytest.approx


def draw(rows, count=400, shortcut=None, **settings):
    sampler, rng = Sampler(rows, Recipe(**settings), shortcut), np.random.default_rng(0)
    return [sampler.draw(rng) for _ in range(count)]


def drawn_rows(rows, **options):
    return torch.cat([batch.index for batch in draw(rows, **options)]).numpy()


@pytest.mark.parametrize("balance", [False, True])
def test_batches_draw_equally_from_unequal_domains(balance):
    rows = easy("binary")
    drawn = draw(rows, batch_size=30, balance=balance)
    assert all(batch.domain.bincount().tolist() == [10, 10, 10] for batch in drawn)
    assert all(np.array_equal(batch.x, rows.x[batch.index]) for batch in drawn)
    assert set(torch.cat([batch.index for batch in drawn]).tolist()) == set(range(300))


@pytest.mark.parametrize("batch_size", [60, 0])
def test_balance_draws_the_classes_that_a_domain_has_equally_often(batch_size):
    y, domain = np.array([0] * 90 + [1] * 10 + [0] * 70 + [1] * 25 + [2] * 5), np.arange(200) // 100
    index = drawn_rows(examples(np.zeros((200, 1)), y, domain), batch_size=batch_size, balance=True)
    shares = np.bincount(3 * domain[index] + y[index]) / len(index)
    assert shares == approx([1 / 4, 1 / 4, 0, 1 / 6, 1 / 6, 1 / 6], abs=0.01)


def test_emphasis_cancels_a_shortcut_up_to_its_limit_and_keeps_the_classes_shares():
    y, agrees = np.arange(400) < 100, np.arange(400) % 10 > 0
    rows, shortcut = examples(np.zeros((400, 1)), y, [0] * 400), torch.tensor(np.where(agrees, 0.9, 0.1))
    for most, expected in [(100, 0.5), (2, 2 / (2 + 10))]:
        index = drawn_rows(rows, shortcut=shortcut, emphasis=most)
        assert np.mean(~agrees[index]) == approx(expected, abs=0.01)
        assert np.mean(y[index]) == approx(0.25, abs=0.01)


def test_there_is_no_emphasis_where_the_brief_model_is_often_wrong():
    rows = examples(np.zeros((10, 1)), np.arange(10) % 2, [0] * 10)
    assert chances(rows, Recipe(emphasis=100), torch.tensor([0.9] * 7 + [0.1] * 3)) == approx([0.1] * 10)


def test_a_regression_on_pixels_has_no_emphasis_unless_asked():
    x, domain = np.random.default_rng(0).random((40, 1, 8, 8)), np.arange(40) % 2
    for y, expected in [(x.sum((1, 2, 3)), 1), (x.sum((1, 2, 3)) > 32, 100)]:
        assert plan_of(ew.read(x=x, y=y, domain=domain), "erm").methods[0].learner.recipe.emphasis == expected


def test_large_data_has_no_ensemble_unless_asked():
    data = ew.read(
        x=np.arange(60_000.0)[:, None], y=np.arange(60_000) % 2, domain=np.arange(60_000) // 30_000
    )
    assert plan_of(data, "erm").largest_ensemble == 1
    assert plan_of(data, "erm", settings={"ensemble": 2}).largest_ensemble == 2


def test_emphasis_in_a_regression_follows_the_gaussian_likelihood_of_the_errors():
    rows, errors = examples(np.zeros((4, 1)), np.zeros(4), [0] * 4), torch.tensor([0.0, 1, -1, 2])
    expected = np.minimum(np.exp(np.array([0, 1, 1, 4]) / 3), 3)
    assert chances(rows, Recipe(emphasis=3), errors) == approx(expected / expected.sum())
    assert chances(rows, Recipe(emphasis=3), 0 * errors) == approx([0.25] * 4)


def test_the_shortcut_model_finds_the_rows_that_contradict_a_loud_cue_and_is_the_same_for_all():
    rng = np.random.default_rng(0)
    y, agrees = rng.integers(2, size=2000), rng.random(2000) < 0.95
    rows = examples(np.c_[0.01 * (2 * y - 1), 2 * (y == agrees) - 1], y, np.arange(2000) % 2)
    runs = [
        Training([(method, Recipe(steps=100, emphasis=20, lr=lr), 0)], rows, "mlp", 0)
        for method, lr in [(ew.ERM(), 1e-3), (ew.IIB(), 0.1)]
    ]
    assert torch.equal(*(next(run.batches).index for run in runs))
    assert np.array_equal(runs[0].shortcut > 0.5, agrees)


def test_images_are_shifted_and_flipped_each_on_its_own():
    x = np.zeros((4, 2, 7, 9))
    x[:, :, 3, 2] = 1
    rows = examples(x, [0, 1, 0, 1], [0, 0, 1, 1])
    for settings, expected in [
        ({"shift": 1}, {(down, across) for down in (2, 3, 4) for across in (1, 2, 3)}),
        ({"flip": True}, {(3, 2), (3, 6)}),
    ]:
        (batch,) = draw(rows, count=1, **settings)
        assert (batch.x.sum((2, 3)) == 1).all()
        assert torch.equal(batch.x[:, 0], batch.x[:, 1])
        assert {tuple(place) for place in batch.x[:, 0].nonzero()[:, 1:].tolist()} == expected
    assert (rows.x[:, :, 3, 2] == 1).all()


def test_batch_norms_statistics_are_averaged_with_the_weights():
    rows, module = easy("binary"), nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
    every_step = SHORT.fix({"spacing": "even", "averaging": 0})
    states = [found.predictor.state for (found,) in Training([(ew.ERM(), every_step, 0)], rows, module, 0)]
    averaged = last_checkpoint(ew.ERM(), every_step.fix({"averaging": 1}), rows, module).predictor.state
    for name in ("encoder.0.weight", "encoder.1.running_mean", "encoder.1.running_var"):
        assert torch.allclose(
            averaged[name], torch.stack([state[name] for state in states]).mean(0), atol=1e-6
        )


@pytest.mark.parametrize("selection", ["training-domain", "leave-one-out", "oracle"])
@pytest.mark.parametrize("target", ["ill", "cost"])
@pytest.mark.usefixtures("_bare_training")
def test_an_ensembles_score_is_that_of_its_best_trials_mean_output(table, target, selection, monkeypatch):
    seen, add_checkpoint = {}, Scorer.add_checkpoint

    def note(self, record, predictor, step, terms):
        if self.prepared.split.held_out == ("a",):
            held_out = self.prepared.held_out
            rows = held_out.scored["major" if selection == "oracle" else "whole"].places
            seen.setdefault(step, []).append(predictor.outputs(held_out.x)[rows])
            seen["fold"] = self.prepared, held_out.y[rows]
        return add_checkpoint(self, record, predictor, step, terms)

    monkeypatch.setattr(Scorer, "add_checkpoint", note)
    monkeypatch.setattr("elsewhere.study.design.plan.Plan.refits_for_tests", False)
    options = QUICK | {
        "trials": 4,
        "metric": "log-loss" if target == "ill" else "rmse",
        "selection": selection,
    }
    settings = {"ensemble": 3, "spacing": "even"}
    study = ew.compare(read_clinic(table, target), "erm", test_domains="a", settings=settings, **options)
    best = study.summary["folds"][0]["choices"]["erm"]
    members = [
        seen[sorted(seen.keys() - {"fold"})[each["checkpoint"] - 1]][each["trial"]]
        for each in [best, *best["runners_up"]]
    ]
    assert len({each.tobytes() for each in members}) == 3
    prepared, y = seen["fold"]
    task = prepared.coder.target
    expected = prepared.metric(y, task.predictions(prepared.coder.decode(np.mean(members, axis=0))), task)
    assert study.scores.loc["erm", "a"] == study.scores.loc["recommended", "a"] == approx(expected, rel=1e-5)


def test_an_ensemble_is_refitted_saved_and_resumed_whole(table, tmp_path, units):
    options = QUICK | {"trials": 3, "settings": {"ensemble": 5, "width": [4, 8]}, "out": tmp_path}
    study = ew.compare(read_clinic(table, "cost"), "erm", **options)
    model = ew.load(tmp_path)
    alone = [replace(model.pipeline, members=(member,)) for member in model.pipeline.members]
    members = [replace(model, pipeline=pipeline).predict(table) for pipeline in alone]
    assert len(members) == 3
    assert np.array_equal(model.predict(table), study.model.predict(table))
    assert model.predict(table) == approx(np.mean(members, axis=0))
    units.clear()
    assert ew.compare(read_clinic(table, "cost"), "erm", **options).scores.equals(study.scores)
    assert units == []


@pytest.mark.parametrize(
    ("sites", "options", "held_out"),
    [("abcd", {}, "a b c d -"), ("abc", {}, "- - a b c"), ("abcde", {"selection": "training-domain"}, "- -")],
)
def test_fit_with_nothing_to_choose_trains_only_what_its_stages_need(sites, options, held_out, units):
    ew.fit(
        read_clinic(clinic_table(sites)),
        "erm",
        settings={"checkpoints": 1},
        **QUICK | {"trials": 1} | options,
    )
    assert ["".join(prepared.split.held_out) or "-" for prepared, _ in units] == held_out.split()


@pytest.mark.parametrize("recipe", [ImageRecipe, SignalRecipe, TuningRecipe])
def test_a_recipe_with_a_fixed_length_refuses_no_steps(recipe):
    with pytest.raises(ew.InputError, match="steps must be a whole number from 1 up"):
        recipe(steps=0)
