"""The constant and linear baselines."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.examples import Examples, Predictor, as_matrix
from elsewhere.core.problem import Problem
from elsewhere.core.settings import setting
from elsewhere.core.stored import Attachments
from elsewhere.core.streams import Inputs, chunks
from elsewhere.core.threads import threads
from elsewhere.core.types import Array, Json
from elsewhere.learners.baseline import Baseline

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph


@dataclass(frozen=True)
class FittedLinear(Predictor):
    """`weight @ row + bias`. A constant has a weight of no columns."""

    weight: Array
    bias: Array

    kind = "linear"

    def outputs(self, x: Inputs) -> Array:
        if self.weight.size == 0:  # a constant need not read its rows
            return np.tile(self.bias, (len(x), 1))
        return np.concatenate([as_matrix(rows) @ self.weight.T + self.bias for rows in chunks(x, 4096)])

    def onnx(self, graph: "Graph", x: str) -> str:
        if self.weight.size == 0:
            shape = graph("Concat", graph("Shape", x, end=1), [len(self.bias)], axis=0)
            return graph("Expand", self.bias.astype(float), shape)
        rows = graph.cast(graph("Flatten", x), np.float64)
        return graph("Add", graph("MatMul", rows, self.weight.T.astype(float)), self.bias.astype(float))

    def dump(self, attachments: Attachments) -> Json:
        return {"weights": attachments.add_arrays({"weight": self.weight, "bias": self.bias})}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        arrays = attachments.arrays(stored["weights"])
        return cls(arrays["weight"], arrays["bias"])


class Constant(Baseline):
    """The training rows' class shares or mean, whatever the input.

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
        return iter(())  # it reads no row, so it runs beside any backbone

    def fit(self, examples: Examples, seed: int) -> FittedLinear:
        if examples.task.classes:
            log_counts = np.log(np.bincount(examples.y))
            bias = np.diff(log_counts) if len(log_counts) == 2 else log_counts
        else:
            bias = examples.y.mean(keepdims=True, dtype=np.float64)
        return FittedLinear(np.zeros((len(bias), 0)), bias)


class Linear(Baseline):
    """Logistic or ridge regression.

    On few rows or few domains it is often the best model there is.

    >>> import elsewhere as ew
    >>> data = ew.read(x=[[n] for n in range(40)], y=[0] * 20 + [1] * 20, domain=["a", "b"] * 20)
    >>> model = ew.fit(data, ew.Linear(l2=0.1), trials=1, jobs=1, progress=False)
    >>> model.predict([[3], [35]]).tolist()
    [0, 1]
    """

    name = "linear"
    simplicity = 1

    l2: float = setting(1.0, "weight of the L2 penalty (1/C or alpha)", search=(1e-2, 1e3), at_least=1e-12)

    def adapted_to(self, problem: Problem) -> Baseline:
        return WideLinear(**self.given()) if problem.is_wide and type(self) is Linear else self

    def import_library(self) -> None:
        import_module("sklearn.linear_model")

    def fit(self, examples: Examples, seed: int) -> FittedLinear:
        # Imported here, so that predicting need not wait for scikit-learn.
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression, Ridge

        model = LogisticRegression(max_iter=1000) if examples.task.classes else Ridge()
        # Before scikit-learn 1.10, logistic regression takes only the inverse.
        model.set_params(**{"alpha": self.l2} if "alpha" in model.get_params() else {"C": 1 / self.l2})
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # validation judges it
            model.fit(as_matrix(examples.x).astype(np.float64), examples.y)
        weight = np.ascontiguousarray(np.atleast_2d(model.coef_))  # as it is stored, so that it rounds alike
        return FittedLinear(weight, np.atleast_1d(model.intercept_))


class WideLinear(Linear):
    l2: float = setting(300.0, "weight of the L2 penalty (1/C or alpha)", search=(10, 1e4), at_least=1e-12)


def with_fitted_head(examples: Examples, features: Array) -> Examples:
    """Examples for fine-tuning, with a linear head that is fitted on the frozen backbone's `features`.

    The errors of a head that starts from nothing would distort the backbone (Kumar et al., 2022).
    """
    if len(examples.task.classes) == 1:
        return examples
    centre, spread, baseline = features.mean(0), np.sqrt(features.var(0).mean()) or 1, WideLinear()
    baseline.import_library()
    with threads(1):
        fitted = baseline.fit(replace(examples, x=(features - centre) / spread), 0)
    weight = fitted.weight / spread
    return replace(examples, head=(weight, fitted.bias - weight @ centre))
