"""Any scikit-learn estimator or pipeline, as a learner."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import skops.io
from sklearn.base import clone, is_classifier, is_regressor

from elsewhere.core.code import code_digest
from elsewhere.core.errors import InputError, listing
from elsewhere.core.examples import ENCODED, TABLE, Examples, Predictor, as_matrix
from elsewhere.core.problem import Problem
from elsewhere.core.searches import Search
from elsewhere.core.seeds import derive, digest
from elsewhere.core.stored import Attachments
from elsewhere.core.streams import Inputs
from elsewhere.core.types import Array, Json
from elsewhere.learners.base import Learner, Run, TrialError
from elsewhere.learners.baseline import CANNOT_TUNE, OneFit

# A pipeline with one of these steps chooses or encodes columns itself, and so gets the table.
TABLE_STEPS = {"ColumnTransformer", "TableVectorizer", "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"}
LEAST_PROBABILITY = 1e-6
# Parts of common estimators that skops does not trust by itself. None of them calls other code, though a
# crafted tree can crash the process.
OWN_PARTS = (
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.tree._tree.Tree",
)


@contextmanager
def _as_a_failed_trial() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # it is the user's code, which may raise anything
        raise TrialError(f"{type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class FittedEstimator(Predictor):
    """A fitted estimator. It is stored by skops, which unpickles nothing.

    Attributes:
        order: for each class, its place among the estimator's own. Empty for a regression.
        units: the mean and scale that standardise a regression's predictions.
    """

    estimator: Any
    order: list[int]
    units: tuple[float, float]

    kind = "scikit-learn"

    def outputs(self, x: Inputs) -> Array:
        if len(x) == 0:
            return np.zeros((0, len(self.order) if len(self.order) > 2 else 1))
        with _as_a_failed_trial():
            if not self.order:
                values: Array = np.asarray(self.estimator.predict(_as_taken(x)), float).reshape(len(x), 1)
                standardised: Array = (values - self.units[0]) / self.units[1]
                return standardised
            logits = self._logits(_as_taken(x))[:, self.order]
        return np.diff(logits) if len(self.order) == 2 else logits

    def dump(self, attachments: Attachments) -> Json:
        file = attachments.add("estimator.skops", skops.io.dumps(self.estimator))
        return {"estimator": file, "order": self.order, "units": list(self.units)}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        content = attachments.files[stored["estimator"]]
        unusual = skops.io.get_untrusted_types(data=content)
        if untrusted := [name for name in unusual if name not in {*OWN_PARTS, *attachments.trusted}]:
            raise InputError(
                f"The model's estimator holds {listing(untrusted)}, which is not known to be safe to load. "
                f"If you trust the folder, open it in Python with load(path, trusted={untrusted})."
            )
        try:
            estimator = skops.io.loads(content, trusted=unusual)
        except (ImportError, AttributeError) as error:
            raise InputError(f"The model's estimator needs code that cannot be imported: {error}.") from error
        return cls(estimator, stored["order"], tuple(stored["units"]))

    def _logits(self, x: object) -> Array:
        estimator = self.estimator
        if hasattr(estimator, "predict_proba"):
            probabilities = np.asarray(estimator.predict_proba(x), float)
        elif hasattr(estimator, "decision_function"):
            margins = np.asarray(estimator.decision_function(x), float)
            return np.c_[np.zeros(len(margins)), margins] if margins.ndim == 1 else margins
        else:
            probabilities = (estimator.predict(x)[:, None] == estimator.classes_).astype(float)
        logits: Array = np.log(probabilities.clip(LEAST_PROBABILITY))
        return logits


@dataclass(frozen=True, eq=False)
class Estimator(Learner):
    """One trial of an estimator as the user has set it up. Each split fits a clone."""

    estimator: Any

    @property
    def method(self) -> Any:
        return self.estimator

    @property
    def authored(self) -> list[object]:
        return [self.estimator, *(each for each in self._parameters.values() if hasattr(each, "get_params"))]

    @cached_property
    def code(self) -> str:
        settings = {name: re.sub(r" at 0x\w+", "", repr(value)) for name, value in self._parameters.items()}
        return digest(list(map(code_digest, self.authored)), settings)

    @property
    def form(self) -> str:
        kinds = {kind.__name__ for step in self.authored for kind in type(step).__mro__}
        return TABLE if kinds & TABLE_STEPS else ENCODED

    def values(self) -> Json:
        return {}

    @property
    def weighs_classes(self) -> bool:
        return True

    def given(self) -> Json:
        return {}

    def searches(self) -> dict[str, Search]:
        return {}

    def draw(self, seed: int, trial: int) -> Self:
        return self

    def obstacles(self, problem: Problem) -> Iterator[str]:
        if problem.fine_tunes:
            yield CANNOT_TUNE
        if problem.task.classes and is_regressor(self.estimator):
            yield "is a regressor, and the target has classes. If they are amounts, add --task regression."
        if not problem.task.classes and is_classifier(self.estimator):
            yield "is a classifier, and this is a regression."

    def cost(self, n_trials: int) -> float:
        return 1 / 2

    def start(self, trials: Sequence[tuple[Self, int]], examples: Examples, seed: int, device: str) -> Run:
        return OneFit(lambda: [self._fit(examples, derive(seed, "estimator"))])

    def _fit(self, examples: Examples, seed: int) -> FittedEstimator:
        classes = examples.task.classes
        unseeded = [
            name
            for name, value in self._parameters.items()
            if name.endswith("random_state") and value is None
        ]
        with _as_a_failed_trial():
            estimator = clone(self.estimator).set_params(**dict.fromkeys(unseeded, seed))
            estimator.fit(
                _as_taken(examples.x), np.array(classes)[examples.y] if classes else examples.values
            )
            order = [list(estimator.classes_).index(label) for label in classes]
        return FittedEstimator(estimator, order, examples.units)

    @cached_property
    def _parameters(self) -> Json:
        parameters: Json = self.estimator.get_params(deep=True)
        return parameters


def _as_taken(x: Inputs | pd.DataFrame) -> object:
    return x if isinstance(x, pd.DataFrame) else as_matrix(x)
