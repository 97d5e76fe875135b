"""The linear baseline, and the constant, which is a linear model of no columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.inputs import Inputs, SparseRows, as_matrix, chunks
from elsewhere.core.reproducibility import threads
from elsewhere.core.settings import Between, like, setting
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.features.examples import SPARSE, Examples, Problem
from elsewhere.learners import glm
from elsewhere.learners.baseline import SITE_INTERCEPTS, Baseline
from elsewhere.learners.learner import Predictor
from elsewhere.learners.warp import UNWARPED, WARPS, Warp
from elsewhere.targets import Classification, Regression, Survival

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph

FIRST_UNWARPED_TRIAL = 2


class Linear(Baseline):
    """Logistic, ridge, Poisson or Cox regression, as suits the target.

    On few rows or few domains it is often the best single model, and it is the easiest to explain.

    >>> import elsewhere as ew
    >>> data = ew.read(x=[[n] for n in range(40)], y=[0] * 20 + [1] * 20, domain=["a", "b"] * 20)
    >>> model = ew.fit(data, ew.Linear(l2=0.1), trials=1, jobs=1, progress=False)
    >>> model.predict([[3], [35]]).tolist()
    [0, 1]
    """

    name = "linear"
    simplicity = 1
    is_quick = True
    takes_weights = True
    library = "scipy.optimize"

    l2: float = setting(10.0, "weight of the L2 penalty (1/C or alpha)", search=(1, 1e3), at_least=1e-12)
    warp: str = setting(
        "clip",
        "bound each column, or make it normal by its ranks",
        choices=WARPS,
        search=["clip", "ranks", "none"],
    )
    site_intercepts: bool = setting(False, SITE_INTERCEPTS, search=[False, True])

    def adapted_to(self, problem: Problem) -> Baseline:
        """Return a variant for a time to an event, very many columns or a text's words, if one applies."""
        if type(self) is Linear and isinstance(problem.target, Survival):
            return (WideCox if problem.is_wide else Cox)(**self.given())
        if type(self) is not Linear or not problem.is_wide:
            return self
        is_unwarped = self.given().get("warp", "none") == "none"  # a warp would fill in the zeros
        has_solver = isinstance(problem.target, Classification | Regression)
        variant = SparseLinear if problem.has_words and is_unwarped and has_solver else WideLinear
        return variant(**self.given())

    def draw(self, seed: int, trial: int) -> Self:
        """Return one trial's settings. The first trial without a warp has the weakest penalty.

        That trial bends an exact linear relation least.
        """
        drawn, penalties = super().draw(seed, trial), self.searches().get("l2")
        if trial == FIRST_UNWARPED_TRIAL and isinstance(penalties, Between):
            values: Json = drawn.values() | {"l2": penalties.low}
            return type(self)(**values)
        return drawn

    def fit_all(self, trials: Sequence[Self], examples: Examples, seed: int) -> list[Predictor]:
        """Fit the trials. Those with the same warp and intercepts share one path of penalties."""
        x, fitted = as_matrix(examples.x), dict[Linear, Predictor]()
        for how in {trial.warp for trial in trials}:
            warp = Warp.fit(x, how, examples.person)
            alike = [trial for trial in trials if trial.warp == how]
            settings = [(trial.l2, trial.site_intercepts) for trial in alike]
            solutions = glm.solve_all(warp(x, glm.precision_for(x)), examples, settings)
            for trial, (weight, bias, _) in zip(alike, solutions, strict=True):
                fitted[trial] = FittedLinear(weight, bias, warp)
        return [fitted[trial] for trial in trials]


class WideLinear(Linear):
    """The linear baseline for very many weak columns, which need a strong penalty and no warp."""

    l2: float = like(Linear.l2, 300.0, search=(10, 1e4))
    warp: str = like(Linear.warp, "none")
    site_intercepts: bool = like(Linear.site_intercepts, False)


class Cox(Linear):
    """Cox's model, stratified by site. Sites' follow-up differs in more ways than an intercept takes up."""

    site_intercepts: bool = like(Linear.site_intercepts, True)


