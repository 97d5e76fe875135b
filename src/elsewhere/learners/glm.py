"""Generalised linear models with an L2 penalty, and with an intercept for each training site if wanted.

Sites differ in their base rates. A pooled model learns those through whichever columns happen to name the
site, and is misled by the same columns at a new site. An intercept for each site takes up the base rate, and
is dropped after training. scikit-learn's solvers have no such term, short of a dense column for every site.

The target supplies the loss and its derivatives. Only ridge regression has a solver of its own.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from elsewhere.core.inputs import SparseRows
from elsewhere.core.types import Array
from elsewhere.features.examples import Examples
from elsewhere.targets import Regression

SITE_L2 = 1.0  # the penalty on a site's intercept: as if the site had a few more rows, at the overall rate
TOLERANCE, MOST_ITERATIONS = 1e-4, 1000
MOST_EXACT_COLUMNS, MOST_EXACT_ROWS = 300, 200_000
# Factors on the penalty for the constant, linear, quadratic and higher parts of an effect on ordered classes.
BY_DEGREE = (1, 1, 16, 64)


class Solution(NamedTuple):
    """A fitted model: `weight` is `[outputs, columns]`, `bias` `[outputs]` and `sites` `[sites, outputs]`."""

    weight: Array
    bias: Array
    sites: Array


def solve(x: Array, examples: Examples, l2: float, by_site: bool, start: Solution | None = None) -> Solution:
    """Minimise the weighted sum of the losses plus `l2` / 2 times the squared weights, as scikit-learn does.

    Args:
        x: the rows `[n, columns]`, in place of the examples' own.
        examples: the rows' targets, domains and weights.
        l2: the weight of the penalty.
        by_site: whether each site gets an intercept.
        start: the solution for a neighbouring penalty, from which the search is shorter.
    """
    if isinstance(examples.target, Regression):
        return _ridge(x, examples, l2, by_site)
    return _by_lbfgs(x, examples, l2, by_site, start)


def solve_all(x: Array, examples: Examples, settings: Sequence[tuple[float, bool]]) -> list[Solution]:
    """Return the solution for each pair of `l2` and `by_site`.

    The strongest penalty is solved first, and each weaker penalty starts from the solution before it.
    """
    solutions, last = {}, dict[bool, Solution]()
    for l2, by_site in sorted(set(settings), reverse=True):
        solutions[l2, by_site] = last[by_site] = solve(x, examples, l2, by_site, last.get(by_site))
    return [solutions[each] for each in settings]


def solve_sparse(examples: Examples, l2: float, by_site: bool) -> Solution:
    """Return a ridge or logistic regression of sparse rows, where a column for every site costs nothing."""
    from scipy.sparse import eye_array, hstack
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    assert isinstance(examples.x, SparseRows)
    x, width = examples.x.matrix, examples.x.shape[1]
    if by_site:
        sites = eye_array(examples.n_domains, dtype=np.float32, format="csr")[examples.domain]
        x = hstack([x, sites * np.float32(np.sqrt(l2 / SITE_L2))], "csr")
    logistic = LogisticRegression(**scikit_penalty(l2), tol=10 * TOLERANCE, max_iter=MOST_ITERATIONS)
    model = Ridge(l2) if isinstance(examples.target, Regression) else logistic
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(x, examples.y, sample_weight=examples.weight)
    weight = np.atleast_2d(model.coef_)[:, :width].astype(np.float32)
    return Solution(weight, np.atleast_1d(model.intercept_).astype(float), np.zeros((0, len(weight))))


def scikit_penalty(l2: float | Array) -> dict[str, float | Array]:
    """Return the penalty as `LogisticRegression` takes it. scikit-learn 1.10 replaces C by alpha = 1 / C."""
    from sklearn.linear_model import LogisticRegression

    return {"alpha": l2} if "alpha" in LogisticRegression().get_params() else {"C": 1 / l2}


def precision_for(x: Array) -> type[np.floating]:
    """Return single precision for large inputs, and double precision for others.

    The time goes into reading the rows, and the strong penalty on many columns needs few digits. With many
    rows, doubles would also take more memory than any other learner does.
    """
    return np.float32 if x.shape[1] > MOST_EXACT_COLUMNS or len(x) > MOST_EXACT_ROWS else np.float64


def site_sums(values: Array, domain: Array) -> Array:
    """Return the sums `[sites, k]` of values `[n, k]`."""
    return np.column_stack([np.bincount(domain, column) for column in values.T])


def trends(n_levels: int) -> Array:
    """Return orthonormal polynomials `[degrees, levels]` over some evenly spaced levels.

    >>> (trends(3)[1] * 2**0.5).round(9).tolist() == [-1, 0, 1]
    True
    """
    basis, scales = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, n_levels), n_levels - 1))
    return np.asarray((basis * np.copysign(1, scales.diagonal())).T)


def _ridge(x: Array, examples: Examples, l2: float, by_site: bool) -> Solution:
    """Solve exactly. Taking a share of each site's mean from its rows leaves plain ridge regression."""
    domain, sizes = examples.domain, np.bincount(examples.domain, examples.weight)
    rows = np.column_stack([x, examples.y.astype(float)])
    if by_site:
        site_means = site_sums(examples.weighted(rows), domain) / sizes[:, None]
        kept = SITE_L2 / (sizes + SITE_L2)  # the share of a site's mean that its intercept does not take
        means = np.average(site_means, 0, kept * sizes)
        rows -= means
        rows -= ((1 - np.sqrt(kept))[:, None] * (site_means - means))[domain]
    else:
        means = np.average(rows, 0, examples.weight)
        rows -= means
    rows = examples.weighted(rows, power=0.5)
    x, y = rows[:, :-1], rows[:, -1]
    is_wide = x.shape[1] > len(x)
    gram = x @ x.T if is_wide else x.T @ x
    gram[np.diag_indices_from(gram)] += l2
    weight = np.linalg.solve(gram, y if is_wide else y @ x)
    weight = weight @ x if is_wide else weight
    return Solution(weight[None], means[-1:] - means[:-1] @ weight, np.zeros((0, 1)))


