"""The trainer and its optimiser, and the losses of IIB, Twins, IRM and IB within it."""

import numpy as np
import pytest
import torch
from problems import SHORT, build, easy, examples, last_checkpoint, outputs
from torch import nn

import elsewhere as ew
from elsewhere.core.devices import repeatable
from elsewhere.features.examples import FOR_ANY_ROWS, FOR_IMAGES
from elsewhere.neural.networks.network import build_network
from elsewhere.neural.recipe import Recipe
from elsewhere.neural.stacking import StackedOptimizer
from elsewhere.neural.trainer import Training, describe


@pytest.mark.parametrize("task", ["binary", "classes", "regression"])
@pytest.mark.parametrize(
    "method",
    [
        ew.IRM(invariance=0),
        ew.IBERM(compression=0),
        ew.IBIRM(invariance=0, compression=0),
        ew.TwinsERM(alignment=0),
        ew.TwinsERM(alignment=0, form="gaussian"),
        ew.TwinsIRM(alignment=0, invariance=0),
        ew.TwinsDirect(alignment=0),
        ew.TwinsERM(alignment=0, pairs="mined"),
        ew.VREx(invariance=0),
        ew.CORAL(alignment=0),
        ew.MMD(alignment=0),
    ],
    ids=lambda method: method.name,
)
def test_a_penalty_at_weight_zero_is_erm(method, task):
    rows = easy(task)
    erm = outputs(ew.ERM(), rows)
    assert outputs(method, rows) == pytest.approx(erm, abs=1e-6)
    assert outputs(type(method)(), rows) != pytest.approx(erm, abs=1e-6)


def test_a_warm_up_is_erm_until_it_ends():
    runs = [
        Training([(method, SHORT, 0)], easy("binary"), "mlp", 0) for method in (ew.ERM(), ew.IRM(warmup=0.5))
    ]
    for step in range(1, 11):
        for run in runs:
            run.advance(deadline=0)  # one step
        assert runs[0].stack.weights.allclose(runs[1].stack.weights, atol=1e-6) == (step <= 5)


@pytest.mark.parametrize(
    ("method", "formula"),
    [
        (ew.IRM(invariance=3), lambda t: (t["risk"] + 3 * t["irm"]) / 4),
        (ew.IRM(invariance=3, rescale=False), lambda t: t["risk"] + 3 * t["irm"]),
        (ew.IBERM(compression=2), lambda t: t["risk"] + 2 * t["variance"]),
        (ew.IBIRM(invariance=3, compression=2), lambda t: (t["risk"] + 3 * t["irm"]) / 4 + 2 * t["variance"]),
        (ew.TwinsERM(alignment=2), lambda t: t["risk"] + 2 * t["twins"]),
        (ew.TwinsIRM(invariance=3, alignment=2), lambda t: (t["risk"] + 3 * t["irm"]) / 4 + 2 * t["twins"]),
        (ew.TwinsDirect(alignment=2), lambda t: t["risk"] + 2 * t["entropy"]),
        (ew.VREx(invariance=3), lambda t: (t["risk"] + 3 * t["vrex"]) / 4),
        (ew.CORAL(alignment=2), lambda t: t["risk"] + 2 * t["coral"]),
        (ew.MMD(alignment=2), lambda t: t["risk"] + 2 * t["mmd"]),
        (
            ew.IIB(invariance=3, compression=2, objective="solved"),
            lambda t: t["risk"] + 3 * t["gap"] + 2 * t["kl"],
        ),
        (
            ew.IIB(invariance=3, compression=2, objective="minimax"),
            lambda t: 2 * t["risk"] - t["gap"] + 3 * abs(t["gap"]) + 2 * t["kl"],
        ),
        (
            ew.IIB(invariance=3, compression=2, objective="joint"),
            lambda t: 2 * t["risk"] - t["gap"] + 3 * t["gap"] ** 2 + 2 * t["kl"],
        ),
    ],
)
def test_the_loss_is_the_documented_sum(method, formula):
    stack, batch, drawn = build(method, easy("classes"))
    stack.weights.data += 0.2 * torch.randn_like(stack.weights)
    terms = {name: term.item() for name, term in stack.terms(batch, drawn, 1).items()}
    assert all(abs(term) > 1e-3 for term in terms.values())
    assert terms["loss"] == pytest.approx(formula(terms), rel=1e-5)


@pytest.mark.parametrize("head", ["linear", "mlp"])
@pytest.mark.parametrize("domain_head", ["per-domain", "code"])
def test_in_iib_only_the_encoder_works_against_the_gap(head, domain_head):
    def gradients(invariance):
        stack, batch, drawn = build(
            ew.IIB(invariance=invariance, objective="minimax", head=head, domain_head=domain_head),
            easy("classes"),
        )
        stack.weights.data += 0.2 * torch.randn_like(stack.weights)
        (gradient,) = torch.autograd.grad(stack.terms(batch, drawn, 1)["loss"].sum(), stack.weights)
        return stack._named(gradient)

    without, with_gap = gradients(0), gradients(50)
    for name, gradient in without.items():
        assert gradient.abs().sum() > 0
        assert torch.allclose(gradient, with_gap[name]) == ("head" in name), name


