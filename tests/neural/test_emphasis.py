"""On pixels, the default emphasis cancels a shortcut and spares a true cause."""

from dataclasses import replace

import numpy as np
import pytest
from problems import ONCE, examples

import elsewhere as ew
from elsewhere.neural.recipe import ImageRecipe
from elsewhere.neural.shortcuts import rows_for_checking
from elsewhere.neural.trainer import Training
from elsewhere.study.execution import dispatch

RECIPE = ImageRecipe(steps=100, shift=0, checkpoints=1, hidden=32, bins=0)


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
    training = Training([(ew.ERM(), RECIPE, 0)], examples(x, y, domain), "mlp", 0)
    drawn = np.concatenate([next(training.batches).index for _ in range(20)])
    contradicts = (x[drawn, 0, 0, 0] > 0) != y[drawn]
    assert (training.is_emphasised, contradicts.mean() > 0.25) == (expected, expected)


def test_by_default_a_cause_is_spared_and_a_line_says_so(capsys, monkeypatch):
    x, y, domain = images([0.9, 0.9], 0.5, rows=2000)
    data = ew.read(x=x, y=y, domain=domain)

    def chances(**settings):
        options = ONCE | {
            "steps": 60,
            "progress": True,
            "settings": {"checkpoints": 1, "shift": 0} | settings,
        }
        model = ew.fit(data, "erm", encoder="mlp", **options)
        return model.predict_proba(x)[np.arange(len(y)), y]

    checked = chances()
    assert "Emphasis is off" in capsys.readouterr().err
    assert np.array_equal(checked, chances(emphasis=1))
    assert np.median(checked) > 0.85 > 0.7 > np.median(chances(check_shortcut=False))
    monkeypatch.setattr(dispatch, "UNIT_SECONDS", 0)  # the decision survives a pause
    assert np.array_equal(checked, chances())


def test_a_person_is_not_on_both_sides_of_the_check():
    rows = replace(examples(np.zeros((400, 1)), np.arange(400) % 2, [0] * 400), person=np.arange(400) // 4)
    assert set(rows_for_checking(rows, np.random.default_rng(0)).reshape(100, 4).sum(1)) == {0, 4}
