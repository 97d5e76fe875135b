"""The mean over a model's members, and the weights of a blend."""

import numpy as np
import pytest
from local_sites import inner_of

from elsewhere.model.stages import Ensemble
from elsewhere.model.stages.ensemble import blend_weights


def test_the_members_that_remain_keep_their_weights():
    outputs = np.array([[0.0], [4.0]])
    assert Ensemble((0.1, 0.6, 0.3)).of_members([True, False, True]).apply(outputs) == pytest.approx([3])
    assert Ensemble().of_members([True, False, True]).apply(outputs) == pytest.approx([2])


def test_weights_find_the_right_mixture_and_are_shrunk_toward_even_ones():
    y, noise = np.random.default_rng(0).normal(size=(2, 500))
    inner = inner_of(np.stack([y + noise, y - 4 * noise, -y]), y, np.arange(500) % 5)
    assert blend_weights(inner, np.ones(3)) == pytest.approx(0.6 * np.array([0.8, 0.2, 0]) + 0.4 / 3)


def test_a_small_domain_counts_as_much_as_a_large_one():
    domain = np.r_[np.zeros(998, int), 1, 2]
    inner = inner_of(np.stack([domain > 0, domain == 0]) * 1.0, np.zeros(1000), domain)
    assert blend_weights(inner, np.ones(2)).argmax() == 1


def test_the_method_that_suits_the_heavier_rows_gets_the_weight():
    is_even = np.arange(100) % 2 == 0
    rows = np.stack([is_even, ~is_even]) * 1.0, np.zeros(100), np.zeros(100, int)
    weights = blend_weights(inner_of(*rows, weight=np.where(is_even, 4.0, 1)), np.ones(2))
    assert weights == pytest.approx(0.6 * np.array([0.2, 0.8]) + 0.2)
