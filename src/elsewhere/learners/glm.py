"""Ridge and logistic regression, with an intercept for each training site if that is wanted.

Sites differ in their base rates. A pooled model learns those through whichever columns happen to name the
site, and is misled by the same columns at a new one. An intercept for each site takes up the base rate, and
is dropped after training. scikit-learn's solvers have no such term, short of a dense column for every site.
"""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from elsewhere.core.inputs import SparseRows
from elsewhere.core.types import Array
from elsewhere.features.examples import Examples

SITE_L2 = 1.0  # the penalty on a site's intercept: as if the site had a few more rows, at the overall rate
TOLERANCE, MOST_ITERATIONS = 1e-4, 1000
MOST_EXACT_COLUMNS, MOST_EXACT_ROWS = 300, 200_000


class Solution(NamedTuple):
    """`weight` is `[outputs, columns]`, `bias` is `[outputs]`, and `sites` is `[sites, outputs]`."""

    weight: Array
    bias: Array
    sites: Array


def solve(x: Array, examples: Examples, l2: float, by_site: bool, start: Solution | None = None) -> Solution:
    """Minimise the summed loss plus `l2` / 2 times the squared weights, as scikit-learn does.

    Args:
        x: the rows `[n, columns]`, in place of the examples' own.
        start: the solution for a neighbouring penalty, from which the search is shorter.
    """
    if not examples.target.classes:
        return _ridge(x, examples, l2, by_site)
    return _logistic(x, examples, l2, by_site, start)


def precision_for(x: Array) -> type[np.floating]:
    """Large inputs are kept in single precision.

    The time goes into reading the rows, and many columns' strong penalty needs few digits. Of many rows,
    doubles would also take the most memory of any learner.
    """
    return np.float32 if x.shape[1] > MOST_EXACT_COLUMNS or len(x) > MOST_EXACT_ROWS else np.float64


def solve_sparse(examples: Examples, l2: float, by_site: bool) -> Solution:
    """`solve` for sparse rows, in which a column for every site costs nothing."""
    from scipy.sparse import eye_array, hstack
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    assert isinstance(examples.x, SparseRows)
    x, width = examples.x.matrix, examples.x.shape[1]
    if by_site:
        sites = eye_array(examples.n_domains, dtype=np.float32, format="csr")[examples.domain]
        x = hstack([x, sites * np.float32(np.sqrt(l2 / SITE_L2))], "csr")
    logistic = LogisticRegression(**scikit_penalty(l2), tol=10 * TOLERANCE, max_iter=MOST_ITERATIONS)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = (logistic if examples.target.classes else Ridge(l2)).fit(x, examples.y)
    weight = np.atleast_2d(fitted.coef_)[:, :width].astype(np.float32)
    return Solution(weight, np.atleast_1d(fitted.intercept_).astype(float), np.zeros((0, len(weight))))


def scikit_penalty(l2: float | Array) -> dict[str, float | Array]:
    """As an argument of `LogisticRegression`. scikit-learn 1.10 replaces C by its inverse, alpha."""
    from sklearn.linear_model import LogisticRegression

    return {"alpha": l2} if "alpha" in LogisticRegression().get_params() else {"C": 1 / l2}


def summed_loss(outputs: Array, y: Array) -> float:
    """The log-loss of logits `[n, k]`, over all rows."""
    if outputs.shape[1] == 1:
        return float(np.logaddexp(0, outputs[:, 0] * (1 - 2 * y)).sum())
    shifted = outputs - outputs.max(1, keepdims=True)
    return float((np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(y)), y]).sum())


def derivatives(outputs: Array, examples: Examples) -> tuple[Array, Array]:
    """The first and second derivatives of each row's loss by its outputs `[n, k]`."""
    y = examples.y[:, None]
    if not examples.target.classes:
        return outputs - y, np.ones_like(outputs)
    if outputs.shape[1] == 1:
        chances = (1 + np.tanh(outputs / 2)) / 2
        return chances - y, chances * (1 - chances)
    chances = examples.target.predictions(outputs)
    return chances - (y == np.arange(outputs.shape[1])), chances * (1 - chances)


