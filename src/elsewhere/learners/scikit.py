"""Any scikit-learn estimator or pipeline, as a learner."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd
import skops.io
from sklearn.base import clone, is_classifier, is_regressor

from elsewhere.core.errors import InputError, listing
from elsewhere.core.inputs import Inputs, as_matrix
from elsewhere.core.seeds import derive, digest
from elsewhere.core.settings import Search
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.core.user_code import PREFIX, code_digest
from elsewhere.features.examples import ENCODED, TABLE, Examples, Predictor, Problem
from elsewhere.learners.learner import CANNOT_TUNE, Learner, OneFit, Run, TrialError

# A pipeline with one of these steps chooses or encodes columns itself, and so gets the table.
TABLE_STEPS = {"ColumnTransformer", "TableVectorizer", "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"}
LEAST_PROBABILITY = 1e-6
LEAST_LEAD = 1e-3  # of the logit of an estimator's own label over the others
OWN_THRESHOLDS = {"FixedThresholdClassifier", "TunedThresholdClassifierCV"}
# Where a pipeline, a search or another wrapper keeps the estimator that makes its predictions.
WRAPPED = (
    "_final_estimator",
    "best_estimator_",
    "final_estimator_",
    "estimator_",
    "final_estimator",
    "estimator",
)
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
        keeps_labels: whether the likeliest class is always the one that the estimator's `predict` gives.
    """

    estimator: Any
    order: list[int]
    units: tuple[float, float]
    keeps_labels: bool = True

    kind = "scikit-learn"

    def outputs(self, x: Inputs) -> Array:
        if len(x) == 0:
            return np.zeros((0, len(self.order) if len(self.order) > 2 else 1))
        with _as_a_failed_trial():
            if not self.order:
                values: Array = np.asarray(self.estimator.predict(_as_taken(x)), float).reshape(len(x), 1)
                standardised: Array = (values - self.units[0]) / self.units[1]
                return standardised
            rows = _as_taken(x)
            logits = self._logits(rows)
            if self.keeps_labels:
                logits = _led_by(self._own_labels(rows), logits)
        return np.diff(logits[:, self.order]) if len(self.order) == 2 else logits[:, self.order]

    def dump(self, attachments: Attachments) -> Json:
        file = attachments.add("estimator.skops", skops.io.dumps(self.estimator))
        return {
            "estimator": file,
            "order": self.order,
            "units": list(self.units),
            "keeps_labels": self.keeps_labels,
        }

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
            _import_users_files(unusual)
            estimator = skops.io.loads(content, trusted=unusual)
        except (ImportError, AttributeError) as error:
            raise InputError(f"The model's estimator needs code that cannot be imported: {error}.") from error
        return cls(estimator, stored["order"], tuple(stored["units"]), stored["keeps_labels"])

    def _own_labels(self, x: object) -> Array:
        """Return a mask `[rows, classes]` of the labels that the estimator predicts."""
        mask: Array = np.reshape(self.estimator.predict(x), (-1, 1)) == np.asarray(self.estimator.classes_)
        return mask

    def _logits(self, x: object) -> Array:
        """Return logits `[rows, classes]` from the estimator's probabilities, margins or labels."""
        estimator = self.estimator
        if hasattr(estimator, "predict_proba"):
            probabilities = np.asarray(estimator.predict_proba(x), float)
        elif hasattr(estimator, "decision_function"):
            margins = np.asarray(estimator.decision_function(x), float)
            if margins.ndim == 1:
                return np.asarray(np.c_[np.zeros(len(margins)), margins])
            fitted = [each for each in _wrapped(estimator) if hasattr(each, "classes_")]
            is_pairwise = getattr(fitted[-1], "decision_function_shape", None) == "ovo"
            return _of_pairs(margins, len(self.order)) if is_pairwise and self.keeps_labels else margins
        else:
            probabilities = self._own_labels(x).astype(float)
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
        return TABLE if _kinds(self.authored) & TABLE_STEPS else ENCODED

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
        """Yield each reason why the estimator cannot be run, or its model could not be loaded again."""
        if problem.fine_tunes:
            yield CANNOT_TUNE
        if problem.target.classes and is_regressor(self.estimator):
            yield "is a regressor, and the target has classes. If they are amounts, add --task regression."
        if not problem.target.classes and is_classifier(self.estimator):
            yield "is a classifier, and this is a regression."
        if _kinds(_wrapped(self.estimator)) & OWN_THRESHOLDS:
            yield (
                "has a threshold of its own, which a model of probabilities would lose. Give the estimator "
                "without it, and the threshold as threshold=0.3 or threshold='sensitivity=0.9' (--threshold)."
            )
        if fault := _fault_in_storing(self.estimator):
            yield (
                f"could not be loaded once it is saved ({fault}). In place of a lambda or a local function "
                "or class, use one that is defined at the top of a module."
            )

    def cost(self, n_trials: int) -> float:
        return 1 / 2

    def start(self, trials: Sequence[tuple[Self, int]], examples: Examples, seed: int, device: str) -> Run:
        return OneFit(lambda: [self._fit(examples, derive(seed, "estimator"))])

    def _fit(self, examples: Examples, seed: int) -> FittedEstimator:
        classes = examples.target.classes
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
        return FittedEstimator(estimator, order, (examples.target.mean, examples.target.scale))

    @cached_property
    def _parameters(self) -> Json:
        parameters: Json = self.estimator.get_params(deep=True)
        return parameters


