"""A model that predicts from raw rows."""

import os
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.examples import Predictor, adapts, by_domain
from elsewhere.core.files import as_path
from elsewhere.core.metrics import metric_for
from elsewhere.core.task import Label
from elsewhere.core.types import AnyPath, Array, Json
from elsewhere.data.dataset import Data
from elsewhere.data.labels import as_yes_or_no, encode_domains, encode_targets
from elsewhere.data.preprocessing import Preprocessor
from elsewhere.data.reading import as_rows
from elsewhere.data.schema import Rows, Schema, find_column
from elsewhere.io.cells import fold
from elsewhere.io.files import read_arrays
from elsewhere.io.folders import FILE
from elsewhere.io.formats import Dialect
from elsewhere.io.tables import Table
from elsewhere.model.pictures import file_names, image_sources, labelled_images, listing_faults
from elsewhere.model.storage import read_folder, write_folder

if TYPE_CHECKING:
    from torch import nn

    from elsewhere.vision.lens import Lens


@dataclass(frozen=True, repr=False)
class Model:
    """Its methods take rows as a data frame, an array, a list of dicts, a file's path or `Data`.

    A model of image files takes a folder, a file, a list of files or Pillow images, or a table of paths.

    A model of `arm` or `mtl` adapts to all the rows of a call, or to each domain's if they tell theirs.

    Attributes:
        about: the method, settings, metric and domains that it was trained with.
    """

    schema: Schema
    preprocessor: Preprocessor
    predictor: Predictor
    about: Json
    lens: "Lens | None" = None

    def __repr__(self) -> str:
        return f"<Model {self.about['method']}: {self.preprocessor.task.name} of {self.schema.target}>"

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
        the model was trained on a domain of that name.
        """
        return self.score_domains(*self._labelled(rows, target, domain), metric)

    def score_domains(
        self, x: object, targets: pd.Series, domains: pd.Series, metric: str | None
    ) -> pd.DataFrame:
        """`evaluate`, for rows whose targets and domains are already apart."""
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
        columns = {
            score.name: np.array([score(y[part], predictions[part], task) for part in parts], dtype=float),
            "rows": np.bincount(codes),
            "trained_on": np.isin(list(map(fold, names)), list(map(fold, self.about["domains"]))),
        }
        return pd.DataFrame(columns, index=pd.Index(names, name="domain"))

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
        if self.schema.image:
            x: Rows = image_sources(rows, self.schema.image)
        else:
            cells = self._cells(rows)
            x, domain = self.schema.conform(cells), self._domains(cells) if domain is None else domain
        for doubt in self.preprocessor.doubts(x):
            warnings.warn(doubt, stacklevel=3)
        with listing_faults(np.asarray(x)) if self.schema.image else nullcontext():
            if domain is None or not adapts(self.predictor):
                return self._of(x)
            return by_domain(
                lambda part: self._of(x.iloc[part] if isinstance(x, pd.DataFrame) else x[part]), domain
            )

    def _domains(self, cells: Rows) -> Array | None:
        """For a model that adapts to each domain, where the rows tell theirs."""
        if adapts(self.predictor) and isinstance(cells, pd.DataFrame):
            name = self.schema.domain_among(cells.columns)
            return pd.factorize(cells[find_column(name, cells.columns)])[0] if name else None
        return None

    def _cells(self, rows: object, *numbers: str) -> Rows:
        if isinstance(rows, Data):
            return cast(Rows, rows.x)
        if isinstance(rows, str | os.PathLike):
            if (path := as_path(rows)).suffix == ".npz":
                return as_rows(read_arrays(path, ["x"])["x"])
            return self.schema.cells_of(Table.read([path], Dialect()), *numbers)
        if isinstance(rows, list) and rows and isinstance(rows[0], Mapping):
            rows = pd.DataFrame(rows)
        x = as_rows(rows)
        return self.schema.cells_of(Table.of(x, Dialect()), *numbers) if isinstance(x, pd.DataFrame) else x

    def _of(self, x: Rows) -> Array:
        seen = self.lens.uncached(np.asarray(x)) if self.lens else x
        return self.preprocessor.predictions(self.predictor.outputs(self.preprocessor.features(seen)))

    def _decide(self, predictions: Array) -> Array:
        return pd.Series(self.classes).to_numpy()[predictions.argmax(1)] if self.classes else predictions

    def _labelled(
        self, rows: object, target: str | None, domain: str | None
    ) -> tuple[object, pd.Series, pd.Series]:
        if isinstance(rows, str | os.PathLike) and as_path(rows).is_dir() and self.schema.image:
            return labelled_images([as_path(rows)], self.classes)
        if isinstance(rows, Data):
            if target or domain:
                raise InputError("Data already has its target and domain. Name them only for a table.")
            y = np.array(rows.task.classes, dtype=object)[rows.y] if rows.task.classes else rows.y
            return (
                rows,
                pd.Series(y, name=rows.schema.target),
                pd.Series(np.array(rows.domains)[rows.domain]),
            )
        table = self._cells(rows, *([] if self.classes else [target or self.schema.target]))
        if not isinstance(table, pd.DataFrame):
            raise InputError("To evaluate on arrays, pass read(path) or read(x=, y=, domain=).")
        targets = table[find_column(target or self.schema.target, table.columns)]
        domain = domain or self.schema.domain_among(table.columns)
        domains = table[find_column(domain, table.columns)] if domain else pd.Series("all", index=table.index)
        return rows if self.schema.image else table, targets, domains


def load(folder: AnyPath, *, encoder: "nn.Module | None" = None) -> Model:
    """Open a model folder or a run folder. A model with your own network needs it as `encoder`."""
    try:
        stored, predictor, lens = read_folder(as_path(folder), encoder)
        preprocessor = Preprocessor.from_json(stored["preprocessor"])
        return Model(Schema(**stored["schema"]), preprocessor, predictor, stored["about"], lens)
    except (KeyError, TypeError) as error:
        raise InputError(f"The model in {folder} is damaged: {error!r}.") from error
