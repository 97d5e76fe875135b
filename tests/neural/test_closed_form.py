"""The linear model's closed forms, held to each method's own loss."""

import numpy as np
import pytest
import torch
from neural.training_steps import rows_of
from problems import examples, slopes
from scipy.special import expit
from sklearn.linear_model import PoissonRegressor

import elsewhere as ew
from elsewhere.neural.closed_form import ClosedForm, Logistic
from elsewhere.neural.recipe import LinearRecipe
from elsewhere.neural.trainer import Training

every_variant = pytest.mark.parametrize(
    "method",
    [
        ew.ERM(),
        ew.IRM(),
        ew.IRM(offset=True),
        ew.IRM(offset=True, unbiased=False, reduction="sum", rescale=False),
        ew.IBERM(),
        ew.IBERM(variance="per-domain"),
        ew.IBIRM(),
        ew.TwinsERM(),
        ew.TwinsERM(pairs="same-class"),
        ew.TwinsIRM(),
    ],
    ids=lambda method: f"{method.name}{method.given() or ''}",
)
both_tasks = pytest.mark.parametrize("task", ["binary", "regression"])


def problem(task, sizes=(90, 41, 70), columns=4):
    rng, domain = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    x = rng.normal(size=(len(domain), columns)) + domain[:, None] / 3
    y = x[:, :3] @ [1, -1, 0.5] + rng.normal(size=len(x))
    return examples(x, y > 0 if task == "binary" else y, domain)


def training(method, rows, **recipe):
    trials = [(method.draw(0, n), LinearRecipe(**recipe).draw(0, n), n) for n in range(4)]
    return Training(trials, rows, "linear", 0)


@every_variant
@both_tasks
@pytest.mark.parametrize(("sizes", "columns"), [((900, 41, 70), 13), ((30, 1), 4)])
def test_gradients_and_terms_equal_autograds(method, task, sizes, columns):
    run = training(method, problem(task, sizes, columns), batch_size=0)
    weights, batch = run.stack.weights, next(run.batches)
    weights.data += torch.randn(weights.shape, generator=torch.Generator().manual_seed(0))
    drawn = method.sample(batch, 1, np.random.default_rng(0))
    expected = run.stack.terms(batch, drawn, 0.6)

    form = ClosedForm(method, run.stack.floats, batch, list(drawn.values()))
    gradient, terms = form(weights.detach().double().numpy(), 0.6, logged=True)
    assert terms.keys() == expected.keys()
    for name, term in terms.items():
        assert term == pytest.approx(expected[name].detach().numpy(), rel=1e-3, abs=1e-5)
    (by_autograd,) = torch.autograd.grad(expected["loss"].sum(), weights)
    assert gradient == pytest.approx(by_autograd.numpy(), rel=1e-3, abs=1e-4)


@every_variant
@both_tasks
def test_a_short_run_ends_where_the_general_paths_does(method, task):
    fast, general = (training(method, problem(task), steps=8, batch_size=60, lr=0.02) for _ in range(2))
    assert fast.in_closed_form
    general.in_closed_form = False
    list(fast), list(general)
    assert fast.stack.weights.abs().max() > 0.05
    assert torch.allclose(fast.stack.weights, general.stack.weights, atol=1e-3)


@every_variant
def test_a_diverging_trial_does_not_harm_its_neighbour(method):
    def run(lr):
        trials = [(method, LinearRecipe(steps=10, lr=rate), 0) for rate in (0.01, lr)]
        return list(Training(trials, problem("regression"), "linear", 0))[-1]

    calm, wild = run(0.02), run(1e30)
    assert wild[1].predictor is None
    assert wild[0].terms == calm[0].terms


def test_a_subclass_keeps_its_own_loss():
    class Doubled(ew.ERM):
        def loss(self, step):
            return 2 * super().loss(step)

    *_, (first, *_) = training(Doubled(), problem("binary"), steps=3)
    assert first.terms["loss"] == pytest.approx(2 * first.terms["risk"])


def test_a_target_with_another_loss_takes_the_general_path():
    rows = rows_of("count")
    run = training(ew.ERM(), rows, steps=100, lr=0.15, weight_decay=0, batch_size=0)
    *_, (first, *_) = run
    assert not run.in_closed_form
    assert slopes(first.predictor, 4) == pytest.approx(
        PoissonRegressor(alpha=0).fit(rows.x, rows.y).coef_, abs=0.01
    )


def test_the_kernels_sigmoid_keeps_its_digits_in_the_tail():
    """Adam divides by the gradient's size, so a tiny gradient moves the weights as far as a large one."""
    margins = np.linspace(-55, 200, 1001)[:, None]
    gradients = Logistic([(np.ones((1, 1)), np.zeros(1))]).derivatives(margins, False, False)[0]
    assert gradients[0] == pytest.approx(expit(margins), rel=2e-5, abs=0)
