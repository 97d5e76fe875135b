"""The defining quantity of each method that followed DomainBed's first twenty, computed the long way."""

import numpy as np
import pytest
import torch
from problems import SHORT, build, easy, examples, last_checkpoint, slopes
from scipy.optimize import brentq
from scipy.stats import norm
from sklearn.metrics.pairwise import rbf_kernel
from torch import nn

import elsewhere as ew
from elsewhere.neural import penalties
from elsewhere.neural.losses import row_losses
from elsewhere.neural.methods.risks import smoothed_quantile

approx = pytest.approx


def stepped(method, task="classes", encoder="mlp"):
    """A step of a network with random weights, after the method's loss."""
    stack, batch, drawn = build(method, easy(task), encoder=encoder)
    network = stack.trainee.network
    for weight in network.parameters():
        weight.data += torch.randn_like(weight) / 5
    step = ew.Step(batch, network, stack.trainee.parts, drawn, 0.95)
    return step, method.loss(step).item()


def gradient(loss, weights):
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(weights), retain_graph=True)])


@pytest.mark.parametrize(
    ("task", "encoder"), [("classes", "mlp"), ("binary", "linear"), ("regression", "mlp")]
)
def test_fishr_matches_the_variances_of_the_rows_gradients(task, encoder):
    step, _ = stepped(method := ew.Fishr(memory=0.9), task, encoder)
    last = step.network.head if encoder == "mlp" else step.network.encoder
    rows = torch.stack([gradient(loss, last.parameters()) for loss in row_losses(step.outputs, step.batch.y)])
    variances = torch.stack([rows[step.batch.domain == each].var(0, correction=0) for each in range(3)])
    expected = (variances - variances.mean(0)).square().mean().item()
    assert step.terms["fishr"].item() == approx(expected, rel=1e-3)
    method.loss(step)
    assert step.terms["fishr"].item() == approx(1.9**2 * expected, rel=1e-3)


@pytest.mark.parametrize("share", [0.5, 0.75, 0.999])
def test_eqrms_quantile_and_its_gradient_are_those_of_the_smoothed_risks(share):
    def quantile(risks):
        bandwidth = 1.06 * risks.std(ddof=1) * len(risks) ** -0.2
        return brentq(lambda q: norm.cdf((q - risks) / bandwidth).mean() - share, -9, 9)

    risks = torch.tensor([0.2, 0.3, 0.35, 1.1], dtype=torch.float64, requires_grad=True)
    found, plain = smoothed_quantile(risks, share), risks.detach().numpy()
    assert found.item() == approx(quantile(plain), abs=1e-5)
    differences = [(quantile(plain + nudge) - quantile(plain - nudge)) / 2e-5 for nudge in 1e-5 * np.eye(4)]
    assert gradient(found, [risks]).tolist() == approx(differences, abs=1e-3)
    step, loss = stepped(ew.EQRM(quantile=share))
    assert loss == approx(quantile(step.domain_risks(step.outputs).detach().numpy().astype(float)), abs=1e-3)


def test_rdm_matches_the_worst_domains_losses_to_all():
    step, _ = stepped(ew.RDM())
    losses = row_losses(step.outputs, step.batch.y).detach().numpy()[:, None]
    worst = max((losses[step.batch.domain == each] for each in range(3)), key=np.mean)

    def alike(a, b):
        return sum(rbf_kernel(a, b, gamma=10.0**power).mean() for power in range(-3, 4))

    expected = alike(worst, worst) + alike(losses, losses) - 2 * alike(worst, losses)
    assert step.terms["rdm"].item() == approx(expected, rel=1e-2)


def test_sd_penalises_the_squared_outputs():
    step, loss = stepped(ew.SD(decoupling=0.5))
    assert loss == approx((step.risk(step.outputs) + 0.5 * step.outputs.square().mean()).item())


def test_selfreg_draws_rows_to_partners_of_their_class_and_to_a_blend():
    step, loss = stepped(ew.SelfReg())
    share, first, second = (step.drawn[name] for name in ("share", "first", "second"))
    assert torch.equal(step.batch.y[first], step.batch.y)
    assert torch.equal(step.batch.y[second], step.batch.y)
    penalty, risk = 0, step.risk(step.outputs).item()
    for weight, own, other in [
        (0.3, step.z, step.parts["perturbation"](step.z)),
        (1, step.outputs, step.outputs),
    ]:
        for part, aim in [(share, other[first]), (1 - share, other[second].lerp(other[first], share))]:
            penalty += weight * (part * (own - aim).square().mean()).item()
    assert loss == approx(risk + min(risk, 1) * penalty, rel=1e-5)


def test_iga_penalises_the_spread_of_the_domains_gradients():
    step, _ = stepped(ew.IGA())
    x, y, domain, network = step.batch.x, step.batch.y, step.batch.domain, step.network
    risks = [nn.functional.cross_entropy(network(x[domain == each]), y[domain == each]) for each in range(3)]
    gradients = torch.stack([gradient(risk, network.parameters()) for risk in risks])
    assert step.terms["iga"].item() == approx(3 * gradients.var(0, correction=0).sum().item(), rel=1e-4)


@pytest.mark.parametrize("distance", ["coral", "mmd"])
def test_causirl_compares_two_unlike_mixtures_of_the_domains(distance):
    step, _ = stepped(ew.CausIRL(distance=distance))
    rows, side = step.drawn["side_rows"], step.drawn["side"]
    assert step.terms["causirl"].item() == approx(getattr(penalties, distance)(step.z[rows], side).item())
    assert np.ptp([side[step.batch.domain[rows] == each].float().mean() for each in range(3)]) > 0.3


@pytest.mark.parametrize("method", [ew.IRM(unbiased=False), ew.VREx()], ids=["irm", "vrex"])
def test_dividing_the_loss_does_not_strengthen_the_weight_decay(method):
    """Every domain has the same rows, so a strong penalty has little to object to."""
    rows = easy("regression", 40)
    rows = examples(np.tile(rows.x, (2, 1)), np.tile(rows.y, 2), np.arange(80) // 40)
    recipe = SHORT.fix({"optimizer": "adam", "weight_decay": 0.01, "lr": 0.03, "steps": 400, "batch_size": 0})
    predictor = last_checkpoint(method.fix({"invariance": 1000, "warmup": 0.4}), recipe, rows).predictor
    assert slopes(predictor, 4) == approx([1, -0.5, 0, 0], abs=0.05)


def test_a_context_of_few_rows_is_drawn_from_all_over_the_domain():
    rows = easy("classes")
    recipe = SHORT.fix({"steps": 30, "lr": 0.03})
    whole, few = (
        last_checkpoint(ew.MTL(context_rows=size), recipe, rows, "mlp").predictor for size in (0, 64)
    )
    by_class = rows.x[np.argsort(rows.y, kind="stable")]
    in_order = np.concatenate([whole.outputs(by_class[start : start + 64]) for start in range(0, 300, 64)])
    shuffled, unshuffled = (
        np.abs(each - whole.outputs(by_class)).mean() for each in (few.outputs(by_class), in_order)
    )
    assert 0 < shuffled < unshuffled / 2