class WideCox(WideLinear):
    """Cox's model for very many weak columns."""

    site_intercepts: bool = like(Linear.site_intercepts, True)


class SparseLinear(WideLinear):
    """The linear baseline on every word of a text, and not just the most frequent words."""

    takes = SPARSE
    library = "sklearn.linear_model"

    def fit_all(self, trials: Sequence[Self], examples: Examples, seed: int) -> list[Predictor]:
        """Fit each trial on the sparse rows, with scikit-learn's solvers."""
        solutions = (glm.solve_sparse(examples, trial.l2, trial.site_intercepts) for trial in trials)
        return [FittedLinear(each.weight, each.bias) for each in solutions]


class Constant(Baseline):
    """The training rows' class shares, mean, rate or Kaplan-Meier risk, whatever the input.

    A method that does not beat it has learnt nothing.

    >>> import elsewhere as ew
    >>> data = ew.read(x=[[n] for n in range(40)], y=[0] * 20 + [1] * 20, domain=["a", "b"] * 20)
    >>> model = ew.fit(data, ew.Constant(), trials=1, jobs=1, progress=False)
    >>> model.predict_proba([[3]]).tolist()
    [[0.5, 0.5]]
    """

    name = "constant"
    simplicity = 0

    def obstacles(self, problem: Problem) -> Iterator[str]:
        """Yield nothing. A constant reads no row, so it runs beside any backbone."""
        return iter(())

    def fit(self, examples: Examples, seed: int) -> "FittedLinear":
        """Return a model whose bias is the target's usual outputs."""
        bias = examples.target.usual_outputs(examples.y, examples.weight)
        return FittedLinear(np.zeros((len(bias), 0)), bias)


@dataclass(frozen=True)
class FittedLinear(Predictor):
    """A linear model, `weight @ warp(row) + bias`. A constant has a weight of no columns."""

    weight: Array
    bias: Array
    warp: Warp = UNWARPED

    kind = "linear"

    def outputs(self, x: Inputs) -> Array:
        """Return the linear function of dense or sparse rows."""
        if self.weight.size == 0:  # a constant need not read its rows
            return np.tile(self.bias, (len(x), 1))
        if isinstance(x, SparseRows):
            return np.asarray(x.matrix @ self.weight.T + self.bias)
        return np.concatenate(
            [self.warp(as_matrix(rows)) @ self.weight.T + self.bias for rows in chunks(x, 4096)]
        )

    def onnx(self, graph: "Graph", x: str) -> str:
        """Add the warp and the linear function to an ONNX graph."""
        if self.weight.size == 0:
            shape = graph("Concat", graph("Shape", x, end=1), [len(self.bias)], axis=0)
            return graph("Expand", self.bias.astype(float), shape)
        rows = self.warp.onnx(graph, graph.cast(graph("Flatten", x), np.float64))
        return graph("Add", graph("MatMul", rows, self.weight.T.astype(float)), self.bias.astype(float))

    def dump(self, attachments: Attachments) -> Json:
        """Attach the weight, the bias and the warp as one file of arrays."""
        return {
            "weights": attachments.add_arrays({"weight": self.weight, "bias": self.bias} | self.warp.arrays())
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        """Return the model that `dump` described."""
        arrays = attachments.arrays(stored["weights"])
        return cls(arrays["weight"], arrays["bias"], Warp.of_arrays(arrays))


def fitted_head(examples: Examples) -> tuple[Array, Array] | None:
    """Return the weight and bias that fine-tuning starts from, given a frozen backbone's features.

    The errors of a head that starts from nothing would distort the backbone (Kumar et al., 2022).
    """
    if (features := examples.frozen_features) is None:
        return None
    centre, spread, baseline = features.mean(0), np.sqrt(features.var(0).mean()) or 1, WideLinear()
    import_module(baseline.library)  # so that the limit on threads reaches it
    with threads(1):
        fitted = glm.solve((features - centre) / spread, examples, baseline.l2, by_site=False)
    weight = fitted.weight / spread
    return weight, fitted.bias - weight @ centre
