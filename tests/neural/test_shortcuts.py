"""The shortcut model, and the check by which emphasis cancels a shortcut but spares a true cause."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from neural.training_steps import BRIEF
from problems import examples, last_checkpoint
from scipy.special import expit

import elsewhere as ew
from elsewhere.neural.recipe import ImageRecipe, Recipe
from elsewhere.neural.shortcuts import rows_for_checking
from elsewhere.neural.trainer import Training

RECIPE = ImageRecipe(steps=100, shift=0, checkpoints=1, hidden=32, bins=0)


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


def images(loud, faint, rows=6000):
    """The top half is a loud cue, which holds in each domain as often as given. One pixel is a faint cue."""
    rng = np.random.default_rng(0)
    y, domain = rng.integers(2, size=rows), np.arange(rows) % len(loud)
    x = np.zeros((rows, 1, 4, 4), np.float32)
    x[:, 0, :2] = (2 * (y == (rng.random(rows) < np.array(loud)[domain])) - 1)[:, None, None]
    x[:, 0, 3, 3] = 0.1 * (2 * (y == (rng.random(rows) < faint)) - 1)
    return x, y, domain


@pytest.mark.parametrize(
    ("loud", "faint", "expected"),
    [
        pytest.param([1.0, 0.9], 0.9, True, id="a shortcut that varies"),
        pytest.param([0.95, 0.95], 0.94, True, id="a steady shortcut beside a cue that is as good"),
        pytest.param([0.95, 0.95], 1.0, False, id="a shortcut that plain training gives up"),
        pytest.param([0.9, 0.8], 0.75, True, id="a shortcut that varies beside a weaker cue"),
        pytest.param([0.9, 0.9], 0.5, False, id="a cause with noisy labels"),
        pytest.param([0.95, 0.85], 0.5, False, id="a cause with a noisier site"),
        pytest.param([0.9, 0.9], 0.7, False, id="a steady cause beside a weaker cue"),
        pytest.param([1.0, 1.0], 0.5, False, id="a cause that never fails"),
    ],
)
def test_emphasis_stays_on_only_against_a_shortcut(loud, faint, expected):
    x, y, domain = images(loud, faint)
    # Plain training needs the default length to find a faint cue that never fails.
    recipe = RECIPE if faint == 1 else RECIPE.fix({"shortcut_steps": 60})
    training = Training([(ew.ERM(), recipe, 0)], examples(x, y, domain), "mlp", 0)
    drawn = np.concatenate([next(training.batches).index for _ in range(20)])
    contradicts = (x[drawn, 0, 0, 0] > 0) != y[drawn]
    assert (training.is_emphasised, contradicts.mean() > 0.25) == (expected, expected)


def test_a_spared_cause_trains_as_without_emphasis_even_after_a_pause():
    rows = examples(*images([0.9, 0.9], 0.5, rows=2000))
    recipe = RECIPE.fix({"steps": 60})

    def chances(checkpoint):
        return expit(checkpoint.predictor.outputs(rows.x)[:, 0] * (2 * rows.y - 1))

    paused, resumed = (Training([(ew.ERM(), recipe, 0)], rows, "mlp", 0) for _ in range(2))
    paused.advance(deadline=0)
    resumed.restore(*paused.state({}), [0])
    (checked,) = resumed.advance()
    plain, unchecked = (
        last_checkpoint(ew.ERM(), recipe.fix(settings), rows, "mlp")
        for settings in ({"emphasis": 1}, {"check_shortcut": False})
    )
    assert checked.terms["emphasised"] == 0
    assert np.array_equal(chances(checked), chances(plain))
    assert np.median(chances(checked)) > 0.85 > 0.7 > np.median(chances(unchecked))


def test_pixels_are_checked_by_default_and_a_line_gives_the_decision(capsys):
    x, y, domain = images([1.0, 1.0], 0.5, rows=200)
    ew.fit(ew.read(x=x, y=y, domain=domain), "erm", encoder="mlp", **BRIEF | {"progress": True})
    assert "Emphasis is off" in capsys.readouterr().err


def test_a_person_is_not_on_both_sides_of_the_check():
    rows = replace(examples(np.zeros((400, 1)), np.arange(400) % 2, [0] * 400), person=np.arange(400) // 4)
    assert set(rows_for_checking(rows, np.random.default_rng(0)).reshape(100, 4).sum(1)) == {0, 4}
