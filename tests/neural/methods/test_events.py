"""Every method trains on counts and on times to an event, whose encoded outcomes have two columns."""

import numpy as np
import pytest
import torch

import elsewhere as ew
from elsewhere.features.examples import Examples
from elsewhere.neural import penalties
from elsewhere.neural.methods import METHODS
from elsewhere.neural.neural_learner import NeuralLearner
from elsewhere.neural.recipe import TableRecipe
from elsewhere.targets import Count, Survival
from elsewhere.targets.metrics import Groups
from elsewhere.targets.rate import counted
from elsewhere.targets.survival import followed

RNG = np.random.default_rng(0)
X, SITE = RNG.normal(size=(300, 2)).astype(np.float32), np.arange(300) % 3
DUE = RNG.exponential(np.exp(-X[:, 0]))
# The third site has no event. The counts are large, and vary far more than Poisson's.
TIMES = followed(DUE.clip(max=2), (DUE < 2) & (SITE < 2))
COUNTS = counted(np.round(500 * (1 + SITE) / DUE.clip(0.1)), 1 + SITE)
SERVING = [kind() for kind in METHODS if "classes" not in kind().needs()]
VARIANTS = [ew.IIB(objective="minimax"), ew.IIB(domains="inferred"), ew.TwinsERM(pairs="mined")]


def examples(target, y):
    target = target.fit(y)
    return Examples(X, target.encode(y, Groups(SITE, 3)), SITE, target, values=y)


@pytest.mark.parametrize(
    "rows", [examples(Survival(), TIMES), examples(Count(), COUNTS)], ids=["time", "count"]
)
@pytest.mark.parametrize("method", SERVING + VARIANTS, ids=lambda method: method.name)
def test_a_method_learns_which_rows_have_more_events(method, rows):
    recipe = TableRecipe(steps=20, lr=0.02, checkpoints=1, hidden=16, shortcut_steps=5)
    learner = NeuralLearner(method, recipe, "mlp")
    (checkpoint,) = learner.start([(learner, 0)], rows, 0, "cpu").advance(np.inf)
    assert np.corrcoef(checkpoint.predictor.outputs(X)[:, 0], X[:, 0])[0, 1] > 0.4


def test_the_networks_loss_is_half_of_poissons_deviance_and_its_gradient_the_residual():
    target, y = Survival(), torch.tensor([[1.0, 0.5], [0.0, 0.3], [4.0, 2.0]])
    raw = torch.tensor([[0.0], [0.0], [np.log(2)]], dtype=torch.float32, requires_grad=True)
    losses = target.torch_losses(raw, y)
    assert losses.tolist() == pytest.approx([np.log(2) - 0.5, 0.3, 0], abs=1e-6)
    torch.testing.assert_close(torch.autograd.grad(losses.sum(), raw)[0], target.torch_gradients(raw, y))


def test_twins_pairs_early_events_and_long_survivors_of_different_sites():
    y = followed(np.array([1, 5, 9, 90, 10, 50]), np.array([1, 1, 0, 0, 1, 1]))
    site = np.arange(6) // 3
    encoded = torch.from_numpy(Survival().encode(y, Groups(site, 2)))
    assert penalties.partners(encoded, torch.from_numpy(site), target=Survival()).tolist() == [
        4,
        5,
        3,
        2,
        0,
        1,
    ]
