"""Any scikit-learn estimator or pipeline, as a learner.

scikit-learn and skops are imported where they are used, so that loading another kind of model is quick.
"""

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

from elsewhere.core.errors import InputError, listing
from elsewhere.core.inputs import Inputs, as_matrix
from elsewhere.core.phrasing import option
from elsewhere.core.reproducibility import derive, digest
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.core.user_code import PREFIX, code_digest
from elsewhere.features.examples import ENCODED, TABLE, Examples, Problem
from elsewhere.learners.baseline import Linked, OneFit, usual_obstacles
from elsewhere.learners.learner import Learner, Predictor, Run, TrialError
from elsewhere.targets import Classification, Count, Regression, Survival

# A pipeline with one of these steps chooses or encodes columns itself, and so gets the table.
TABLE_STEPS = {"ColumnTransformer", "TableVectorizer", "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"}
LEAST_PROBABILITY = 1e-6
HAZARDS = "predict_cumulative_hazard_function"  # the method by which scikit-survival's estimators give risks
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


@dataclass(frozen=True, eq=False)
class Estimator(Learner):
    """One trial of an estimator as the user has set it up. Each split fits a clone."""

    estimator: Any

    @property
    def method(self) -> Any:
        """Return the user's estimator."""
        return self.estimator

    @property
    def authored(self) -> list[object]:
        """Return the estimator, and every estimator inside it."""
        return [self.estimator, *(each for each in self._parameters.values() if hasattr(each, "get_params"))]

    @cached_property
    def code(self) -> str:
        """Return a digest of the estimators' code and of all their parameters."""
        settings = {name: re.sub(r" at 0x\w+", "", repr(value)) for name, value in self._parameters.items()}
        return digest(list(map(code_digest, self.authored)), settings)

    @property
    def form(self) -> str:
        """Return `table` for a pipeline that chooses or encodes columns itself, and else `encoded`."""
        return TABLE if _kinds(self.authored) & TABLE_STEPS else ENCODED

    @property
    def weighs_classes(self) -> bool:
        """Return True, since any estimator may have class weights or costs."""
        return True

    def obstacles(self, problem: Problem) -> Iterator[str]:
        """Yield each reason why the estimator cannot be run, or its model could not be loaded again."""
        from sklearn.base import is_classifier, is_regressor

        yield from usual_obstacles(problem, not problem.has_weights or bool(_weight_argument(self.estimator)))
        are_classes = isinstance(problem.target, Classification)
        if are_classes and is_regressor(self.estimator):
            remedy = option("task", "regression")
            yield f"is a regressor, and the target has classes. If they are amounts, add {remedy}."
        if not are_classes and is_classifier(self.estimator):
            yield f"is a classifier, and this is a {problem.target.name}."
        knows_censoring = hasattr(self.estimator, HAZARDS)
        if isinstance(problem.target, Survival) and not knows_censoring:
            yield f"cannot learn from censored times. Give one of scikit-survival's that has {HAZARDS}."
        if knows_censoring and not isinstance(problem.target, Survival):
            yield f"is for a time to an event. Name the column of events with {option('event')}."
        if (
            isinstance(problem.target, Count)
            and problem.target.has_exposure
            and not _weight_argument(self.estimator)
        ):
            yield "cannot take a weight for each row, which is how it would learn of a count's exposure."
        if _kinds(_wrapped(self.estimator)) & OWN_THRESHOLDS:
            yield (
                "has a threshold of its own, which a model of probabilities would lose. Give the estimator "
                f"without it, and the threshold as {option('threshold', 0.3)} or "
                f"{option('threshold', 'sensitivity=0.9')}."
            )
        if fault := _fault_in_storing(self.estimator):
            yield (
                f"could not be loaded once it is saved ({fault}). In place of a lambda or a local function "
                "or class, use one that is defined at the top of a module."
            )

    def cost(self, n_trials: int) -> float:
        """Return half of a small network's time, for want of a better guess."""
        return 1 / 2

    def start(self, trials: Sequence[tuple[Self, int]], examples: Examples, seed: int, device: str) -> Run:
        """Return a run whose only step fits a clone."""
        return OneFit(lambda: [self._fit(examples, derive(seed, "estimator"))])

    def _fit(self, examples: Examples, seed: int) -> Predictor:
        """Fit a clone on the labels or values as they were read, with a seed wherever it has none."""
        from sklearn.base import clone

        target, parameters, y, weight = examples.target, self._parameters, examples.values, examples.weight
        if isinstance(target, Classification):
            y = np.array(target.classes)[examples.y]
        elif isinstance(target, Count) and y is not None:  # rates weighted by exposure have Poisson's loss
            y, weight = target.numbers(y), examples.weighted(y["exposure"]) if target.has_exposure else weight
        seeds = {key: seed for key in parameters if key.endswith("random_state") and parameters[key] is None}
        with _as_a_failed_trial():
            estimator, weights = clone(self.estimator).set_params(**seeds), {}
            if weight is not None:
                weights[_weight_argument(estimator) or "sample_weight"] = weight
            estimator.fit(_as_taken(examples.x), y, **weights)
            order = [list(estimator.classes_).index(label) for label in target.classes]
        if isinstance(target, Survival):
            fitted = FittedEstimator(estimator, order, (0.0, target.hazards[0]), horizon=target.horizons[0])
            return Linked(fitted, target)
        usual = target.mean if isinstance(target, Count) else 1.0
        units = (target.mean, target.scale) if isinstance(target, Regression) else (0.0, usual)
        return Linked.around(FittedEstimator(estimator, order, units), target)

    @cached_property
    def _parameters(self) -> Json:
        parameters: Json = self.estimator.get_params(deep=True)
        return parameters


