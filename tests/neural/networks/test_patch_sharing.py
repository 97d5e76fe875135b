"""The network that computes each distinct patch once, held to the same layers run plainly."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from elsewhere.data.benchmarks.digits import COLOURS
from elsewhere.neural.networks import patch_sharing
from elsewhere.neural.networks.encoders import ahuja_cnn


def bars(count=24):
    """Tinted rectangles, some of which touch the edges."""
    rng, x = np.random.default_rng(0), np.zeros((count, 3, 21, 18))
    for image in x:
        top, left = rng.integers(12, size=2)
        image[:, top : top + 9, left : left + 7] = COLOURS[rng.integers(3), :, None, None] / 255
    return torch.tensor(x)


@pytest.fixture
def networks():
    torch.manual_seed(0)
    shared = ahuja_cnn((3, 21, 18)).double()
    for weight in shared.parameters():
        weight.data += torch.randn_like(weight) / 20
    return shared, nn.Sequential(*copy.deepcopy(shared))


def test_outputs_gradients_and_statistics_equal_the_plain_layers(networks):
    assert copy.deepcopy(networks[0])._shared(bars()) is not None
    found = []
    for network in networks:
        z = network(bars())
        slopes = torch.autograd.grad(z.sin().sum(), network.parameters(), create_graph=True)
        curvatures = torch.autograd.grad(sum(each.square().sum() for each in slopes), network.parameters())
        found.append([z, *slopes, *curvatures, *network.buffers(), network.eval()(bars()[4:])])
    torch.testing.assert_close(*found, rtol=1e-6, atol=1e-7)


def test_mixed_precision_stays_near_the_full_one(networks):
    shared, plain = (network.float() for network in networks)
    with torch.autocast("cpu", torch.bfloat16):
        z = shared._shared(bars().float())
    exact = plain(bars().float())
    assert z.dtype == torch.float32
    assert 0 < (z - exact).norm() < 0.01 * exact.norm()
    slopes = [
        torch.cat([slope.flatten() for slope in torch.autograd.grad(each.sin().sum(), network.parameters())])
        for each, network in ((z, shared), (exact, plain))
    ]
    assert torch.cosine_similarity(*slopes, dim=0) > 0.99


def test_photos_and_inputs_that_need_a_gradient_take_the_plain_layers(networks):
    shared, plain = networks
    for x in (torch.rand(4, 3, 21, 18).double(), bars().requires_grad_()):
        assert torch.equal(shared(x), plain(x))


def test_combinations_stay_apart_where_their_code_would_overflow():
    parts = [np.array([0, 1, 0, 0]), *[np.array([0, 0, 0, 2**32 - 1])] * 3]
    assert patch_sharing._distinct(parts)[0].tolist() == [0, 1, 0, 2]
