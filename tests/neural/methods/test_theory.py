"""The papers' propositions and examples, and a shortcut for each method to ignore."""

import numpy as np
import pytest
import torch
from problems import examples, last_checkpoint, slopes
from scipy.stats import entropy
from torch import nn
from torch.nn import functional as F

import elsewhere as ew
from elsewhere.neural.recipe import LinearRecipe, Recipe


class Loud(nn.Module):
    """An encoder with nothing to learn, whose z stands far above IIB's noise."""

    def forward(self, x):
        return 5 * x


def discrete(positives):
    """Of the 100 rows in domain d with Z = z, exactly positives[d][z] have Y = 1."""
    d, z, place = np.indices((*np.shape(positives), 100)).reshape(3, -1)
    return examples(np.eye(z.max() + 1)[z], place < np.array(positives)[d, z], d)


def conditional_information(positives):
    def binary_entropy(p):
        return entropy([p, 1 - p]).mean()

    p = np.array(positives) / 100
    return binary_entropy(p.mean(0)) - binary_entropy(p)


def fitted_gap(positives, **variant):
    recipe = Recipe(steps=100, batch_size=0, lr=0.06, weight_decay=0, checkpoints=5, spacing="even")
    trained_heads = ew.IIB(compression=0, objective="minimax", warmup=0)
    return last_checkpoint(trained_heads.fix(variant), recipe, discrete(positives), Loud())


CROSSED = [[90, 50, 10], [20, 50, 80]]


@pytest.mark.parametrize("positives", [CROSSED, [[90, 40], [60, 10], [30, 30]]])
@pytest.mark.parametrize("objective", ["minimax", "joint"])
def test_iibs_gap_converges_to_the_conditional_information(positives, objective):
    gap = fitted_gap(positives, invariance=0, objective=objective).terms["gap"]
    assert gap == pytest.approx(conditional_information(positives), abs=0.003)


def test_a_linear_head_with_a_domain_code_sees_only_shifts_of_the_bias():
    shifted = [[80, 50, 20], [50, 20, 6]]
    assert fitted_gap(shifted, invariance=0, domain_head="code").terms["gap"] == pytest.approx(
        conditional_information(shifted), abs=0.003
    )
    assert fitted_gap(CROSSED, invariance=0, domain_head="code").terms["gap"] < 0.003
    assert conditional_information(CROSSED) > 0.15


def test_proposition_1_with_no_gap_one_prediction_is_right_in_every_domain():
    def errors(positives):
        checkpoint = fitted_gap(positives, invariance=0)
        predicted = torch.tensor(checkpoint.predictor.outputs(np.eye(3, dtype=np.float32))[:, 0]).sigmoid()
        return checkpoint.terms["gap"], np.abs(predicted.numpy() - np.array(positives) / 100).max()

    assert errors([[90, 50, 20], [90, 50, 20]]) == (pytest.approx(0, abs=0.002), pytest.approx(0, abs=0.02))
    gap, error = errors(CROSSED)
    assert gap > 0.1
    assert error > 0.3


def shares(method, rows, recipe):
    """Each column's share of a linear model's weight, in units of the column's spread."""
    predictor = last_checkpoint(method, recipe, rows).predictor
    weights = np.abs(slopes(predictor, rows.x.shape[1])) * rows.x.std(0)
    return weights / weights.sum()


def test_of_the_four_features_iib_keeps_the_invariant_one():
    rng, n = np.random.default_rng(0), 1500
    domain, sign = np.arange(n) % 3, rng.choice([-1, 1], n)
    invariant = sign + rng.normal(0, 0.1, n)
    pseudo_invariant = sign + rng.normal(0, 0.8, n)  # the same in all training domains, but less telling
    skewed = 3 * np.where(rng.random(n) < 0.9, sign, -sign)  # a wide margin for the majority
    spurious = sign * np.array([4, 2, 0.5])[domain] + rng.normal(0, 0.5, n)
    rows = examples(np.c_[invariant, pseudo_invariant, skewed, spurious], sign > 0, domain)
    recipe = LinearRecipe(steps=300, batch_size=192, lr=0.1, checkpoints=1)
    assert shares(ew.ERM(), rows, recipe)[0] < 0.6
    assert shares(ew.IIB(compression=0.1, invariance=1), rows, recipe)[0] > 0.9


def structural_model(rng, n=900):
    """Twins' assumption 2: separable X_inv, and X_spu = A X_inv + W for bounded noise W, seen rotated."""
    sign, domain = rng.choice([-1, 1], n), np.arange(n) % 3
    invariant = sign * rng.uniform(0.9, 1.1, n)
    rotation = np.array([[0.8, 0.6], [-0.6, 0.8]])

    def view():
        noise = rng.uniform(-1, 1, n) * (1 + domain / 2)
        return np.c_[invariant, 3 * invariant + noise] @ rotation

    def noise_share(weights):
        on_invariant, on_noise = rotation @ weights
        return abs(on_noise / (on_invariant + 3 * on_noise))

    return view, sign > 0, domain, noise_share


def own_loop(x, y, penalty, steps=500):
    """A linear classifier in a user's own loop, with `penalty(model)` added."""
    model = nn.Linear(x.shape[1], 1)
    nn.init.constant_(model.weight, 0.3)
    nn.init.zeros_(model.bias)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(steps):
        optimizer.zero_grad()
        (
            F.binary_cross_entropy_with_logits(model(x)[:, 0], torch.tensor(y).float()) + penalty(model)
        ).backward()
        optimizer.step()
    return model.weight.detach()[0].numpy()