def _by_lbfgs(x: Array, examples: Examples, l2: float, by_site: bool, start: Solution | None) -> Solution:
    """Minimise any target's loss. The parameters are the weights, the bias and the sites' intercepts.

    For ordered classes they are coefficients of `trends` over the levels. An effect that bends is penalised
    more than one that rises evenly, as all effects do in the adjacent-categories model.
    """
    from scipy.optimize import minimize

    target, domain, width = examples.target, examples.domain, x.shape[1]
    likelihood = examples.likelihood(by_site)
    sizes = np.bincount(domain, examples.weight)
    total, n_sites = float(sizes.sum()), len(sizes) if by_site else 0
    centre, precision = x.mean(0, dtype=float), precision_for(x)
    x = np.subtract(x, centre, dtype=precision)
    penalties = np.r_[np.full(width, l2), 0, np.full(n_sites, SITE_L2)][:, None].repeat(target.n_outputs, 1)
    basis = trends(target.n_outputs) if target.is_ordered else None
    if basis is not None:
        penalties[:width] *= np.take(BY_DEGREE, np.arange(len(basis)), mode="clip")
    # Each parameter is measured in units of its own curvature, so that the search takes few steps.
    squares = np.einsum("ij,ij->j", x, x).astype(float) * (total / len(x))
    units = np.sqrt(total / (np.r_[squares, total, sizes[:n_sites]][:, None] / 8 + penalties))

    def objective(scaled: Array) -> tuple[float, Array]:
        parameters = scaled.reshape(-1, target.n_outputs) * units
        terms = parameters if basis is None else parameters @ basis
        raw = x @ terms[:width].astype(precision) + terms[width]
        if by_site:
            raw += terms[width + 1 :][domain]
        loss = likelihood.loss(raw) + (penalties * parameters**2).sum() / 2
        by_row = likelihood.derivatives(raw)[0]
        by_sites = [site_sums(by_row, domain)] if by_site else []
        slopes = np.vstack([(by_row.T.astype(precision) @ x).T, by_row.sum(0), *by_sites])
        slopes = slopes if basis is None else slopes @ basis.T
        return loss / total, ((slopes + penalties * parameters) * units).ravel() / total

    first = np.zeros((len(units), target.n_outputs))
    if start:
        first = np.vstack([start.weight.T, start.bias + start.weight @ centre, start.sites])
        first = (first if basis is None else first @ basis.T) / units
    options: Any = {"gtol": TOLERANCE, "ftol": 0, "maxiter": MOST_ITERATIONS}
    found = minimize(objective, first.ravel(), jac=True, method="L-BFGS-B", options=options)
    best = found.x.reshape(-1, target.n_outputs) * units
    weight, bias, sites = np.split(best if basis is None else best @ basis, [width, width + 1])
    offset = likelihood.offset(x @ weight.astype(precision) + bias)
    return Solution(np.ascontiguousarray(weight.T), bias[0] + offset - centre @ weight, sites)
