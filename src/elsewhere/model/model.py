"""A model that predicts from raw rows."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.core.files import as_path
from elsewhere.core.finding import Finding
from elsewhere.core.phrasing import printable
from elsewhere.core.stored import Attachments
from elsewhere.core.types import AnyPath, Array, Json
from elsewhere.data import subgroups
from elsewhere.data.dataset import Data
from elsewhere.data.labels import as_yes_or_no, encode_targets
from elsewhere.data.schema import Schema
from elsewhere.data.tables.table import Table
from elsewhere.features.encoder_choice import own_network
from elsewhere.model.adapting import adapt, require_own_domain, require_own_site, without_adaptation
from elsewhere.model.evaluation import Labelled, scores_of, usual_metric
from elsewhere.model.intake import Intake, NewRows, TableIntake, intake_for, labelled_images
from elsewhere.model.monitoring.doubts import doubts
from elsewhere.model.monitoring.monitor import Monitor, sites_told_by
from elsewhere.model.monitoring.profile import Profile
from elsewhere.model.monitoring.site_sample import Batch
from elsewhere.model.pipeline import Pipeline
from elsewhere.model.stages import Adaptation, Intervals, Threshold, find_stage
from elsewhere.model.stages.intervals import NarrowIntervalsWarning
from elsewhere.model.storage import read_folder, write_folder
from elsewhere.targets import Label, decide
from elsewhere.targets.metrics import metric_for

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
        about: the method, settings, metric and domains that it was trained with. After `adapt`, the key
            `adapted` has the number of `rows` that it learnt from, the `changes` in words, and the `site`
            if the rows named it.
        profile: how its training sites differed, for `monitor`.
    """

    schema: Schema
    pipeline: Pipeline
    about: Json
    profile: Profile | None = None

    def __repr__(self) -> str:
        return (
            f"<Model {self.about['method']}: {self.pipeline.target.name} of {printable(self.schema.target)}>"
        )

    @property
    def classes(self) -> tuple[Label, ...]:
        """The labels, in the order of `predict_proba`'s columns. Empty for a regression."""
        return self.pipeline.target.classes

    @property
    def adapts(self) -> bool:
        """Whether a row's prediction depends on the other rows of its domain."""
        return any(member.predictor.adapts for member in self.pipeline.members)

    @property
    def reads_domains(self) -> bool:
        """Return whether it must see a table's column of domains, beside its inputs."""
        return self.adapts or self._keeps_to_a_site

    @cached_property
    def intake(self) -> Intake:
        return intake_for(self.schema)

    def predict(self, rows: object, *, threshold: float | str | None = None) -> Array:
        """A label as it was written in the training data, or a number, for each row.

        Of two classes, a `threshold` overrules the model's own: the probability from which it says yes.
        """
        threshold = self._threshold(threshold)
        return self._labels(self._predictions(rows), threshold)

    def predict_proba(self, rows: object) -> Array:
        """Probabilities `[rows, classes]`."""
        if not self.classes:
            raise InputError("A regression model has no probabilities. Use predict.")
        return self._predictions(rows)

    def predict_frame(
        self, rows: object, *, threshold: float | str | None = None, interval: float | None = None
    ) -> pd.DataFrame:
        """Return the columns `prediction` and `probability_<label>`, with the index of a frame of rows.

        For images, a first column names the `file`.

        Args:
            threshold: as in `predict`.
            interval: for a regression, a level such as 0.9. It adds the columns `lower` and `upper`, which
                should hold that share of the targets at a new site.
        """
        threshold = self._threshold(threshold)
        intervals = None if interval is None else self._intervals(interval)
        index = rows.index if isinstance(rows, pd.DataFrame) else None
        new = self._read(rows)
        predictions = self._predictions(new, rows.domain if isinstance(rows, Data) else None)
        columns = {f"probability_{label}": predictions[:, place] for place, label in enumerate(self.classes)}
        if intervals and interval:
            lower, upper = intervals.around(predictions, interval, self.pipeline.bounds)
            columns = {"lower": lower, "upper": upper}
        return pd.DataFrame(
            {**new.names, "prediction": self._labels(predictions, threshold), **columns}, index=index
        )

    def monitor(self, rows: object) -> list[Finding]:
        """How unlabelled rows differ from the training sites, by more than those differed from each other.

        Returns:
            The findings, worst first, or none if the rows look like those of one more site. Rows that tell
            their domains are judged domain by domain.
        """
        monitor, intake, sites = self.watcher(), self.intake, sites_told_by(rows)
        if isinstance(intake, TableIntake):
            batch = Batch(self.schema)
            batch.add(intake.table(rows, all_columns=True), sites)
            return list(monitor.of_batch(batch))
        columns = intake.read(rows, all_columns=False).columns
        count = len(next(iter(columns.values())))
        return list(monitor.of_rows(columns, np.zeros(count) if sites is None else sites))

    def watcher(self) -> Monitor:
        """What `monitor` works with."""
        if self.profile is None:
            raise _needs_refitting("monitor")
        return Monitor(self.profile, self.pipeline, self.schema)

    def adapt(self, rows: object, *, target: str | None = None) -> "Model":
        """Return a new model for one site, from some of its labelled rows, which should be drawn at random.

        From five rows it gets the site's own intercept and slope, and from ten a weight for each column. Each
        is shrunk by how little the training sites differed in it. The rows of a group count as one, and so
        do copies. The new model's `about["adapted"]` says what changed. It refuses rows of any other site.

        Args:
            rows: as for `evaluate`.
            target: the column of labels, if it is not named as in training.
        """
        return self.adapt_to(self.labelled(rows, target, None, ()))

    def adapt_to(self, given: Labelled) -> "Model":
        """Return what `adapt` does, for rows whose targets and domains are already apart."""
        if find_stage(self.pipeline.stages, Adaptation) is None:
            raise _needs_refitting("adapt")
        if self._is_adapted:
            raise InputError(
                "This model is already adapted. Adapt the original one, to all the labelled rows."
            )
        y, labelled = self._targets(given)
        if len(sites := given.sites(labelled)) > 1:
            fix = " If they are all of one site, join them into one, or add a column that names the site."
            raise InputError(
                f"adapt takes the rows of one site, and these are from {len(sites)}: {listing(sites, 5)}. "
                f"Adapt to each apart.{fix if given.are_files else ''}"
            )
        if self.schema.group and given.subjects is None:
            raise InputError(
                f"The model was trained with {self.schema.group} as the group, and these rows lack it. Add "
                "it, so that the rows of one group do not count as independent evidence."
            )
        columns = self._read(given.rows).columns
        for doubt in doubts(self.pipeline.preprocessor.featurizers, columns, None):
            warnings.warn(doubt, stacklevel=3)
        pipeline, account = adapt(self.pipeline, self.schema, columns, given, y, labelled)
        if account["rows"]:
            account["site"] = sites[0] if sites and not given.are_files else None
        return replace(self, pipeline=pipeline, about=self.about | {"adapted": account})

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

        The metric and the target and domain columns default to those of training. Unless it was named there,
        accuracy gives way to AUROC or log-loss where one class dominates the rows. Rows that the model was
        adapted to are left out. A table with no domain column is one domain.

        The result has the metric, the number of `rows` that had a target, whether the model was `trained_on`
        the domain, and the `low` and `high` ends of the score's 95% interval.

        With columns to go `by`, each of their subgroups has a line, indexed by domain, column and subgroup.
        """
        return self.score_domains(
            self.labelled(rows, target, domain, [by] if isinstance(by, str) else by), metric
        )

    def score_domains(self, given: Labelled, metric: str | None) -> pd.DataFrame:
        """Return what `evaluate` does, for rows whose targets and domains are already apart."""
        task, (y, labelled) = self.pipeline.target, self._targets(given)
        new = self._read(given.rows)
        if self._keeps_to_a_site:
            require_own_domain(self.about["adapted"], given, labelled)
            labelled = without_adaptation(self.about["adapted"], self.schema, new.columns, given, y, labelled)
        score = metric_for(task, metric) if metric else usual_metric(self.about, task, given, y, labelled)
        predictions = self._predictions(new, pd.factorize(given.domains)[0])
        predictions = score.view(predictions, task, self.pipeline.threshold)
        return scores_of(given, y, labelled, predictions, task, score, self.about["domains"])

    def save(self, folder: AnyPath) -> None:
        """Write the model to a new or empty folder."""
        self.write(as_path(folder), replace=False)

    def write(self, folder: Path, replace: bool) -> None:
        """`save`, which for a run folder may `replace` the model that is there."""
        attachments = Attachments()
        description = {"about": self.about, "schema": self.schema.dump(), **self.pipeline.dump(attachments)}
        description["profile"] = self.profile and self.profile.dump()
        write_folder(folder, description, attachments, replace)

    def export(self, path: AnyPath) -> Json:
        """Write a new ONNX file, preprocessing included, and return the description of its inputs."""
        from elsewhere.model.export import export

        return export(self.pipeline.on("cpu"), self.schema, self.about, as_path(path))

    @property
    def _is_adapted(self) -> bool:
        return bool(self.about.get("adapted", {}).get("rows"))

    @property
    def _keeps_to_a_site(self) -> bool:
        """Return whether it is adapted and records to what, which a model of format 2 does not."""
        return "site" in self.about.get("adapted", {})

    def _read(self, rows: object) -> NewRows:
        """Return the rows as the model's columns. An adapted model refuses those of another site."""
        new = rows if isinstance(rows, NewRows) else self.intake.read(rows, all_columns=self.reads_domains)
        if self._keeps_to_a_site:
            sites = sites_told_by(rows)
            if sites is None and new.table and (name := self.schema.domain_among(new.table.names)):
                sites = new.table.column(name).to_numpy()
            if sites is not None:
                require_own_site(self.about["adapted"], pd.Series(sites))
        return new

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

    def _labels(self, predictions: Array, threshold: float | None) -> Array:
        if not self.classes:
            return predictions
        return pd.Series(self.classes).to_numpy()[
            decide(predictions, threshold, self.pipeline.target.positive)
        ]

    def _threshold(self, asked: float | str | None) -> float | None:
        if asked is None:
            return self.pipeline.threshold
        if (rule := Threshold.parse(asked, self.pipeline.target)).goal:
            raise InputError(
                f"To predict, a threshold must be a number. Give {asked} to compare or fit, "
                "which choose one for it."
            )
        return rule.value

    def _intervals(self, level: float) -> Intervals:
        """Return the stage that gives intervals, or refuse a level that it cannot give."""
        if self.classes:
            raise InputError(
                "Intervals are for a regression. This model predicts classes, with their probabilities."
            )
        if (intervals := find_stage(self.pipeline.stages, Intervals)) is None:
            raise _needs_refitting("an interval")
        intervals.half_width(level)
        if intervals.from_validation and not self._is_adapted:
            warnings.warn(
                "These intervals come from errors at the model's own domains, since none was held out. "
                "At a new one they may be too narrow.",
                NarrowIntervalsWarning,
                stacklevel=3,
            )
        return intervals

    def _targets(self, given: Labelled) -> tuple[Array, Array]:
        """The targets, and which rows have one."""
        targets, marks = given.targets, self.schema.marks_of(self.schema.target)
        if self.schema.positives and not (isinstance(given.rows, Data) and given.rows.schema.positives):
            targets = as_yes_or_no(targets, marks, self.schema.positives)
        y, labelled = encode_targets(targets, marks, self.pipeline.target)
        if not labelled.any():
            raise InputError(f"No row has a value for the target {targets.name!r}.")
        return y, labelled

    def labelled(self, rows: object, target: str | None, domain: str | None, by: Sequence[str]) -> Labelled:
        """Rows of any form, with their targets and domains apart."""
        is_path = isinstance(rows, str | os.PathLike)
        if isinstance(rows, str | os.PathLike) and self.intake.is_labelled_folder(as_path(rows)):
            subgroups.refuse(by)
            return Labelled(*labelled_images([as_path(rows)], self.classes), are_files=True)
        if isinstance(rows, Data):
            if target or domain:
                raise InputError("Data already has its target and domain. Name them only for a table.")
            return Labelled.of_data(rows, by)
        if not isinstance(table := self.intake.cells(rows, all_columns=True), Table):
            raise InputError("For labelled arrays, pass read(path) or read(x=, y=, domain=).")
        given = Labelled.of_table(
            table, self.schema, self.pipeline.target, self.about["domains"], target, domain, by
        )
        if is_path and len(table.parts) == 1 and not (domain or self.schema.domain_among(table.names)):
            return given._replace(domains=pd.Series("all", given.targets.index))
        return given


