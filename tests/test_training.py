"""The trainer, and what holds for every method in it."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from problems import examples, last_checkpoint
from torch import nn

import elsewhere as ew
from elsewhere.methods import METHODS
from elsewhere.networks.network import ENCODERS
from elsewhere.training.optimizer import Optimizer
from elsewhere.training.recipe import Recipe
from elsewhere.training.sampling import batches
from elsewhere.training.stack import Stack, Trainee
from elsewhere.training.trainer import Training, describe

VARIANTS = [
    *(method() for method in METHODS),
    ew.IIB(objective="joint"),
    ew.IIB(domain_head="code"),
    ew.IIB(head="mlp", invariance=1),  # at the default, these heads lag too far to learn reliably
    ew.IIB(head="mlp", domain_head="code", invariance=1),
    ew.TwinsERM(pairs="same-class"),
    ew.TwinsERM(form="gaussian"),
    ew.IRM(offset=True, unbiased=False, reduction="sum", rescale=False),
    ew.IBERM(variance="per-domain"),
]
every_variant = pytest.mark.parametrize("method", VARIANTS, ids=lambda m: f"{m.name}{m.given() or ''}")
SHORT = Recipe(steps=10, batch_size=48)


def easy(task, n=300):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 4))
    y = {"binary": x[:, 0] > 0, "classes": x[:, :3].argmax(1), "regression": x[:, 0] - 0.5 * x[:, 1]}[task]
    return examples(x, y, np.minimum(np.arange(n) // 40, 2))


def outputs(method, rows, recipe=SHORT, encoder="mlp"):
    return last_checkpoint(method, recipe, rows, encoder).predictor.outputs(rows.x)


def build(method, rows, device="cpu"):
    torch.manual_seed(0)
    network = describe("mlp", method, SHORT, rows).build()
    stack = Stack([Trainee(network, method.parts(network, rows.n_domains))], [method], torch.device(device))
    rng = np.random.default_rng(0)
    batch = next(batches(rows, 48, rng))
    drawn = {name: value.to(device) for name, value in method.sample(batch, network.width, rng).items()}
    return stack, batch.to(torch.device(device)), drawn


@every_variant
@pytest.mark.parametrize("task", ["classes", "regression"])
def test_learns_an_easy_task(method, task):
    rows = replace(easy(task, 900), domain=np.arange(900) % 3)
    found = outputs(method, rows, Recipe(steps=200, lr=1e-2, batch_size=96))
    if task == "regression":
        assert np.mean((found[:, 0] - rows.y) ** 2) < 0.15 * rows.y.var()
    else:
        assert np.mean(found.argmax(1) == rows.y) > 0.88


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
    ],
    ids=lambda method: method.name,
)
def test_a_penalty_at_weight_zero_is_erm_to_the_bit(method, task):
    rows = easy(task)
    erm = outputs(ew.ERM(), rows)
    assert np.array_equal(outputs(method, rows), erm)
    assert not np.array_equal(outputs(type(method)(), rows), erm)


def test_a_warm_up_is_erm_until_it_ends():
    rows = easy("binary")
    runs = [Training([(method, SHORT, 0)], rows, "mlp", 0) for method in (ew.ERM(), ew.IRM(warmup=0.5))]
    same = [
        np.array_equal(a.predictor.outputs(rows.x), b.predictor.outputs(rows.x))
        for (a,), (b,) in zip(*map(list, runs), strict=True)
    ]
    assert same == [step <= 5 for step in SHORT.stops(300)]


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
        (
            ew.IIB(invariance=3, compression=2),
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
            ew.IIB(invariance=invariance, head=head, domain_head=domain_head), easy("classes")
        )
        stack.weights.data += 0.2 * torch.randn_like(stack.weights)
        (gradient,) = torch.autograd.grad(stack.terms(batch, drawn, 0)["loss"].sum(), stack.weights)
        return stack._named(gradient)

    without, with_gap = gradients(0), gradients(50)
    for name, gradient in without.items():
        assert gradient.abs().sum() > 0
        assert torch.allclose(gradient, with_gap[name]) == ("head" in name), name


@every_variant
def test_a_stacked_trial_matches_the_same_trial_alone(method):
    rows = easy("classes")
    trials = [(method.draw(0, n), SHORT.fix({"optimizer": "sgd"}).draw(0, n), n) for n in range(3)]
    *_, together = Training(trials, rows, "mlp", 0)
    *_, (alone,) = Training(trials[2:], rows, "mlp", 0)
    assert together[2].predictor.outputs(rows.x) == pytest.approx(alone.predictor.outputs(rows.x), abs=1e-4)
    assert together[1].predictor.outputs(rows.x) != pytest.approx(alone.predictor.outputs(rows.x), abs=1e-4)


@every_variant
def test_a_diverging_trial_does_not_harm_its_neighbour(method):
    rows = easy("regression")
    *_, calm = Training([(method, SHORT, 0), (method, SHORT, 1)], rows, "mlp", 0)
    *_, wild = Training([(method, SHORT, 0), (method, SHORT.fix({"lr": 1e30}), 1)], rows, "mlp", 0)
    assert wild[1].predictor is None
    assert np.array_equal(wild[0].predictor.outputs(rows.x), calm[0].predictor.outputs(rows.x))


@every_variant
@pytest.mark.parametrize("task", ["classes", "regression"])
def test_a_step_keeps_to_its_device_and_reads_no_values(method, task):
    """Tensors on the meta device have no values and mix with no others: the nearest thing to a GPU here."""
    stack, batch, drawn = build(method, easy(task), "meta")
    (gradient,) = torch.autograd.grad(stack.terms(batch, drawn, 0.5)["loss"].sum(), stack.weights)
    Optimizer(stack.weights, [SHORT]).step(gradient, 1)
    assert gradient.is_meta


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_gpu_agrees_with_the_cpu(device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"needs a {device} device")
    rows = easy("classes")
    for method in VARIANTS:
        trials = [(method, SHORT.fix({"optimizer": "sgd"}), n) for n in range(2)]
        cpu, gpu = (list(Training(trials, rows, "mlp", 0, torch.device(d)))[-1][1] for d in ("cpu", device))
        assert gpu.predictor.outputs(rows.x) == pytest.approx(cpu.predictor.outputs(rows.x), abs=1e-3)


@every_variant
@pytest.mark.parametrize("domain", [[0, 0, 0, 0, 0], [0, 0, 0, 0, 1]], ids=["one-domain", "one-row-domain"])
def test_copes_with_tiny_data(method, domain):
    rows = examples(np.eye(5), [0, 0, 1, 1, 2], domain)
    assert np.isfinite(outputs(method, rows, Recipe(steps=3, batch_size=0))).all()


@pytest.mark.parametrize("kind", ["adamw", "adam", "sgd"])
def test_the_optimizer_equals_pytorchs_row_by_row(kind):
    torch.manual_seed(0)
    weights, gradients = torch.randn(2, 5), torch.randn(20, 2, 5)
    recipes = [
        Recipe(optimizer=kind, lr=0.1, weight_decay=0.2, clip=1),
        Recipe(optimizer=kind, lr=0.01, clip=0),
    ]
    ours = Optimizer(weights.clone(), recipes)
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
    optimizer, seen = Optimizer(torch.zeros(3, 1), recipes), []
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


def test_batches_draw_equally_from_unequal_domains():
    rows = easy("binary")
    stream = batches(rows, 30, np.random.default_rng(0))
    drawn = [next(stream) for _ in range(400)]
    assert all(batch.domain.bincount().tolist() == [10, 10, 10] for batch in drawn)
    assert all(np.array_equal(batch.x, rows.x[batch.index]) for batch in drawn)
    assert set(torch.cat([batch.index for batch in drawn]).tolist()) == set(range(300))


@pytest.mark.parametrize("encoder", ENCODERS)
def test_every_encoder_learns_from_images(encoder):
    rng = np.random.default_rng(0)
    y = np.arange(64) % 2
    rows = examples(rng.random((64, 2, 8, 8)) + np.eye(2)[y, :, None, None], y, np.arange(64) // 32)
    found = outputs(ew.ERM(), rows, Recipe(steps=40, batch_size=16), encoder)
    assert np.mean((found[:, 0] > 0) == y) > 0.9


@pytest.mark.parametrize(("encoder", "n_weights"), [("domainbed-cnn", 371_712), ("ahuja-cnn", 223_872)])
def test_the_reference_networks_have_their_sizes(encoder, n_weights):
    rows = examples(np.zeros((2, 3, 28, 28)), [0, 1], [0, 0])
    network = describe(encoder, ew.ERM(), SHORT, rows).build()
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


@pytest.mark.parametrize("encoder", ["linear", "mlp"])
def test_every_method_gets_the_same_network(encoder):
    assert len({describe(encoder, method(), SHORT, easy("classes")) for method in METHODS}) == 1


class TestSettings:
    def test_given_settings_are_fixed_even_at_their_default_and_the_rest_are_searched(self):
        method = pickle.loads(pickle.dumps(ew.IIB(compression=ew.IIB().compression)))
        drawn = [method.draw(0, trial) for trial in range(20)]
        assert drawn[0] == ew.IIB()
        assert {each.compression for each in drawn} == {method.compression}
        assert len({each.invariance for each in drawn}) > 15
        assert all(0.1 <= each.invariance <= 100 for each in drawn)

    @pytest.mark.parametrize(
        ("given", "message"),
        [
            ({"compresion": 1}, "Did you mean 'compression'"),
            ({"compression": -1}, "compression must be a number from 0 up, not -1"),
            ({"compression": float("nan")}, "must be a number"),
            ({"compression": True}, "must be a number"),
            ({"head": "mpl"}, "Choose from: linear, mlp"),
        ],
    )
    def test_bad_settings_are_refused(self, given, message):
        with pytest.raises(ew.InputError, match=message):
            ew.IIB(**given)

    def test_a_combined_method_takes_each_default_from_the_parent_that_sets_it(self):
        assert ew.TwinsIRM().warmup == ew.IBIRM().warmup == ew.IRM().warmup != ew.TwinsERM().warmup

    def test_settings_are_frozen(self):
        with pytest.raises(AttributeError):
            ew.IIB().compression = 1
