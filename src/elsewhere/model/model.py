"""A model that predicts from raw rows."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.files import as_path
from elsewhere.core.metrics import metric_for
from elsewhere.core.stored import Attachments
from elsewhere.core.task import Label, decide
from elsewhere.core.text import printable
from elsewhere.core.types import AnyPath, Array, Json
from elsewhere.data import subgroups
from elsewhere.data.dataset import Data
from elsewhere.data.labels import as_yes_or_no, encode_targets
from elsewhere.data.schema import Schema
from elsewhere.features.doubts import doubts
from elsewhere.features.intake import Intake, NewRows, intake_for
from elsewhere.features.intake.images import labelled_images
from elsewhere.io.tables import Table
from elsewhere.model.evaluation import scores_of
from elsewhere.model.labelled import Labelled
from elsewhere.model.pipeline import Pipeline
from elsewhere.model.storage import read_folder, write_folder

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, repr=False)
class Model:
    """A trained model with its preprocessing, as `fit`, `compare` and `load` give it.

    Its methods take rows as a data frame, an array, one dict or a list of them, a path or `Data`. A model of
    image files takes a folder, a file, a list of files or Pillow images, or a table of paths.

    A model of `arm` or `mtl` adapts to all the rows of a call, or to each domain's if they tell theirs.

    >>> import elsewhere as ew, pandas as pd
    >>> table = pd.DataFrame({"site": list("ab") * 20, "dose": range(40), "ill": ["no"] * 20 + ["yes"] * 20})
    >>> model = ew.fit(table, "linear", target="ill", domain="site", trials=1, jobs=1, progress=False)
    >>> model.predict([{"dose": 3}, {"dose": 35}]).tolist()
    ['no', 'yes']

    Attributes:
        about: the method, settings, metric and domains that it was trained with.
    """

    schema: Schema
    pipeline: Pipeline
    about: Json

    def __repr__(self) -> str:
        return f"<Model {self.about['method']}: {self.pipeline.task.name} of {printable(self.schema.target)}>"

    @property
    def classes(self) -> tuple[Label, ...]:
        """The labels, in the order of `predict_proba`'s columns. Empty for a regression."""
        return self.pipeline.task.classes

    @property
    def adapts(self) -> bool:
        """Whether a row's prediction depends on the other rows of its domain."""
        return any(member.predictor.adapts for member in self.pipeline.members)

    @cached_property
    def intake(self) -> Intake:
        return intake_for(self.schema)

    def predict(self, rows: object) -> Array:
        """A label as it was written in the training data, or a number, for each row."""
        return self._labels(self._predictions(rows))

    def predict_proba(self, rows: object) -> Array:
        """Probabilities `[rows, classes]`."""
        if not self.classes:
            raise InputError("A regression model has no probabilities. Use predict.")
        return self._predictions(rows)

    def predict_frame(self, rows: object) -> pd.DataFrame:
        """The columns `prediction` and `probability_<label>`, with the index of a frame of rows.

        For images, a first column names the `file`.
        """
        index = rows.index if isinstance(rows, pd.DataFrame) else None
        new = self._read(rows)
        predictions = self._predictions(new, rows.domain if isinstance(rows, Data) else None)
        columns = {f"probability_{label}": predictions[:, place] for place, label in enumerate(self.classes)}
        return pd.DataFrame({**new.names, "prediction": self._labels(predictions), **columns}, index=index)

    def evaluate(
        self,
        rows: object,
        *,
        metric: str | None = None,
        target: str | None = None,
        domain: str | None = None,
        by: str | Sequence[str] = (),
    ) -> pd.DataFrame:
        """Score labelled rows in each domain.

        The metric and the target and domain columns default to those of training. A table with no domain
        column is one domain. The result has the metric, the number of `rows` that had a target, whether the
        model was `trained_on` the domain, and the `low` and `high` ends of the score's 95% interval.

        With columns to go `by`, each of their subgroups has a line, indexed by domain, column and subgroup.
        """
        return self.score_domains(
            self._labelled(rows, target, domain, [by] if isinstance(by, str) else by), metric
        )

    def score_domains(self, given: Labelled, metric: str | None) -> pd.DataFrame:
        """`evaluate`, for rows whose targets and domains are already apart."""
        x, targets, task = given.rows, given.targets, self.pipeline.task
        score = metric_for(task, metric or self.about["metric"])
        marks = self.schema.marks_of(self.schema.target)
        if self.schema.positives and not (isinstance(x, Data) and x.schema.positives):
            targets = as_yes_or_no(targets, marks, self.schema.positives)
        y, labelled = encode_targets(targets, marks, task)
        if not labelled.any():
            raise InputError(f"No row has a value for the target {targets.name!r}.")
        predictions = self._predictions(x, pd.factorize(given.domains)[0])
        return scores_of(given, y, labelled, predictions, task, score, self.about["domains"])

    def save(self, folder: AnyPath) -> None:
        """Write the model to a new or empty folder."""
        self.write(as_path(folder), replace=False)

    def write(self, folder: Path, replace: bool) -> None:
        """`save`, which for a run folder may `replace` the model that is there."""
        attachments = Attachments()
        description = {"about": self.about, "schema": self.schema.dump(), **self.pipeline.dump(attachments)}
        write_folder(folder, description, attachments, replace)

    def export(self, path: AnyPath) -> Json:
        """Write a new ONNX file, preprocessing included, and return the description of its inputs."""
        from elsewhere.model.export import export

        return export(self.pipeline, self.schema, self.about, as_path(path))

    def _read(self, rows: object) -> NewRows:
        return rows if isinstance(rows, NewRows) else self.intake.read(rows, all_columns=self.adapts)

    def _predictions(self, rows: object, domain: Array | None = None) -> Array:
        if domain is None and isinstance(rows, Data):
            domain = rows.domain
        new, sites = self._read(rows), domain
        if domain is None and (table := new.table) is not None:
            if len(table.parts) > 1:
                sites = pd.factorize(table.files)[0]
            if self.adapts and (name := self.schema.domain_among(table.names)):
                domain = pd.factorize(table.column(name))[0]
        for doubt in doubts(self.pipeline.preprocessor.featurizers, new.columns, sites):
            warnings.warn(doubt, stacklevel=3)
        return self.pipeline.predictions(new.columns, domain)

    def _labels(self, predictions: Array) -> Array:
        return pd.Series(self.classes).to_numpy()[decide(predictions)] if self.classes else predictions

    def _labelled(self, rows: object, target: str | None, domain: str | None, by: Sequence[str]) -> Labelled:
        is_path = isinstance(rows, str | os.PathLike)
        if isinstance(rows, str | os.PathLike) and self.intake.is_labelled_folder(as_path(rows)):
            subgroups.refuse(by)
            return Labelled(*labelled_images([as_path(rows)], self.classes))
        if isinstance(rows, Data):
            if target or domain:
                raise InputError("Data already has its target and domain. Name them only for a table.")
            return Labelled.of_data(rows, by)
        if not isinstance(table := self.intake.cells(rows, all_columns=True), Table):
            raise InputError("To evaluate on arrays, pass read(path) or read(x=, y=, domain=).")
        given = Labelled.of_table(
            table, self.schema, self.pipeline.task, self.about["domains"], target, domain, by
        )
        if is_path and len(table.parts) == 1 and not (domain or self.schema.domain_among(table.names)):
            return given._replace(domains=pd.Series("all", given.targets.index))
        return given


def load(folder: AnyPath, *, encoder: "nn.Module | None" = None, trusted: Sequence[str] = ()) -> Model:
    """Open a model that was saved, ready to predict.

    Args:
        folder: a model's folder, or a run folder, as written by this release or an earlier one.
        encoder: your own network, if the model was trained with one. Its weights are in the folder, but
            its code is not.
        trusted: the types and functions from outside scikit-learn that a saved estimator of yours may use,
            by their full names. A refusal lists them.

    >>> import elsewhere as ew, pandas as pd, tempfile
    >>> table = pd.DataFrame({"site": list("ab") * 20, "dose": range(40), "ill": ["no"] * 20 + ["yes"] * 20})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ew.fit(table, "constant", target="ill", domain="site", jobs=1, progress=False).save(folder)
    ...     ew.load(folder)
    <Model constant: classification of ill>
    """
    try:
        stored, attachments = read_folder(as_path(folder))
        attachments.encoder, attachments.trusted = encoder, trusted
        return Model(Schema.restore(stored["schema"]), Pipeline.restore(stored, attachments), stored["about"])
    except (KeyError, TypeError) as error:
        raise InputError(f"The model in {folder} is damaged: {error!r}.") from error