def test_theorem_3_1_given_the_latent_twins_drops_the_spurious_noise():
    view, y, _, noise_share = structural_model(np.random.default_rng(0))
    x, twin = torch.tensor(view()).float(), torch.tensor(view()).float()
    assert noise_share(own_loop(x, y, lambda model: 0)) > 0.1
    assert noise_share(own_loop(x, y, lambda model: 1e5 * ew.penalties.twins(model(x), model(twin)))) < 0.03


@pytest.mark.parametrize("method", [ew.TwinsERM(alignment=300), ew.TwinsIRM(alignment=300)], ids=str)
def test_theorem_3_2_so_it_does_with_partners_from_another_domain(method):
    view, y, domain, noise_share = structural_model(np.random.default_rng(0))
    rows, recipe = examples(view(), y, domain), LinearRecipe(steps=400, batch_size=0, lr=0.1, clip=0.01)

    def share(method):
        return noise_share(slopes(last_checkpoint(method, recipe, rows).predictor, 2))

    assert share(ew.ERM()) > 0.1
    assert share(method) < 0.03


def test_section_5_1_entropy_alone_picks_the_spurious_bit_and_twins_does_not():
    rng, n = np.random.default_rng(0), 20_000
    invariant = rng.random(n) < 0.5

    def draw():
        y = invariant ^ (rng.random(n) < 0.25)
        spurious = y ^ (rng.random(n) < np.where(np.arange(n) % 2, 0.05, 0.15))
        return torch.tensor(np.c_[invariant, spurious]).float(), torch.tensor(y).float()

    (x, y), (twin, _) = draw(), draw()  # twins share X_inv, and nothing else

    def choice(penalty):
        risks = (x != y[:, None]).float().mean(0)
        return int(np.argmin([risks[bit] + penalty(x[:, [bit]], twin[:, [bit]]) for bit in range(2)]))

    for weight in (1, 10, 100):
        assert choice(lambda z, _, weight=weight: weight * ew.penalties.feature_variance(z)) == 1
        assert choice(lambda z, z_paired, weight=weight: weight * ew.penalties.twins(z, z_paired)) == 0


def loud_background(rng, agreement, n=600):
    """A faint cause that tells all, beside a loud shortcut."""
    sign = rng.choice([-1, 1], n * len(agreement))
    background = np.where(rng.random(len(sign)) < np.repeat(agreement, n), sign, -sign)
    x = np.c_[0.2 * (sign + rng.normal(0, 0.1, len(sign))), background + rng.normal(0, 0.4, len(sign))]
    return x, sign, np.arange(len(agreement)).repeat(n)


def varying_shortcut(rng, agreement, n=500):
    """A noisy cause, beside a shortcut whose strength depends on the domain."""
    sign = rng.choice([-1, 1], n * len(agreement))
    shortcut = np.where(rng.random(len(sign)) < np.repeat(agreement, n), sign, -sign)
    return np.c_[sign + rng.normal(0, 1, len(sign)), shortcut], sign, np.arange(len(agreement)).repeat(n)


LOUD = loud_background, [1, 1], LinearRecipe(steps=150, batch_size=128, lr=0.8, checkpoints=1)
LOUD_FOR_LONGER = *LOUD[:2], LOUD[2].fix({"steps": 300, "lr": 0.6})
VARYING = varying_shortcut, [0.99, 0.99, 0.5], LinearRecipe(steps=150, batch_size=0, lr=0.3, checkpoints=1)


def accuracy_once_the_shortcut_is_reversed(method, problem):
    (make, agreement, recipe), rng = problem, np.random.default_rng(0)
    x, sign, domain = make(rng, agreement)
    reversed_x, reversed_sign, _ = make(rng, [0.0])
    predictor = last_checkpoint(method, recipe, examples(x, sign > 0, domain)).predictor
    return np.mean(np.sign(predictor.outputs(reversed_x.astype(np.float32))[:, 0]) == reversed_sign)


@pytest.mark.parametrize("problem", [LOUD, VARYING], ids=["loud", "varying"])
def test_erm_takes_the_shortcut(problem):
    assert accuracy_once_the_shortcut_is_reversed(ew.ERM(), problem) < 0.65


@pytest.mark.parametrize(
    ("method", "problem", "at_least"),
    [
        (ew.IIB(compression=0.1, invariance=1), LOUD, 0.95),
        (ew.IBERM(compression=0.3), LOUD_FOR_LONGER, 0.95),
        (ew.IBIRM(compression=0.2, invariance=1), LOUD, 0.95),
        (ew.TwinsERM(alignment=100), LOUD, 0.95),
        (ew.TwinsERM(alignment=100, pairs="same-class"), LOUD, 0.95),
        (ew.TwinsERM(alignment=1, form="gaussian"), LOUD, 0.95),
        (ew.TwinsIRM(alignment=100, invariance=1, warmup=0.05), LOUD, 0.95),
        (ew.TwinsDirect(alignment=1), LOUD, 0.95),
        (ew.IRM(invariance=100), VARYING, 0.75),
        (ew.IIB(invariance=30, compression=0, objective="minimax", warmup=0), VARYING, 0.75),
        (ew.IIB(invariance=300, compression=0), VARYING, 0.7),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_method_ignores_the_shortcut(method, problem, at_least):
    assert accuracy_once_the_shortcut_is_reversed(method, problem) > at_least
