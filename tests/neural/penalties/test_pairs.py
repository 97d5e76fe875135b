"""Which rows are paired."""

import numpy as np
import pytest
import torch

from elsewhere.neural.penalties import mined_partners, partners


@pytest.fixture(params=range(25))
def batch(request):
    rng = np.random.default_rng(request.param)
    n = request.param + 1
    return torch.tensor(rng.integers(4, size=n)), torch.tensor(rng.integers(3, size=n)), rng


def test_same_class_pairs_are_a_permutation_with_no_needless_fixed_point(batch):
    y, _, rng = batch
    partner = partners(y, rng=rng)
    assert sorted(partner.tolist()) == list(range(len(y)))
    assert torch.equal(y[partner], y)
    assert torch.equal(partner == torch.arange(len(y)), y.bincount()[y] == 1)


def test_cross_domain_pairs_cross_wherever_they_can(batch):
    y, domain, rng = batch
    partner = partners(y, domain, rng=rng)
    can_cross = ((y[:, None] == y) & (domain[:, None] != domain)).any(1)
    assert torch.equal(y[partner], y)
    assert torch.equal(domain[partner] != domain, can_cross)
    assert torch.equal(partner == torch.arange(len(y)), y.bincount()[y] == 1)


def test_real_targets_pair_with_neighbours(batch):
    _, domain, rng = batch
    y = torch.tensor(rng.normal(size=len(domain)))
    rank = y.argsort().argsort()
    assert ((rank[partners(y, rng=rng)] - rank).abs() == min(1, len(y) - 1)).all()
    if len(domain.unique()) > 1:
        distances = (y[:, None] - y).abs().masked_fill(domain[:, None] == domain, torch.inf)
        assert torch.equal(partners(y, domain, rng=rng), distances.argmin(1))


def test_every_eligible_partner_is_equally_likely():
    y, domain = torch.tensor([0, 0, 0, 0, 0, 1]), torch.tensor([1, 0, 1, 2, 2, 0])
    rng = np.random.default_rng(0)
    counts = np.bincount([partners(y, domain, rng=rng)[0] for _ in range(1500)], minlength=6)
    assert counts / 1500 == pytest.approx([0, 1 / 3, 0, 1 / 3, 1 / 3, 0], abs=0.04)


def test_mined_partners_of_a_regression_are_near_in_the_target_and_far_in_the_nuisance():
    rng = np.random.default_rng(0)
    y, nuisance = torch.tensor(rng.normal(size=(2, 1000)))
    partner = mined_partners(y, nuisance, rng=rng)
    assert np.corrcoef(y, y[partner])[0, 1] > 0.97
    assert np.corrcoef(nuisance, nuisance[partner])[0, 1] < -0.5
