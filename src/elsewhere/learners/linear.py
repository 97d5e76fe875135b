"""The constant and linear baselines."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from elsewhere.core.examples import WEIGHTS_FILE, Examples
from elsewhere.core.settings import setting
from elsewhere.core.streams import Inputs, chunks
from elsewhere.core.types import Array, Json
from elsewhere.learners.base import Baseline, as_matrix


@dataclass(frozen=True)
class FittedLinear:
    weight: Array
    bias: Array

    def outputs(self, x: Inputs) -> Array:
        if self.weight.size == 0:  # a constant need not read its rows
            return np.tile(self.bias, (len(x), 1))
        return np.concatenate([as_matrix(rows) @ self.weight.T + self.bias for rows in chunks(x, 4096)])

    def save(self, folder: Path) -> Json:
        weights = {"weight": np.ascontiguousarray(self.weight), "bias": self.bias}
        (folder / WEIGHTS_FILE).write_bytes(safetensors.numpy.save(weights))
        return {"kind": "linear"}

    @classmethod
    def load(cls, files: Mapping[str, bytes]) -> Self:
        return cls(**safetensors.numpy.load(files[WEIGHTS_FILE]))


class Constant(Baseline):
    """The training rows' class shares or mean, whatever the input."""

    name = "constant"

    def fit(self, examples: Examples, seed: int) -> FittedLinear:
        if examples.task.classes:
            log_counts = np.log(np.bincount(examples.y))
            bias = np.diff(log_counts) if len(log_counts) == 2 else log_counts
        else:
            bias = examples.y.mean(keepdims=True, dtype=np.float64)
        return FittedLinear(np.zeros((len(bias), 0)), bias)


class Linear(Baseline):
    """Logistic or ridge regression."""

    name = "linear"

    l2: float = setting(1.0, "weight of the L2 penalty (1/C or alpha)", search=(1e-2, 1e3), at_least=1e-12)

    def for_wide_rows(self) -> Baseline:
        return WideLinear(**self.given()) if type(self) is Linear else self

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