def _as_taken(x: Inputs | pd.DataFrame) -> object:
    return x if isinstance(x, pd.DataFrame) else as_matrix(x)


def _kinds(estimators: Sequence[object]) -> set[str]:
    """Return the names of the estimators' classes, and of the classes that those derive from."""
    return {kind.__name__ for each in estimators for kind in type(each).__mro__}


def _wrapped(estimator: object) -> list[object]:
    """Return the estimator, the one that it hands its predictions to, and so on to the innermost."""
    inner = (getattr(estimator, name, None) for name in WRAPPED)
    found = next((each for each in inner if hasattr(each, "get_params")), None)
    return [estimator] if found is None else [estimator, *_wrapped(found)]


def _of_pairs(margins: Array, n_classes: int) -> Array:
    """Return the logits whose differences are closest to the margins of every pair of classes."""
    classes = np.eye(n_classes)
    logits: Array = margins @ [first - second for first, second in combinations(classes, 2)] / n_classes
    return logits


def _led_by(is_label: Array, logits: Array) -> Array:
    """Return the logits, with each row's label raised just above the other classes where it is not ahead.

    An estimator's `predict` may break ties, count votes or weigh costs. A label that was further behind
    gets a smaller lead, so that the rows keep their ranks.

    >>> _led_by(np.array([[True, False], [True, False]]), np.array([[2.0, 0], [0, 1]])).tolist()
    [[2.0, 0.0], [1.0005, 1.0]]
    """
    rival = np.where(is_label, -np.inf, logits).max(1, keepdims=True)
    return np.where(is_label & (logits <= rival), rival + LEAST_LEAD / (1 + abs(rival - logits)), logits)


def _import_users_files(trusted: Sequence[str]) -> None:
    """Import each file that was given as `mine.py:pipeline`, under the name that the stored parts know."""
    for module in {name.partition(".")[0] for name in trusted} - sys.modules.keys():
        if module.startswith(PREFIX) and find_spec(module) is None:
            sys.modules[module] = import_module(module.removeprefix(PREFIX))


def _fault_in_storing(estimator: object) -> str | None:
    """Store the estimator and load it again, and return the error if that fails."""
    try:
        content = skops.io.dumps(estimator)
        skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
    except Exception as error:  # it is the user's code, which may raise anything
        return f"{type(error).__name__}: {error}"
    return None