def _needs_refitting(what: str) -> InputError:
    return InputError(
        f"This model was saved by an earlier release, without the statistics that {what} needs. "
        "Refit it with compare or fit."
    )


def load(
    folder: AnyPath,
    *,
    encoder: "nn.Module | str | None" = None,
    trusted: Sequence[str] = (),
    device: str = "cpu",
) -> Model:
    """Open a model that was saved, ready to predict.

    Args:
        folder: a model's folder, or a run folder, as written by this release or an earlier one.
        encoder: your own network, or `"mine.py:Net"`, if the model was trained with one. Its weights are
            in the folder, but its code is not.
        trusted: the types and functions from outside scikit-learn that a saved estimator of yours may use,
            by their full names. A refusal lists them.
        device: where networks on images or texts predict: `cpu`, `cuda`, `cuda:N`, `mps`, or `auto`.

    >>> import elsewhere as ew, pandas as pd, tempfile
    >>> table = pd.DataFrame({"site": list("ab") * 20, "dose": range(40), "ill": ["no"] * 20 + ["yes"] * 20})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ew.fit(table, "constant", target="ill", domain="site", jobs=1, progress=False).save(folder)
    ...     ew.load(folder)
    <Model constant: classification of ill>
    """
    network = None if encoder is None else own_network(encoder)
    if isinstance(network, str):
        raise InputError(f"encoder is for a network of your own, such as mine.py:Net, and not {encoder!r}.")
    if device != "cpu":
        from elsewhere.core.devices import choose_devices

        device = choose_devices(device, worth_a_gpu=True)[0]
    try:
        stored, attachments = read_folder(as_path(folder))
        attachments.encoder, attachments.trusted = network, trusted
        profile = Profile.restore(stored["profile"]) if stored.get("profile") else None
        pipeline = Pipeline.restore(stored, attachments).on(device)
        return Model(Schema.restore(stored["schema"]), pipeline, stored["about"], profile)
    except (KeyError, TypeError) as error:
        raise InputError(f"The model in {folder} is damaged: {error!r}.") from error