@pytest.mark.parametrize("kind", ["adamw", "adam", "sgd"])
def test_the_optimizer_equals_pytorchs_row_by_row(kind):
    torch.manual_seed(0)
    weights, gradients = torch.randn(2, 5), torch.randn(20, 2, 5)
    recipes = [
        Recipe(optimizer=kind, lr=0.1, weight_decay=0.2, clip=1),
        Recipe(optimizer=kind, lr=0.01, clip=0),
    ]
    ours = StackedOptimizer(weights.clone(), recipes)
    for gradient in gradients:
        ours.step(gradient, 0.5)
    make = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}[kind]
    for row, recipe in enumerate(recipes):
        weight, momentum = nn.Parameter(weights[row]), {"momentum": 0.9} if kind == "sgd" else {}
        theirs = make([weight], lr=recipe.lr / 2, weight_decay=recipe.weight_decay, **momentum)
        for gradient in gradients[:, row]:
            weight.grad = gradient.clone()
            nn.utils.clip_grad_norm_(weight, recipe.clip or torch.inf)
            theirs.step()
        assert torch.allclose(ours.weights[row], weight, atol=1e-5)


def test_averaging_runs_from_the_last_weights_to_the_mean_of_all():
    recipes = [Recipe(averaging=share) for share in (0, 0.1, 1)]
    optimizer, seen = StackedOptimizer(torch.zeros(3, 1), recipes), []
    for _ in range(200):
        optimizer.step(torch.ones(3, 1), 1)
        seen.append(optimizer.weights[0].item())
    last, recent, every = optimizer.average.flatten().tolist()
    assert (last, every) == (seen[-1], pytest.approx(np.mean(seen), rel=1e-4))
    assert recent == pytest.approx(seen[181], rel=0.01)  # it lags by about a tenth of the run


def test_checkpoints_are_spaced_as_asked():
    assert Recipe(steps=100, checkpoints=5).stops(1) == [4, 16, 36, 64, 100]
    assert Recipe(steps=100, checkpoints=5, spacing="even").stops(1) == [20, 40, 60, 80, 100]
    assert Recipe(steps=2).stops(1) == [1, 2]


@pytest.mark.parametrize("encoder", FOR_ANY_ROWS | FOR_IMAGES)
def test_every_encoder_learns_from_images(encoder):
    rng = np.random.default_rng(0)
    y = np.arange(64) % 2
    rows = examples(rng.random((64, 2, 8, 8)) + np.eye(2)[y, :, None, None], y, np.arange(64) // 32)
    found = outputs(ew.ERM(), rows, Recipe(steps=40, batch_size=16), encoder)
    assert np.mean((found[:, 0] > 0) == y) > 0.9


@pytest.mark.parametrize(
    ("encoder", "n_weights"), [("domainbed-cnn", 371_712), ("ahuja-cnn", 223_872), ("wide-resnet", 690_384)]
)
def test_the_reference_networks_have_their_sizes(encoder, n_weights):
    rows = examples(np.zeros((2, 3, 28, 28)), [0, 1], [0, 0])
    network = build_network(describe(encoder, ew.ERM(), SHORT, rows))
    assert sum(weight.numel() for weight in network.encoder.parameters()) == n_weights


def test_a_users_module_is_copied_and_its_frozen_weights_stay():
    rows = easy("binary")
    module = nn.Sequential(
        nn.Linear(4, 8).requires_grad_(False), nn.BatchNorm1d(8), nn.Dropout(), nn.LazyLinear(4)
    )
    generator_state = torch.get_rng_state()
    first, second = (last_checkpoint(ew.IIB(), SHORT, rows, module).predictor for _ in range(2))
    assert torch.equal(first.state["encoder.0.weight"], module[0].weight)
    assert first.state["encoder.1.num_batches_tracked"] == 10
    assert module[1].num_batches_tracked == 0
    assert np.array_equal(first.outputs(rows.x), second.outputs(rows.x))
    assert torch.equal(torch.get_rng_state(), generator_state)


def test_a_frozen_batch_norm_keeps_its_statistics():
    module = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3).requires_grad_(False), nn.Flatten())
    rows = examples(np.ones((4, 2, 3, 3)), [0, 1, 0, 1], [0, 0, 1, 1])
    fitted = last_checkpoint(ew.ERM(), SHORT, rows, module.to(memory_format=torch.channels_last)).predictor
    assert not fitted.state["encoder.1.running_mean"].any()


def test_the_stepped_schedule_is_the_references():
    weight = torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1.0)
    schedule, recipe = torch.optim.lr_scheduler.StepLR(optimizer, 600, 0.1), Recipe(schedule="stepped")
    for step in range(2001):
        assert recipe.lr_factor(step / 2001) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


def test_off_the_cpu_sums_have_a_fixed_order_while_training_and_not_afterwards(recwarn):
    def modes():
        return torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.deterministic

    with repeatable(torch.device("meta")):
        assert modes() == (True, True)
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))  # it has no ordered kernel, and still runs
    assert modes() == (False, False)
    assert not recwarn
