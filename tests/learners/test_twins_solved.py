"""`twins-solved`, held to the paper's objective and to the classical methods that it extends."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from problems import ONCE, examples
from scipy.linalg import subspace_angles
from scipy.optimize import minimize
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression

import elsewhere as ew
from elsewhere.learners import TwinsSolved
from elsewhere.neural import penalties

NO_RIDGE = 1e-9


def solved(rows, alignment, l2=NO_RIDGE):
    trial = TwinsSolved(alignment=alignment, l2=l2)
    return trial.fit_all([trial], rows, 0)[0]


def shifted(n_classes, n_domains=2, each=15, columns=5):
    """Every class has as many rows in every domain, and a mean of its own there."""
    rng = np.random.default_rng(0)
    y, domain = (axis.ravel().repeat(each) for axis in np.mgrid[:n_classes, :n_domains])
    means = rng.normal(size=(n_classes, 1, columns)) + rng.normal(size=(n_classes, n_domains, columns)) / 2
    return means[y, domain] + rng.normal(size=(len(y), columns)), y, domain


@pytest.mark.parametrize(("n_classes", "across_domains"), [(2, False), (3, False), (2, True)])
def test_it_is_the_optimum_of_the_papers_objective(n_classes, across_domains):
    """Any two rows of a class make μ = 1. Partners from the other of two domains make it 1 + 1 / C."""
    x, y, domain = shifted(n_classes)
    are_partners = (y[:, None] == y) & ((domain[:, None] != domain) | (not across_domains))
    first, second = (torch.tensor(x[rows]) for rows in np.nonzero(are_partners))

    def objective(flat):
        encoder = torch.tensor(flat.reshape(x.shape[1], -1), requires_grad=True)
        loss = penalties.twins_gaussian(first @ encoder, second @ encoder, redundancy=1.0, noise=0)
        return loss.item(), torch.autograd.grad(loss, encoder)[0].numpy().ravel()

    start = np.eye(x.shape[1], n_classes - 1)
    best = minimize(objective, start.ravel(), jac=True, tol=1e-7).x.reshape(start.shape)
    correlation = np.corrcoef(first.numpy() @ best[:, 0], second.numpy() @ best[:, 0])[0, 1]

    def angle(alignment):
        weight = solved(examples(x, y, domain), alignment).weight
        return subspace_angles((weight if n_classes == 2 else weight[1:] - weight[0]).T, best).max()

    alignment = 1 + across_domains / correlation
    assert angle(alignment) < 1e-4
    assert angle(2 * alignment) > 1e-2


@pytest.mark.parametrize("n_classes", [2, 4])
def test_at_one_it_is_linear_discriminant_analysis(n_classes):
    x, y, domain = (part[7:] for part in shifted(n_classes, n_domains=3))
    rows = examples(x, y, domain)
    found = solved(rows, 1).outputs(rows.x)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y).predict_proba(x)
    logits = np.column_stack([np.zeros(len(y)), found]) if n_classes == 2 else found
    assert rows.target.predictions(logits) == pytest.approx(expected, abs=1e-5)


def test_at_one_a_regression_is_least_squares():
    x, y, domain = shifted(3)
    y = x @ [1, 0, -1, 0, 2] + y
    rows = examples(x, y, domain)
    expected = LinearRegression().fit(x, y).predict(x)
    assert solved(rows, 1).outputs(rows.x)[:, 0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_large_weight_drops_a_column_whose_link_varies(task):
    rng, domain = np.random.default_rng(0), np.arange(3000) % 3
    y = rng.integers(2, size=3000) if task == "binary" else rng.normal(size=3000)
    x = np.column_stack([y + rng.normal(size=3000), y * (1 + domain) + rng.normal(size=3000)])
    (steady, varying), (kept, dropped) = (solved(examples(x, y, domain), mu).weight[0] for mu in (1, 1000))
    assert varying > steady
    assert abs(dropped) < 0.05 * kept


def test_real_pairs_show_what_the_domains_means_hide():
    """The second instrument adds each sample's own error to one column, whose mean is zero."""
    rng = np.random.default_rng(0)
    y, sample, domain = np.tile(rng.normal(size=200), 2), np.tile(np.arange(200), 2), np.arange(400) // 200
    x = y[:, None] + np.tile(rng.normal(size=(200, 2)), (2, 1))
    x[200:, 1] += rng.normal(size=200)
    rows = examples(x, y, domain)
    unpaired, paired, within_domains = (
        solved(replace(rows, group=group), 100).weight[0] for group in (None, sample, np.arange(400) // 2)
    )
    assert unpaired[1] > 0.3 * unpaired[0]
    assert abs(paired[1]) < 0.1 * paired[0]
    assert within_domains == pytest.approx(unpaired)


@pytest.mark.parametrize(
    "x",
    [np.ones((12, 3)), np.eye(12, 40), np.arange(12)[:, None] % 3 * np.ones(2)],
    ids=["constant", "more columns than rows", "no spread within a class"],
)
def test_awkward_rows_give_finite_logits(x):
    rows = examples(x, np.arange(12) % 3, np.arange(12) // 11)  # one domain has a single row
    outputs = solved(rows, 100, l2=0.01).outputs(rows.x)
    assert np.isfinite(outputs).all()
    assert x.std() == 0 or (outputs.argmax(1) == rows.y).all()


@pytest.mark.parametrize(("name", "environments", "most"), [("2s", 3, 0.01), ("3s", 6, 0.03)])
def test_its_first_trial_solves_the_linear_examples(name, environments, most):
    data = ew.benchmark(f"linear-{name}", environments=environments, rows=2500, seed=7)
    model = ew.fit(data, "twins-solved", **ONCE)
    is_test = data.domain >= environments
    assert np.mean(model.predict(data.x[is_test]) != data.y[is_test]) <= most
