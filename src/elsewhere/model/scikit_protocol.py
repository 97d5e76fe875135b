"""What scikit-learn's tools ask of a fitted estimator. Only they cause scikit-learn to be imported."""

import sys
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from elsewhere.core.errors import InputError
from elsewhere.core.types import Array
from elsewhere.data.schema import Schema
from elsewhere.model.pipeline import Pipeline
from elsewhere.targets import Label, Survival
from elsewhere.targets.metrics import Groups
from elsewhere.targets.survival import followed

if TYPE_CHECKING:
    from sklearn.utils import Tags

PASSING_ON = ("elsewhere.model.", "contextlib", "sklearn.frozen.")  # these only pass a call on


class ScikitProtocol:
    """Lets scikit-learn's scorers, inspections, displays and `FrozenEstimator` take a `Model`."""

    schema: Schema
    pipeline: Pipeline

    def predict(self, rows: object) -> Array:
        """Return a label or a number for each row."""
        raise NotImplementedError

    @property
    def classes_(self) -> Array:
        """Return the labels as an array, in the order of `predict_proba`'s columns."""
        if not (classes := self.pipeline.target.classes):
            raise AttributeError(f"A {self.pipeline.target.name} model has no classes_.")
        return np.asarray(pd.Series(classes).to_numpy()[order_for_the_caller(classes)])

    @property
    def feature_names_in_(self) -> Array:
        """Return the names of a table's inputs, in the order in which an array must have them."""
        if not self.schema.named_inputs:
            raise AttributeError("Only a model of a table has named inputs.")
        return np.array(self.schema.named_inputs, object)

    @property
    def n_features_in_(self) -> int:
        """Return the number of a table's inputs."""
        return len(self.feature_names_in_)

    def score(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy, R² or Harrell's C over all the rows. `evaluate` scores each domain apart."""
        from sklearn.metrics import accuracy_score, r2_score

        target, predictions = self.pipeline.target, self.predict(X)
        if not isinstance(target, Survival):
            metric = accuracy_score if target.classes else r2_score
            return float(metric(y, predictions, sample_weight=sample_weight))
        if (times := as_followed(y)) is None:
            raise InputError(
                "For a time to an event, y needs two fields, as in scikit-survival: event and time."
            )
        rows = Groups(
            np.zeros(len(times), int), 1, None if sample_weight is None else np.asarray(sample_weight)
        )
        return float(target.metric("c-index").by_group(times, predictions[:, None], target, rows)[0])

    def fit(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse, since a cross-validation that did not train again would score the training rows."""
        raise InputError(
            "This model is trained already. To keep it as it is, wrap it in sklearn.frozen.FrozenEstimator. "
            "To train within scikit-learn, use ew.Classifier or ew.Regressor."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        has_classes = bool(self.pipeline.target.classes)
        return Tags(
            estimator_type="classifier" if has_classes else "regressor",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags() if has_classes else None,
            regressor_tags=None if has_classes else RegressorTags(),
            input_tags=InputTags(allow_nan=True, string=True, categorical=True),
        )


def as_followed(y: object) -> Array | None:
    """Return times to an event from scikit-survival's structured array, or None if `y` is no such array."""
    if not (isinstance(y, np.ndarray) and (names := y.dtype.names)):
        return None
    if len(names) != 2 or y.dtype[0].kind != "b":
        raise InputError(
            "A structured y must have two fields: the event as True or False, and then the time."
        )
    return followed(y[names[1]], y[names[0]])


def order_for_the_caller(classes: Sequence[Label]) -> Array:
    """Return the places of the classes: in the model's own order, or sorted if scikit-learn is asking.

    Its metrics take the columns of probabilities for those of the sorted labels, whatever `classes_` says.
    They would score `low, mid, high` wrongly, and in silence.
    """
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    caller = next((name for name in modules if not name.startswith(PASSING_ON)), "")
    return np.argsort(np.array(classes)) if caller.startswith("sklearn.") else np.arange(len(classes))
