"""Each of DomainBed's methods against an independent calculation of what defines it."""

import copy
from itertools import combinations

import numpy as np
import pytest
import torch
from problems import QUICK, SHORT, build, easy, examples, last_checkpoint
from scipy.special import log_softmax, softmax
from sklearn.metrics.pairwise import rbf_kernel
from torch import nn
from torch.nn import functional as F

import elsewhere as ew
from elsewhere.neural import penalties
from elsewhere.neural.methods.risks import DomainWeights
from elsewhere.neural.recipe import Recipe

approx = pytest.approx


def step_of(method, task="classes", progress=1.0):
    """A step of a network in double precision whose weights are all in general position."""
    stack, batch, drawn = build(method, easy(task))
    trainee = stack.trainee.double()
    for weight in trainee.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    batch = type(batch)(batch.x.double(), batch.y, batch.domain, batch.index, batch.n_domains)
    drawn = {name: value.double() if value.is_floating_point() else value for name, value in drawn.items()}
    return ew.Step(batch, trainee.network, trainee.parts, drawn, progress, optimizers=trainee.optimizers)


def gradient(loss, module):
    parts = torch.autograd.grad(loss, list(module.parameters()), retain_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts]).numpy()


@pytest.fixture
def unequal():
    """z and its domains, of which one has a single row and one none."""
    domain = np.array([0] * 9 + [1] * 5 + [3] * 6 + [4])
    z = np.random.default_rng(0).normal(size=(21, 3)) * (1 + domain[:, None] / 4)
    return torch.tensor(z), torch.tensor(domain), [z[domain == each] for each in (0, 1, 3, 4)]


def test_vrex_is_the_variance_of_the_domains_risks(unequal):
    z, domain, parts = unequal
    risks = [-log_softmax(part, axis=1)[:, 0].mean() for part in parts]
    assert penalties.risk_variance(z, 0 * domain, domain, n_domains=5).item() == approx(np.var(risks))


def test_coral_is_the_distance_between_covariances_and_means(unequal):
    z, domain, parts = unequal
    covariances = np.mean([(np.cov(a.T) - np.cov(b.T)) ** 2 for a, b in combinations(parts[:3], 2)])
    means = np.mean([(a.mean(0) - b.mean(0)) ** 2 for a, b in combinations(parts, 2)])
    assert penalties.coral(z, domain, n_domains=5, with_means=False).item() == approx(covariances)
    assert penalties.coral(z, domain).item() == approx(covariances + means)


def test_mmd_equals_scikit_learns_kernels_pair_by_pair(unequal):
    z, domain, parts = unequal

    def likeness(a, b):
        return sum(rbf_kernel(a, b, gamma=10.0**power).mean() for power in range(-3, 4))

    expected = np.mean(
        [likeness(a, a) + likeness(b, b) - 2 * likeness(a, b) for a, b in combinations(parts, 2)]
    )
    assert penalties.mmd(z, domain, n_domains=5).item() == approx(expected)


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


def test_mixup_trains_on_blended_labels_from_two_domains():
    step = step_of(ew.Mixup(alpha=2))
    (x, y), share, other = (
        (step.batch.x, F.one_hot(step.batch.y)),
        step.drawn["share"][:, None],
        step.drawn["other"],
    )
    expected = F.cross_entropy(
        step.network(share * x + (1 - share) * x[other]), share * y + (1 - share) * y[other]
    )
    assert ew.Mixup().loss(step).item() == approx(expected.item())
    assert (step.batch.domain[other] != step.batch.domain).all()
    shares = [ew.Mixup(alpha=2).sample(step.batch, 1, np.random.default_rng(n))["share"] for n in range(100)]
    assert torch.cat(shares).var().item() == approx(1 / 20, rel=0.1)  # of Beta(2, 2)


@pytest.mark.parametrize("exact", [True, False])
def test_mldg_follows_the_risk_after_a_step_on_the_other_domains(exact):
    method = ew.MLDG(transfer=2, inner_lr=0.05, exact=exact)
    step = step_of(method)
    network, batch = step.network, step.batch
    found, start = (
        gradient(method.loss(step), network),
        nn.utils.parameters_to_vector(network.parameters()).detach(),
    )
    left_out = batch.domain == batch.domain[step.drawn["meta_test"][0]]

    def risk_at(weights, rows):
        nn.utils.vector_to_parameters(weights, network.parameters())
        risk = F.cross_entropy(network(batch.x[rows]), batch.y[rows])
        return risk.item(), torch.tensor(gradient(risk, network))

    def objective(weights):
        before, slope = risk_at(weights, ~left_out)
        after, slope_after = risk_at(weights - 0.05 * slope, left_out)
        return before + 2 * after, slope + 2 * slope_after

    direction = torch.randn_like(start)
    numerical = (objective(start + 1e-7 * direction)[0] - objective(start - 1e-7 * direction)[0]) / 2e-7
    first_order = (objective(start)[1] @ direction).item()
    assert first_order != approx(numerical, rel=1e-3)
    assert found @ direction.numpy() == approx(numerical if exact else first_order, rel=1e-5)


