"""Twins drops a shortcut that ERM keeps, given partners that differ in it."""

from dataclasses import replace

import numpy as np
import pytest
from neural.training_steps import reliance, with_a_shortcut

import elsewhere as ew

approx = pytest.approx


def test_mined_pairs_drop_a_shortcut_that_random_pairs_share():
    rows = with_a_shortcut([0.9], np.zeros(4000, int), cause=0.03)
    assert reliance(ew.ERM(), rows) > 3
    assert reliance(ew.TwinsERM(alignment=5, pairs="same-class"), rows) > 2
    assert 0 < reliance(ew.TwinsERM(alignment=5, pairs="mined"), rows) < 0.5


def test_given_pairs_drop_what_differs_between_a_subjects_sites():
    rows = with_a_shortcut([0.95, 0.95], np.arange(4000) // 2000, noise=1)
    x, y = rows.x.copy(), np.tile(rows.y[:2000], 2)
    x[2000:] = np.c_[x[:2000, 0], x[2000:, 1] * (2 * rows.y[2000:] - 1) * (2 * y[2000:] - 1)]
    rows = replace(rows, x=x, y=y, group=np.arange(4000) % 2000)
    assert reliance(ew.TwinsERM(alignment=300, pairs="cross-domain"), rows) > 1
    assert 0 < reliance(ew.TwinsERM(alignment=300, pairs="group"), rows) < 0.5


class Redrawn(ew.TwinsERM):
    def transform(self, x, rng):
        x[:, 1] = x[rng.permutation(len(x)), 1]  # in place, which must not reach the batch
        return x


def test_a_users_transformation_drops_a_shortcut_that_never_fails():
    rows = with_a_shortcut([1.0], np.zeros(4000, int), noise=0.5)
    assert reliance(Redrawn(alignment=0), rows) == approx(reliance(ew.ERM(), rows), rel=1e-3)
    assert reliance(ew.ERM(), rows) > 1
    assert 0 < reliance(Redrawn(alignment=100), rows) < 0.2


def test_a_transformation_of_the_wrong_shape_is_refused():
    class Cut(ew.TwinsERM):
        def transform(self, x, rng):
            return x[:, :1]

    with pytest.raises(ew.InputError, match=r"tensor of shape \[512, 2\], not \[512, 1\]"):
        reliance(Cut(), with_a_shortcut([1.0], np.zeros(40, int)))
