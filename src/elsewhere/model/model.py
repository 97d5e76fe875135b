"""`Model`, which predicts, evaluates, monitors and adapts from raw rows, and `load`, which opens a saved one.

Every method opens its rows with `open_rows`, types them with the model's `Intake`, and hands the columns to
the `Pipeline`. The commands of the same names only call these methods.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.core.files import as_path
from elsewhere.core.finding import Finding
from elsewhere.core.phrasing import option, printable
from elsewhere.core.stored import Attachments
from elsewhere.core.types import AnyPath, Array, Json
from elsewhere.data.dataset import Columns
from elsewhere.data.row_source import FILE_OPTIONS, RawRows, ReadOptions, RowSource, as_list, warn_of
from elsewhere.data.schema import Schema
from elsewhere.data.sources import open_rows
from elsewhere.data.tables.dialect import find_column
from elsewhere.features.encoder_choice import own_network
from elsewhere.model.adapting import (
    adapt,
    require_adaptable,
    require_own_domain,
    require_own_site,
    without_adaptation,
)
from elsewhere.model.evaluation import Labelled, scores_of, usual_metric
from elsewhere.model.intake import Intake, TableIntake, intake_for
from elsewhere.model.monitoring.monitor import Monitor
from elsewhere.model.monitoring.profile import Profile
from elsewhere.model.monitoring.site_sample import SiteSample
from elsewhere.model.monitoring.unusual import EmptyColumnsWarning, doubts, doubts_of_empty, is_missing
from elsewhere.model.pipeline import Pipeline
from elsewhere.model.stages import Threshold
from elsewhere.model.storage import read_folder, write_folder
from elsewhere.targets import Classification, Label, Regression

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, repr=False)
class Model:
    """A trained model with its preprocessing, as `fit`, `compare` and `load` give it.

    Its methods take rows from any source that `read` takes, or as `Data`, an array, one dict or a list of
    dicts. A model of images also takes image files, Pillow images, or a table of paths. Their `**reading` are
    the options of `read` that concern a file: `columns`, `sheet`, `decimal`, `dates`, `encoding`,
    `skip_unreadable` and `data_dir`.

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
    """

    schema: Schema
    pipeline: Pipeline
    about: Json
    profile: Profile | None = None  # how the training sites differed, for monitor

    def __repr__(self) -> str:
        return (
            f"<Model {self.about['method']}: {self.pipeline.target.name} of {printable(self.schema.target)}>"
        )

    @property
    def classes(self) -> tuple[Label, ...]:
        """Return the labels, in the order of `predict_proba`'s columns. A model of numbers has none."""
        return self.pipeline.target.classes

    @property
    def adapts(self) -> bool:
        """Return whether a row's prediction depends on the other rows of its domain."""
        return any(member.predictor.adapts for member in self.pipeline.members)

    def predict(self, rows: object, *, threshold: float | str | None = None, **reading: Any) -> Array:
        """Return a label for each row, as it was written in the training data, or a number.

        Args:
            threshold: for two classes, the probability from which the positive class is predicted. It
                overrules the model's own threshold.
        """
        threshold = self._threshold(threshold)
        return self.pipeline.target.columns(self._predictions(rows, reading), threshold)["prediction"]

    def predict_proba(self, rows: object, **reading: Any) -> Array:
        """Return the probabilities `[rows, classes]`."""
        if not isinstance(target := self.pipeline.target, Classification):
            raise InputError(f"A {target.name} model has no probabilities. Use predict.")
        return self._predictions(rows, reading)

    def predict_frame(
        self,
        rows: object,
        *,
        threshold: float | str | None = None,
        interval: float | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Return the columns `prediction` and `probability_<label>`, with the index of a frame of rows.

        For images, a first column names the `file`.

        Args:
            threshold: as in `predict`.
            interval: for a regression, a level such as 0.9. It adds the columns `lower` and `upper`, which
                should hold that share of the targets at a new site.
        """
        blocks = list(self.predict_blocks(rows, keep=(), threshold=threshold, interval=interval, **reading))
        return blocks[0] if len(blocks) == 1 else pd.concat(blocks, ignore_index=True)

    def predict_blocks(
        self,
        rows: object,
        *,
        keep: Sequence[str] = (),
        threshold: float | str | None = None,
        interval: float | None = None,
        **reading: Any,
    ) -> Iterator[pd.DataFrame]:
        """Yield the result of `predict_frame` a block at a time, so that memory does not grow with a file.

        Args:
            keep: columns of a table to copy, as they were written, before the predictions.
        """
        threshold = self._threshold(threshold)
        if interval is not None:
            self._require_intervals(interval)
        for raw, columns, predictions in self._predicted_blocks(self._open(rows, reading), keep):
            results = self.pipeline.target.columns(predictions, threshold)
            if interval is not None:
                results["lower"], results["upper"] = self.pipeline.rules.interval(predictions, interval)
            kept = _kept_columns(raw, keep, results)
            names = {key: value for key, value in self._intake.row_names(columns).items() if key not in kept}
            frame = pd.DataFrame({**kept, **names, **results})
            yield frame if raw.index is None else frame.set_axis(raw.index)

    def evaluate(
        self,
        rows: object,
        *,
        metric: str | None = None,
        target: str | None = None,
        domain: str | None = None,
        by: str | Sequence[str] = (),
        **reading: Any,
    ) -> pd.DataFrame:
        """Score labelled rows in each domain. Rows that the model was adapted to are left out.

        Args:
            metric: by default that of training. Unless it was named there, accuracy gives way to AUROC or
                log-loss where one class dominates the rows.
            target: the column of labels, if it is not named as in training.
            domain: the column to score by, if not training's. With neither, each file is a domain, and a
                frame is the one domain `all`.
            by: columns whose subgroups each get a line, indexed by domain, column and subgroup.

        Returns:
            For each domain, the metric, the number of `rows` that had a target, whether the model was
            `trained_on` it, and the `low` and `high` ends of the score's 95% interval.
        """
        given = self._labelled(self._open(rows, reading, target=target, domain=domain), as_list(by))
        outcome = self.pipeline.target
        y, kept = given.encoded(self.schema, outcome)
        columns = self._intake.columns(given.rows)
        if account := self._own_site:
            if (sites := given.rows.sites(self.schema)) is not None:
                require_own_site(account, sites)
            require_own_domain(account, given, kept)
            kept = without_adaptation(account, self.schema, columns, given, y, kept)
        score = outcome.metric(metric) if metric else usual_metric(self.about, outcome, given, y, kept)
        domains = pd.factorize(given.domains)[0]
        warn_of(doubts(self.pipeline.preprocessor.featurizers, columns, domains))
        predictions = score.view(
            self.pipeline.predictions(columns, domains), outcome, self.pipeline.threshold
        )
        return scores_of(given, y, kept, predictions, outcome, score, self.about["domains"])

    def monitor(self, rows: object, **reading: Any) -> list[Finding]:
        """Find how unlabelled rows differ from the training sites, more than those did from each other.

        Returns:
            The findings, worst first, or none if the rows look like those of one more site. Rows that tell
            their domains are judged domain by domain.
        """
        if self.profile is None:
            raise _needs_refitting("monitor")
        monitor, source = Monitor(self.profile, self.pipeline, self.schema), self._open(rows, reading)
        if not isinstance(intake := self._intake, TableIntake):
            raw = self._readable(source.rows(), source)
            columns, sites = intake.columns(raw), _domain_names(raw)
            count = len(next(iter(columns.values())))
            return list(monitor.of_rows(columns, np.zeros(count) if sites is None else sites))
        sample = SiteSample(self.schema)
        for block in source.blocks():
            raw = self._readable(block, source)
            if file := raw.file:
                file.settled.add(
                    sample.add(intake.table(raw), None, file.settled.styles, file.where), file.path
                )
            else:
                sample.add(intake.table(raw), _domain_names(raw))
        return list(monitor.of_sample(sample))

    def adapt(self, rows: object, *, target: str | None = None, **reading: Any) -> "Model":
        """Return a new model for one site, from some of its labelled rows, which should be drawn at random.

        From five rows it gets the site's own intercept and slope, and from ten a weight for each column. Each
        is shrunk by how little the training sites differed in it. The rows of a group count as one, and so
        do copies. The new model's `about["adapted"]` says what changed. It refuses rows of any other site.

        Args:
            target: the column of labels, if it is not named as in training.
        """
        require_adaptable(self.pipeline)
        if self._is_adapted:
            raise InputError(
                "This model is already adapted. Adapt the original one, to all the labelled rows."
            )
        given = self._labelled(self._open(rows, reading, target=target), ())
        y, has_target = given.encoded(self.schema, self.pipeline.target)
        if len(sites := given.sites(has_target)) > 1:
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
        columns = self._intake.columns(given.rows)
        warn_of(doubts(self.pipeline.preprocessor.featurizers, columns, None))
        pipeline, account = adapt(self.pipeline, self.schema, columns, given, y, has_target)
        if account["rows"]:
            account["site"] = sites[0] if sites and not given.are_files else None
        return replace(self, pipeline=pipeline, about=self.about | {"adapted": account})

    def save(self, folder: AnyPath) -> None:
        """Write the model to a new or empty folder."""
        self.write(as_path(folder), replace=False)

    def write(self, folder: Path, replace: bool) -> None:
        """Write the model as `save` does. In a run folder, it may `replace` the model that is there."""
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
    def _own_site(self) -> Json | None:
        """Return the account of its adaptation if that records a site, which a model of format 2 does not."""
        account: Json = self.about.get("adapted", {})
        return account if "site" in account else None

    @cached_property
    def _intake(self) -> Intake:
        return intake_for(self.schema)

    def _open(self, rows: object, reading: dict[str, Any], **columns: str | None) -> RowSource:
        if strangers := sorted(reading.keys() - FILE_OPTIONS):
            raise TypeError(f"A model's methods have no argument named {strangers[0]!r}.")
        return open_rows(rows, ReadOptions.of(**reading, **columns), self.schema)

    def _readable(self, raw: RawRows, source: RowSource) -> RawRows:
        return self._intake.without_unreadable(raw) if source.options.skip_unreadable else raw

    def _labelled(self, source: RowSource, by: Sequence[str]) -> Labelled:
        raw = self._readable(source.labelled(), source)
        return Labelled.of(raw, self.schema, self.pipeline.target, self.about["domains"], source.options, by)

    def _predictions(self, rows: object, reading: dict[str, Any]) -> Array:
        return np.concatenate([each for _, _, each in self._predicted_blocks(self._open(rows, reading), ())])

    def _predicted_blocks(
        self, source: RowSource, keep: Sequence[str]
    ) -> Iterator[tuple[RawRows, Columns, Array]]:
        """Yield each block of rows with its typed columns and its predictions, and warn of doubts."""
        featurizers, account, sites_so_far = self.pipeline.preprocessor.featurizers, self._own_site, set()
        blocks = [source.rows(keep)] if self.adapts else source.blocks(keep, only=account is None)
        for file, of_one_file in groupby(blocks, lambda block: block.file):
            empty, count = set(self.schema.columns), 0
            for block in of_one_file:
                with file.placing_messages() if file else nullcontext():
                    raw = self._readable(block, source)
                    columns, sites = self._intake.columns(raw), raw.sites(self.schema)
                    if account and sites is not None:
                        sites_so_far |= set(sites.dropna().unique())
                        require_own_site(account, pd.Series(sorted(sites_so_far, key=str), dtype=object))
                    found = doubts(featurizers, columns, _files_or_domains(raw))
                    # One block cannot show that a file's column is empty.
                    warn_of(each for each in found if not (file and isinstance(each, EmptyColumnsWarning)))
                    domain = pd.factorize(sites)[0] if self.adapts and sites is not None else None
                    predictions = self.pipeline.predictions(columns, domain)
                if file:
                    empty, count = (
                        {name for name in empty if is_missing(columns[name]).all()},
                        count + len(predictions),
                    )
                yield raw, columns, predictions
            if file:
                warn_of(f"{file.path}: {each}" for each in doubts_of_empty(featurizers, empty, count))

    def _threshold(self, asked: float | str | None) -> float | None:
        """Return the threshold that was asked for, or else the model's own."""
        if asked is None:
            return self.pipeline.threshold
        if (rule := Threshold.parse(asked, self.pipeline.target)).goal:
            raise InputError(
                f"To predict, a threshold must be a number. Give {asked} to compare or fit, "
                "which choose one for it."
            )
        return rule.value

    def _require_intervals(self, level: float) -> None:
        """Refuse intervals that the model cannot give, and warn if they may be too narrow."""
        if (intervals := self.pipeline.rules.intervals) is None:
            if isinstance(target := self.pipeline.target, Regression):
                raise _needs_refitting("an interval")
            raise InputError(f"Intervals are for a regression, and this is a {target.name} model.")
        intervals.half_width(level)
        if intervals.from_validation and not self._is_adapted:
            cause = "These intervals come from errors at the model's own domains, since none was held out."
            warn_of([f"{cause} At a new one they may be too narrow."])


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
        raise InputError(
            f"{option('encoder')} is for a network of your own, such as mine.py:Net, and not {encoder!r}."
        )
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


def _kept_columns(raw: RawRows, keep: Sequence[str], results: Iterable[str]) -> dict[str, pd.Series]:
    """Return the columns of a table that are copied. None may have the name of one of the `results`."""
    if not keep:
        return {}
    if raw.table is None or raw.data is not None:
        raise InputError(f"{option('keep')} applies to tables only.")
    names = [find_column(name, raw.table.names) for name in keep]
    if clashes := [name for name in names if name in results]:
        raise InputError(
            f"{option('keep', clashes[0])} has the name of a result column. Rename it in the input."
        )
    return {name: raw.table.column(name).reset_index(drop=True) for name in names}


def _domain_names(raw: RawRows) -> Array | None:
    """Return each row's domain as a text, if the source has domains apart from any table's columns."""
    return None if raw.domains is None else raw.domains.astype(str).to_numpy(object)


def _files_or_domains(raw: RawRows) -> Array | None:
    """Return a number for each row's domain or file, if the source has several that it keeps apart."""
    if raw.domains is not None:
        return pd.factorize(raw.domains)[0]
    return pd.factorize(raw.table.files)[0] if raw.table is not None and len(raw.table.parts) > 1 else None


def _needs_refitting(what: str) -> InputError:
    return InputError(
        f"This model was saved by an earlier release, without the statistics that {what} needs. "
        "Refit it with compare or fit."
    )