def site_sums(values: Array, domain: Array) -> Array:
    """The sums `[sites, k]` of values `[n, k]`."""
    return np.column_stack([np.bincount(domain, column) for column in values.T])


def _ridge(x: Array, examples: Examples, l2: float, by_site: bool) -> Solution:
    """Taking a share of each site's mean from its rows leaves plain ridge regression."""
    domain, sizes = examples.domain, np.bincount(examples.domain)
    rows = np.column_stack([x, examples.y.astype(float)])
    site_means = site_sums(rows, domain) / sizes[:, None] if by_site else rows.mean(0, keepdims=True)
    # The share of a site's mean that no intercept takes.
    kept = SITE_L2 / (sizes + SITE_L2) if by_site else np.ones(1)
    means = np.average(site_means, 0, kept * sizes if by_site else None)
    rows -= means
    if by_site:
        rows -= ((1 - np.sqrt(kept))[:, None] * (site_means - means))[domain]
    x, y = rows[:, :-1], rows[:, -1]
    is_wide = x.shape[1] > len(x)
    gram = x @ x.T if is_wide else x.T @ x
    gram[np.diag_indices_from(gram)] += l2
    weight = np.linalg.solve(gram, y if is_wide else y @ x)
    weight = weight @ x if is_wide else weight
    return Solution(weight[None], means[-1:] - means[:-1] @ weight, np.zeros((0, 1)))


def _logistic(x: Array, examples: Examples, l2: float, by_site: bool, start: Solution | None) -> Solution:
    from scipy.optimize import minimize

    (count, width), n_outputs, domain = x.shape, examples.target.n_outputs, examples.domain
    n_sites = examples.n_domains if by_site else 0
    centre, precision = x.mean(0, dtype=float), precision_for(x)
    x = np.subtract(x, centre, dtype=precision)
    penalties = np.r_[np.full(width, l2), 0, np.full(n_sites, SITE_L2)][:, None]
    # Each parameter is measured in units of its own curvature, so that the search takes few steps.
    curvatures = np.r_[np.einsum("ij,ij->j", x, x), count, np.bincount(domain)[:n_sites]][:, None] / 8
    units = np.sqrt(count / (curvatures + penalties))

    def objective(scaled: Array) -> tuple[float, Array]:
        parameters = scaled.reshape(-1, n_outputs) * units
        outputs = x @ parameters[:width].astype(precision) + parameters[width]
        if by_site:
            outputs += parameters[width + 1 :][domain]
        loss, (gradient, _) = summed_loss(outputs, examples.y), derivatives(outputs, examples)
        by_sites = [site_sums(gradient, domain)] if by_site else []
        slopes = (
            np.vstack([(gradient.T.astype(precision) @ x).T, gradient.sum(0), *by_sites])
            + penalties * parameters
        )
        return (loss + (penalties * parameters**2).sum() / 2) / count, (slopes * units).ravel() / count

    first = np.zeros((len(units), n_outputs))
    if start:
        first = np.vstack([start.weight.T, start.bias + start.weight @ centre, start.sites]) / units
    found = minimize(
        objective,
        first.ravel(),
        jac=True,
        method="L-BFGS-B",
        options={"gtol": TOLERANCE, "ftol": 0, "maxiter": MOST_ITERATIONS},
    )
    weight, bias, sites = np.split(found.x.reshape(-1, n_outputs) * units, [width, width + 1])
    return Solution(np.ascontiguousarray(weight.T), bias[0] - centre @ weight, sites)


def along_a_path(
    x: Array, examples: Examples, penalties: Iterable[float], by_site: bool
) -> dict[float, Solution]:
    """The solution for each penalty. The strongest is solved first, and each starts from the one before."""
    solutions, last = {}, None
    for l2 in sorted(set(penalties), reverse=True):
        solutions[l2] = last = solve(x, examples, l2, by_site, last)
    return solutions