@dataclass(frozen=True)
class FittedEstimator(Predictor):
    """A fitted estimator. It is stored by skops, which unpickles nothing.

    Attributes:
        order: for each class, its place among the estimator's own. Empty for a regression.
        units: the mean and scale that standardise a regression's predictions, a rate or a hazard.
        keeps_labels: whether the likeliest class is always the one that the estimator's `predict` gives.
        horizon: the time at which a survival model's cumulative hazard is read.
    """

    estimator: Any
    order: list[int]
    units: tuple[float, float]
    keeps_labels: bool = True
    horizon: float | None = None

    kind = "scikit-learn"

    def outputs(self, x: Inputs) -> Array:
        """Return logits in the target's order of classes, or standardised values."""
        if len(x) == 0:
            return np.zeros((0, len(self.order) if len(self.order) > 2 else 1))
        with _as_a_failed_trial():
            if not self.order:
                values: Array = np.asarray(self._values(_as_taken(x)), float).reshape(len(x), 1)
                standardised: Array = (values - self.units[0]) / self.units[1]
                return standardised
            rows = _as_taken(x)
            logits = self._logits(rows)
            if self.keeps_labels:
                logits = _led_by(self._own_labels(rows), logits)
        return np.diff(logits[:, self.order]) if len(self.order) == 2 else logits[:, self.order]

    def dump(self, attachments: Attachments) -> Json:
        """Return the entry in `model.json`, and attach the estimator in skops's format."""
        import skops.io

        file = attachments.add("estimator.skops", skops.io.dumps(self.estimator))
        return {
            "estimator": file,
            "order": self.order,
            "units": list(self.units),
            "keeps_labels": self.keeps_labels,
        } | ({} if self.horizon is None else {"horizon": self.horizon})

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        """Return the stored estimator, unless it holds a type that is not trusted."""
        import skops.io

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
        return cls(
            estimator, stored["order"], tuple(stored["units"]), stored["keeps_labels"], stored.get("horizon")
        )

    def _values(self, x: object) -> object:
        """Return each row's value, or its cumulative hazard at the horizon or the last time before it."""
        if self.horizon is None:
            return self.estimator.predict(x)
        return [
            hazard(np.clip(self.horizon, *hazard.domain)) for hazard in getattr(self.estimator, HAZARDS)(x)
        ]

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


@contextmanager
def _as_a_failed_trial() -> Iterator[None]:
    """Turn whatever the user's estimator raises into a `TrialError`."""
    try:
        yield
    except Exception as error:  # it is the user's code, which may raise anything
        raise TrialError(f"{type(error).__name__}: {error}") from error


def _weight_argument(estimator: Any) -> str | None:
    """Return the argument of `fit` that takes the rows' weights, if any. A pipeline's last step gets them."""
    from sklearn.utils.validation import has_fit_parameter

    if "Pipeline" in _kinds([estimator]):
        name, last = estimator.steps[-1]
        return (argument := _weight_argument(last)) and f"{name}__{argument}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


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
    import skops.io

    try:
        content = skops.io.dumps(estimator)
        skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
    except Exception as error:  # it is the user's code, which may raise anything
        return f"{type(error).__name__}: {error}"
    return None
