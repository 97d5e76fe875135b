"""CausIRL, DANN and CDANN, each against an independent calculation of what defines it."""

import copy

import numpy as np
import pytest
import torch
from neural.training_steps import gradient, step_of
from scipy.special import log_softmax
from torch import nn
from torch.nn import functional as F

import elsewhere as ew

approx = pytest.approx


@pytest.mark.parametrize("distance", ["coral", "mmd"])
def test_causirl_compares_two_unlike_mixtures_of_the_domains(distance):
    step = step_of(method := ew.CausIRL(distance=distance))
    method.loss(step)
    rows, side = step.drawn["side_rows"], step.drawn["side"]
    assert step.terms["causirl"].item() == approx(getattr(ew.penalties, distance)(step.z[rows], side).item())
    assert np.ptp([side[step.batch.domain[rows] == each].float().mean() for each in range(3)]) > 0.3


@pytest.mark.parametrize("progress", [0, 0.1, 1])
def test_dann_reverses_the_discriminators_gradient_on_the_papers_schedule(progress):
    method = ew.DANN(confusion=3)
    step = step_of(method, progress=progress)
    loss, encoder, discriminator = method.loss(step), step.network.encoder, step.parts["discriminator"]
    risk = F.cross_entropy(step.outputs, step.batch.y)
    detection = F.cross_entropy(discriminator(step.z), step.batch.domain)
    weight = 3 * (2 / (1 + np.exp(-10 * progress)) - 1)
    assert gradient(loss, encoder) == approx(gradient(risk - weight * detection, encoder))


def test_danns_discriminator_takes_its_own_steps_against_its_loss_and_its_gradient_penalty():
    method = ew.DANN(
        discriminator_steps=3, discriminator_lr=0.01, gradient_penalty=0.5, discriminator_depth=3
    )
    step = step_of(method)
    twin, z = copy.deepcopy(step.parts["discriminator"]), step.z.detach().requires_grad_()
    optimizer = torch.optim.Adam(twin.parameters(), 0.01, (0.5, 0.9))
    for _ in range(3):
        optimizer.zero_grad()
        summed = F.cross_entropy(twin(z), step.batch.domain, reduction="sum")
        penalty = torch.autograd.grad(summed, z, create_graph=True)[0].square().sum()
        ((summed + 0.5 * penalty) / len(z)).backward()
        optimizer.step()
    method.loss(step)
    assert sum(isinstance(layer, nn.Linear) for layer in twin) == 4
    torch.testing.assert_close(step.parts["discriminator"].state_dict(), twin.state_dict())


@pytest.mark.parametrize("task", ["binary", "classes"])
def test_cdann_judges_each_class_apart_and_gives_each_the_same_weight_in_each_domain(task):
    step = step_of(ew.CDANN(), task)
    ew.CDANN().loss(step)
    y, domain = step.batch.y.numpy(), step.batch.domain.numpy()
    logits = step.parts["discriminator"](step.z).detach().numpy().reshape(48, -1, 3)
    cells = []
    for label, home in set(zip(y, domain, strict=True)):
        surprises = -log_softmax(logits[(y == label) & (domain == home)], axis=2)[:, :, home]
        cells.append(surprises[:, 0].mean() + surprises[:, 1 + label].mean())
    assert step.terms["discriminator"].item() == approx(np.mean(cells))
