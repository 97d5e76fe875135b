"""GroupDRO, EQRM and RDM, each against an independent calculation of what defines it."""

import numpy as np
import pytest
import torch
from neural.training_steps import step_of
from scipy.optimize import brentq
from scipy.stats import norm
from sklearn.metrics.pairwise import rbf_kernel
from torch.nn import functional as F

import elsewhere as ew
from elsewhere.neural.methods.risks import DomainWeights, smoothed_quantile

approx = pytest.approx


def test_groupdro_multiplies_each_weight_by_its_exponentiated_risk():
    method = ew.GroupDRO(rate=0.7)
    step, weights = step_of(method), np.ones(3)
    losses = F.cross_entropy(step.outputs, step.batch.y, reduction="none").detach().numpy()
    risks = np.array([losses[step.batch.domain == each].mean() for each in range(3)])
    for _ in range(3):
        weights *= np.exp(0.7 * risks)
        assert method.loss(step).item() == approx(weights @ risks / weights.sum())


def test_groupdros_weights_neither_overflow_nor_get_stuck():
    weights = DomainWeights(2)
    assert weights(torch.tensor([1e4, 0])).tolist() == [1, 0]
    assert weights(torch.tensor([0, 1e4])).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("share", [0.5, 0.75, 0.999])
def test_eqrms_quantile_and_its_gradient_are_those_of_the_smoothed_risks(share):
    def quantile(risks):
        bandwidth = 1.06 * risks.std(ddof=1) * len(risks) ** -0.2
        return brentq(lambda q: norm.cdf((q - risks) / bandwidth).mean() - share, -9, 9)

    risks = torch.tensor([0.2, 0.3, 0.35, 1.1], dtype=torch.float64, requires_grad=True)
    found, plain = smoothed_quantile(risks, share), risks.detach().numpy()
    assert found.item() == approx(quantile(plain), abs=1e-5)
    differences = [(quantile(plain + nudge) - quantile(plain - nudge)) / 2e-5 for nudge in 1e-5 * np.eye(4)]
    assert torch.autograd.grad(found, risks)[0].tolist() == approx(differences, abs=1e-3)
    step = step_of(method := ew.EQRM(quantile=share))
    loss = method.loss(step).item()
    assert loss == approx(quantile(step.domain_risks(step.outputs).detach().numpy().astype(float)), abs=1e-3)


def test_rdm_matches_the_worst_domains_losses_to_all():
    step = step_of(method := ew.RDM())
    method.loss(step)
    losses = step.row_losses(step.outputs).detach().numpy()[:, None]
    worst = max((losses[step.batch.domain == each] for each in range(3)), key=np.mean)

    def alike(a, b):
        return sum(rbf_kernel(a, b, gamma=10.0**power).mean() for power in range(-3, 4))

    expected = alike(worst, worst) + alike(losses, losses) - 2 * alike(worst, losses)
    assert step.terms["rdm"].item() == approx(expected, rel=1e-2)
