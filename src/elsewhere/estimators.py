"""scikit-learn estimators."""

import secrets
import time
from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from elsewhere.core.errors import InputError
from elsewhere.core.types import Array
from elsewhere.data import cells
from elsewhere.data.reading import as_rows, from_arrays
from elsewhere.study.candidates import AnyMethod
from elsewhere.study.executors import open_executor
from elsewhere.study.plan import Plan
from elsewhere.study.runner import Runner
from elsewhere.study.store import open_scratch


class _Estimator(BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[str]

    def __init__(
        self,
        method: AnyMethod = "iib",
        *,
        metric: str | None = None,
        selection: str | None = "training-domain",
        trials: int = 1,
        steps: int | None = None,
        settings: Mapping[str, object] | None = None,
        encoder: str | nn.Module | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.method = method
        self.metric = metric
        self.selection = selection
        self.trials = trials
        self.steps = steps
        self.settings = settings
        self.encoder = encoder
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike | pd.DataFrame, y: ArrayLike, domains: ArrayLike | None = None) -> Self:
        """Fit as `elsewhere.fit` does. Without `domains`, all rows are one domain."""
        rows = as_rows(X)
        data = from_arrays(rows, y, np.zeros(len(rows)) if domains is None else domains, task=self._task)
        if len(data) < len(rows):
            raise InputError(
                f'y is NaN, or a mark such as "NA", in {len(rows) - len(data)} rows. Remove or rename them.'
            )
        plan = Plan.of(
            data,
            methods=[self.method],
            metric=self.metric,
            selection=self.selection,
            test_domains=None,
            trials=self.trials,
            seed=secrets.randbits(32) if self.random_state is None else self.random_state,
            steps=self.steps,
            settings=self.settings,
            encoder=self.encoder,
        )
        with open_executor(plan, self.n_jobs or 1, self.device) as executor, open_scratch(plan) as folder:
            self.model_ = Runner(plan, folder, executor, progress=False, began=time.monotonic()).fit()
        self.n_features_in_ = rows.shape[1]
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A method of `elsewhere` as a scikit-learn classifier. `model_` is the fitted `Model`.

    It runs one trial by default, leaving any search to scikit-learn.
    """

    _task = "classification"

    def fit(self, X: ArrayLike | pd.DataFrame, y: ArrayLike, domains: ArrayLike | None = None) -> Self:
        super().fit(X, y, domains)
        # scikit-learn's metrics expect the labels in y's own type and sorted its way.
        written = pd.Series(np.ravel(y)).drop_duplicates()
        by_key = dict(zip(map(cells.key, written), written, strict=True))
        labels = np.array([by_key[cells.key(label)] for label in self.model_.classes])
        self._order = labels.argsort()
        self.classes_ = labels[self._order]
        return self

    def predict_proba(self, X: ArrayLike | pd.DataFrame) -> Array:
        check_is_fitted(self)
        return self.model_.predict_proba(X)[:, self._order]

    def predict(self, X: ArrayLike | pd.DataFrame) -> Array:
        likeliest = self.predict_proba(X).argmax(1)
        labels: Array = self.classes_[likeliest]
        return labels


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A method of `elsewhere` as a scikit-learn regressor. See `Classifier`."""

    _task = "regression"

    def predict(self, X: ArrayLike | pd.DataFrame) -> Array:
        check_is_fitted(self)
        return self.model_.predict(X)
