"""A model that predicts from raw rows."""

import os
import warnings
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.examples import Predictor, adapts, by_domain
from elsewhere.core.files import as_path
from elsewhere.core.metrics import metric_for
from elsewhere.core.task import Label
from elsewhere.core.text import printable
from elsewhere.core.types import AnyPath, Array, Json
from elsewhere.data.dataset import Data
from elsewhere.data.labels import as_yes_or_no, encode_domains, encode_targets
from elsewhere.data.preprocessing import Preprocessor
from elsewhere.data.schema import Rows, Schema
from elsewhere.io.cells import casefold_key, key
from elsewhere.io.folders import FILE
from elsewhere.io.tables import Table
from elsewhere.model.inputs import Labelled, as_cells
from elsewhere.model.pictures import file_names, image_sources, labelled_images, listing_faults
from elsewhere.model.storage import read_folder, write_folder

if TYPE_CHECKING:
    from torch import nn

    from elsewhere.features.vision.embedder import Embedder


@dataclass(frozen=True, repr=False)
class Model:
    """Its methods take rows as a data frame, an array, one dict or a list of them, a path or `Data`.

    A model of image files takes a folder, a file, a list of files or Pillow images, or a table of paths.

    A model of `arm` or `mtl` adapts to all the rows of a call, or to each domain's if they tell theirs.

    Attributes:
        about: the method, settings, metric and domains that it was trained with.
    """

    schema: Schema
    preprocessor: Preprocessor
    predictor: Predictor
    about: Json
    lens: "Embedder | None" = None

    def __repr__(self) -> str:
        target = printable(self.schema.target)
        return f"<Model {self.about['method']}: {self.preprocessor.task.name} of {target}>"

    @property
    def classes(self) -> tuple[Label, ...]:
        """The labels, in the order of `predict_proba`'s columns. Empty for a regression."""
        return self.preprocessor.task.classes

    def predict(self, rows: object) -> Array:
        """A label as it was written in the training data, or a number, for each row."""
        return self._decide(self._predictions(rows))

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
        rows = image_sources(rows, self.schema.image) if self.schema.image else rows
        predictions = self._predictions(rows)
        columns = {f"probability_{label}": predictions[:, index] for index, label in enumerate(self.classes)}
        files = {FILE: file_names(np.asarray(rows))} if self.schema.image else {}
        return pd.DataFrame({**files, "prediction": self._decide(predictions), **columns}, index=index)

    def evaluate(
        self, rows: object, *, metric: str | None = None, target: str | None = None, domain: str | None = None
    ) -> pd.DataFrame:
        """Score labelled rows in each domain.

        The metric and the target and domain columns default to those of training. A table with no domain
        column is one domain. The result has the metric, the number of rows that had a target, and whether
        any of them comes from a domain that the model was trained on.
        """
        return self.score_domains(self._labelled(rows, target, domain), metric)

    def score_domains(self, given: Labelled, metric: str | None) -> pd.DataFrame:
        """`evaluate`, for rows whose targets and domains are already apart."""
        x, targets, domains, origins = given
        task = self.preprocessor.task
        score = metric_for(task, metric or self.about["metric"])
        marks = self.schema.marks_of(self.schema.target)
        if self.schema.positives and not (isinstance(x, Data) and x.schema.positives):
            targets = as_yes_or_no(targets, marks, self.schema.positives)
        y, labelled = encode_targets(targets, marks, task)
        if not labelled.any():
            raise InputError(f"No row has a value for the target {targets.name!r}.")
        predictions, y = self._predictions(x, pd.factorize(domains)[0])[labelled], y[labelled]
        codes, names = encode_domains(domains[labelled])
        parts = [codes == index for index in range(len(names))]
        trained = {casefold_key(name): name for name in self.about["domains"]}
        came_from, distinct = pd.factorize((domains if origins is None else origins)[labelled])
        seen = [trained.get(casefold_key(key(name))) for name in distinct]
        is_seen = np.array([*map(bool, seen), False])[came_from]
        columns = {
            score.name: np.array([score(y[part], predictions[part], task) for part in parts], dtype=float),
            "rows": np.bincount(codes),
            "trained_on": np.bincount(codes, is_seen) > 0,
        }
        scores = pd.DataFrame(columns, index=pd.Index(names, name="domain"))
        scores.attrs["trained_on"] = [name for name in trained.values() if name in seen]
        return scores

    def save(self, folder: AnyPath) -> None:
        """Write the model to a new or empty folder."""
        description = {
            "about": self.about,
            "schema": asdict(self.schema),
            "preprocessor": asdict(self.preprocessor),
        }
        write_folder(as_path(folder), description, self.predictor, self.lens)

    def export(self, path: AnyPath) -> Json:
        """Write a new ONNX file, preprocessing included, and return the description of its inputs."""
        from elsewhere.model.export import export

        return export(self, as_path(path))

    def _predictions(self, rows: object, domain: Array | None = None) -> Array:
        if domain is None and isinstance(rows, Data):
            domain = rows.domain
        sites = domain
        if self.schema.image:
            x: Rows = image_sources(rows, self.schema.image)
        else:
            cells = as_cells(rows, self.schema, all_columns=adapts(self.predictor))
            x, domain = self.schema.conform(cells), self._domains(cells) if domain is None else domain
            if sites is None and isinstance(cells, Table) and len(cells.parts) > 1:
                sites = pd.factorize(cells.files)[0]
        for doubt in self.preprocessor.doubts(x, sites):
            warnings.warn(doubt, stacklevel=3)
        with listing_faults(np.asarray(x)) if self.schema.image else nullcontext():
            if domain is None or not adapts(self.predictor):
                return self._of(x)
            return by_domain(
                lambda part: self._of(x.iloc[part] if isinstance(x, pd.DataFrame) else x[part]), domain
            )

    def _domains(self, cells: object) -> Array | None:
        """For a model that adapts to each domain, where the rows tell theirs."""
        if (
            adapts(self.predictor)
            and isinstance(cells, Table)
            and (name := self.schema.domain_among(cells.names))
        ):
            return pd.factorize(cells.column(name))[0]
        return None

    def _of(self, x: Rows) -> Array:
        seen = self.lens.uncached(np.asarray(x)) if self.lens else x
        outputs = getattr(self.predictor, "precise_outputs", self.predictor.outputs)  # networks have both
        return self.preprocessor.predictions(outputs(self.preprocessor.features(seen)))

    def _decide(self, predictions: Array) -> Array:
        return pd.Series(self.classes).to_numpy()[predictions.argmax(1)] if self.classes else predictions

    def _labelled(self, rows: object, target: str | None, domain: str | None) -> Labelled:
        is_path = isinstance(rows, str | os.PathLike)
        if isinstance(rows, str | os.PathLike) and as_path(rows).is_dir() and self.schema.image:
            return Labelled(*labelled_images([as_path(rows)], self.classes))
        if isinstance(rows, Data):
            if target or domain:
                raise InputError("Data already has its target and domain. Name them only for a table.")
            return Labelled.of_data(rows)
        if not isinstance(table := as_cells(rows, self.schema, all_columns=True), Table):
            raise InputError("To evaluate on arrays, pass read(path) or read(x=, y=, domain=).")
        given = Labelled.of_table(
            table, self.schema, self.preprocessor.task, self.about["domains"], target, domain
        )
        if is_path and len(table.parts) == 1 and not (domain or self.schema.domain_among(table.names)):
            return given._replace(domains=pd.Series("all", given.targets.index))
        return given


def load(folder: AnyPath, *, encoder: "nn.Module | None" = None) -> Model:
    """Open a model folder or a run folder. A model with your own network needs it as `encoder`."""
    try:
        stored, predictor, lens = read_folder(as_path(folder), encoder)
        preprocessor = Preprocessor.from_json(stored["preprocessor"])
        return Model(Schema.from_json(stored["schema"]), preprocessor, predictor, stored["about"], lens)
    except (KeyError, TypeError) as error:
        raise InputError(f"The model in {folder} is damaged: {error!r}.") from error