@pytest.mark.parametrize("method", [ew.MTL(), ew.ARM()], ids=["mtl", "arm"])
def test_the_context_is_the_mean_over_a_rows_own_domain(method):
    step = step_of(method)
    encoder, context = step.network.encoder, step.network.context
    for rows in (step.batch.domain == each for each in range(3)):
        x = step.batch.x[rows]
        if method.name == "mtl":
            expected = encoder(x) + context.mix.weight @ encoder(x).mean(0)
        else:
            expected = encoder(x + context.layers(x).mean(0))
        assert torch.allclose(step.z[rows], expected)


@pytest.mark.parametrize("method", ["mtl", "arm"])
def test_a_context_undoes_an_offset_of_each_site_that_erm_cannot_see(method):
    rng = np.random.default_rng(0)
    site, value = np.arange(1200) // 200, rng.normal(size=1200)
    table = {"x": (value + 2 * np.array([0, 1, 2, 4, 5, 3])[site])[:, None], "y": value, "domain": site}
    options = QUICK | {
        "trials": 1,
        "selection": "training-domain",
        "steps": 100,
        "settings": {"lr": 0.01, "checkpoints": 1},
    }
    study = ew.compare(ew.read(**table), ["erm", method], test_domains="5", **options)
    assert study.scores.loc[method, "5"] < 0.5 * study.scores.loc["erm", "5"]
    assert study.model.evaluate(ew.read(**table))["rmse"].max() < 0.4


@pytest.mark.parametrize("method", [ew.MTL(), ew.ARM()], ids=["mtl", "arm"])
def test_an_adaptive_prediction_depends_on_the_set_of_rows_but_not_their_order_or_chunks(method):
    x = np.random.default_rng(0).normal(size=(20_000, 4)).astype(np.float32)
    x = x[x[:, 0].argsort()]
    predictor = last_checkpoint(method, Recipe(steps=50), easy("regression"), "mlp").predictor
    found = predictor.outputs(x)
    assert predictor.outputs(x[::-1].copy())[::-1] == approx(found, abs=1e-5)
    assert predictor.outputs(x[:100]) != approx(found[:100], abs=1e-3)
    assert predictor.outputs(x[:0]).shape == (0, 1)


@pytest.mark.parametrize("method", ["mtl", "arm"])
def test_an_adaptive_model_keeps_the_domains_of_a_table_apart(method, table):
    data = ew.read(table, target="cost", domain="site")
    model = ew.fit(data, method, trials=1, steps=50, jobs=1, progress=False, settings={"checkpoints": 1})
    shuffled = table.sample(frac=1, random_state=0)
    at_b = (shuffled["site"] == "b").to_numpy()
    alone = model.predict(shuffled[at_b].drop(columns="site"))
    assert model.predict(shuffled)[at_b] == approx(alone)
    assert model.predict(shuffled.drop(columns="site"))[at_b] != approx(alone)


def test_sagnet_gives_each_part_its_own_loss():
    method = ew.SagNet(confusion=3)
    step = step_of(method)
    loss, y, other, share = method.loss(step), step.batch.y, step.drawn["other"], step.drawn["share"]
    head, style_head, z = step.network.head, step.parts["style_head"], step.z
    mean, spread = z.mean(1)[:, None], (((z - z.mean(1)[:, None]) ** 2).mean(1)[:, None] + 1e-5) ** 0.5
    content = F.layer_norm(z, z.shape[1:])
    new_mean, new_spread = ((1 - share) * part + share * part[other].detach() for part in (mean, spread))
    risk = F.cross_entropy(head(content * new_spread + new_mean), y)
    by_style = style_head(content[other].detach() * spread + mean)
    against_uniform = F.cross_entropy(by_style, torch.full_like(by_style, 1 / 3))
    for part, expected in [
        (head, risk),
        (style_head, F.cross_entropy(by_style, y)),
        (step.network.encoder, risk + 3 * against_uniform),
    ]:
        assert gradient(loss, part) == approx(gradient(expected, part))


@pytest.mark.parametrize("task", ["binary", "classes"])
def test_rsc_mutes_the_strongest_features_of_the_rows_that_miss_them_most(task):
    method = ew.RSC(features=0.25, rows=0.5)
    step = step_of(method, task)
    weight, bias = (part.detach().numpy() for part in step.network.head.parameters())
    if task == "binary":
        weight, bias = np.r_[-weight, weight] / 2, np.r_[-bias, bias] / 2
    z, y = step.z.detach().numpy(), step.batch.y.numpy()

    def confidence(features):
        return softmax(features @ weight.T + bias, axis=1)[np.arange(48), y]

    muted = np.where(weight[y] > np.quantile(weight[y], 0.75, axis=1, keepdims=True), 0, z)
    harm = confidence(z) - confidence(muted)
    expected = -np.log(np.where(harm > np.median(harm), confidence(muted), confidence(z))).mean()
    assert method.loss(step).item() == approx(expected)


def test_mldg_learns_with_two_domains_and_with_attention():
    class Attends(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.unused = nn.Linear(1, 8), nn.Linear(1, 1)

        def forward(self, x):
            tokens = self.embed(x[:, None, :, None])
            return F.scaled_dot_product_attention(tokens, tokens, tokens).flatten(1)

    x = np.random.default_rng(0).normal(size=(200, 2))
    rows = examples(x, x.sum(1) > 0, np.arange(200) % 2)
    found = last_checkpoint(ew.MLDG(), SHORT.fix({"steps": 60, "lr": 0.03}), rows, Attends()).predictor
    assert np.mean((found.outputs(rows.x)[:, 0] > 0) == rows.y) > 0.9
