"""A saved model applied to the files or benchmark named on a command line."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.finding import Finding
from elsewhere.data import subgroups
from elsewhere.data.dataset import subjects_of
from elsewhere.data.identifiers import subjects_named
from elsewhere.data.images.folders import FILE, find_images
from elsewhere.data.sources import as_paths, benchmark_name, code_in, is_npz, read
from elsewhere.data.tables.columnar import as_column, as_rows
from elsewhere.data.tables.dialect import Dialect, find_column
from elsewhere.data.tables.kinds import IMAGE
from elsewhere.data.tables.notation import Settled
from elsewhere.data.tables.packed_files import read_arrays
from elsewhere.data.tables.table import Table
from elsewhere.model import Model
from elsewhere.model.evaluation import Labelled
from elsewhere.model.intake import NewRows, TableIntake, announced, labelled_images, readable
from elsewhere.model.monitoring.doubts import EmptyColumnsWarning, doubts_of_empty
from elsewhere.model.monitoring.site_sample import Batch
from elsewhere.model.stages.intervals import NarrowIntervalsWarning

MOST_WARNINGS = 10


def predict_sources(
    model: Model,
    sources: Sequence[str],
    keep: Sequence[str],
    dialect: Dialect,
    data_dir: Path | None,
    skip_unreadable: bool,
    threshold: float | str | None = None,
    interval: float | None = None,
) -> Iterator[pd.DataFrame]:
    """The columns to `keep`, as they were written, and then the predictions. Large tables come in blocks."""
    paths = as_paths(sources)
    name = code_in(sources) or benchmark_name(paths)
    predict = partial(model.predict_frame, threshold=threshold, interval=interval)
    if name or is_npz(paths) or model.intake.are_images(paths):
        if keep:
            raise InputError("--keep applies to tables only.")
        if name or is_npz(paths):
            yield predict(read(name, data_dir=data_dir) if name else paths[0])
        else:
            files = np.array(find_images(paths), dtype=object)
            yield predict(files[readable(files)] if skip_unreadable else files)
    elif model.adapts or model.schema.columns_of(IMAGE) or not model.intake.expected:
        table = _whole_table(model, paths, model.intake.dialect(dialect, keep), skip_unreadable)
        yield _beside_kept(predict(table), table, keep)
    else:
        blocks = Table.blocks(paths, model.intake.dialect(dialect, keep, only=not model.reads_domains))
        for _, of_one_file in groupby(blocks, lambda table: table.parts[0].path):
            yield from _by_block(model, predict, of_one_file, keep, len(paths) > 1 or paths[0].is_dir())


def _by_block(
    model: Model,
    predict: Callable[[NewRows], pd.DataFrame],
    blocks: Iterable[Table],
    keep: Sequence[str],
    is_one_of_many: bool,
) -> Iterator[pd.DataFrame]:
    """The first block that shows a decimal mark or an order of dates settles it for the rest of a file."""
    start, warned, settled = 0, 0, Settled(model.schema.styles)
    empty = set(model.schema.columns)
    for table in blocks:
        path = table.parts[0].path
        assert path
        where = _place(path, start, is_one_of_many)
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                warnings.simplefilter("ignore", EmptyColumnsWarning)
                warnings.simplefilter("ignore" if start else "always", NarrowIntervalsWarning)
                intake = TableIntake(replace(model.schema, styles=settled.styles))
                columns, styles = intake.typed(announced(table))
                predictions = _beside_kept(predict(NewRows(columns, table)), table, keep)
        except InputError as error:
            raise InputError(f"{error}{where}") from error
        settled.add(styles, path)
        empty = {name for name in empty if pd.isna(columns[name]).all()}
        for warning in (caught or [])[: max(MOST_WARNINGS - warned, 0) if start else None]:
            warnings.warn(f"{warning.message}{where}", stacklevel=2)
        if start:  # the first block's warnings are all shown
            warned += len(caught or [])
        start += len(predictions)
        yield predictions
    if warned > MOST_WARNINGS:
        warnings.warn(f"{path} gave {warned - MOST_WARNINGS:,} more warnings.", stacklevel=2)
    for doubt in doubts_of_empty(model.pipeline.preprocessor.featurizers, empty, start):
        warnings.warn(f"{path}: {doubt}", stacklevel=2)


def _place(path: Path, start: int, is_one_of_many: bool) -> str:
    """What to add to a message about a block that follows `start` rows of its file."""
    if start:
        return f" (In the part of {path.name} after its row {start:,}, and counted from there.)"
    return f" (In {path.name}.)" if is_one_of_many else ""


def _beside_kept(predictions: pd.DataFrame, table: Table, keep: Sequence[str]) -> pd.DataFrame:
    names = [find_column(name, table.names) for name in keep]
    kept = pd.DataFrame({name: table.column(name) for name in names}, table.index).reset_index(drop=True)
    if FILE in kept and FILE in predictions:
        predictions = predictions.drop(columns=FILE)
    if clashes := kept.columns.intersection(predictions.columns).tolist():
        raise InputError(f"--keep {clashes[0]} has the name of a result column. Rename it in the input.")
    return pd.concat([kept, predictions], axis="columns")


def monitor_sources(
    model: Model, sources: Sequence[str], dialect: Dialect, data_dir: Path | None, skip_unreadable: bool
) -> list[Finding]:
    """As `Model.monitor`. Tables are read in blocks, and only a sample of them is kept."""
    paths, monitor = as_paths(sources), model.watcher()
    if name := code_in(sources) or benchmark_name(paths):
        return model.monitor(read(name, data_dir=data_dir))
    if is_npz(paths):
        return model.monitor(paths[0])
    if model.intake.are_images(paths):
        files = np.array(find_images(paths), dtype=object)
        return model.monitor(files[readable(files)] if skip_unreadable else files)
    if model.schema.columns_of(IMAGE) or not model.intake.expected:
        return model.monitor(_whole_table(model, paths, dialect, skip_unreadable))
    batch, blocks = Batch(model.schema), Table.blocks(paths, model.intake.dialect(dialect))
    for path, of_one_file in groupby(blocks, lambda table: table.parts[0].path):
        assert path
        settled, first = Settled(model.schema.styles), batch.rows
        for table in of_one_file:
            where = _place(path, batch.rows - first, len(paths) > 1 or paths[0].is_dir())
            settled.add(batch.add(announced(table), None, settled.styles, where), path)
    return list(monitor.of_batch(batch))


def labelled_sources(
    model: Model,
    sources: Sequence[str],
    target: str | None,
    domain: str | None,
    by: Sequence[str],
    dialect: Dialect,
    data_dir: Path | None,
    skip_unreadable: bool,
) -> Labelled:
    """Return rows to evaluate on, or to adapt to. Without a domain column, each file is a domain."""
    paths = as_paths(sources)
    if name := code_in(sources) or benchmark_name(paths):
        return Labelled.of_data(read(name, data_dir=data_dir), by)
    if is_npz(paths) or model.intake.are_images(paths):
        subgroups.refuse(by)
    if is_npz(paths):
        arrays = read_arrays(paths[0], ["x", "y"])
        x = as_rows(arrays["x"])
        domains = as_column(arrays.get("domain", [paths[0].stem] * len(x)), "domain", len(x))
        group = (model.schema.group or "group").lower()
        groups = as_column(arrays[group], group, len(x)) if group in arrays else None
        subjects = None if groups is None else subjects_of(subjects_named(groups))
        y = as_column(arrays["y"], "y", len(x))
        return Labelled(x, y, domains, subjects=subjects, are_files="domain" not in arrays)
    if model.intake.are_images(paths):
        images, targets, domains = labelled_images(paths, model.classes)
        kept = readable(images) if skip_unreadable else slice(None)
        return Labelled(images[kept], targets[kept], domains[kept], are_files=True)
    dialect = model.intake.dialect(dialect, [target or model.schema.target])
    return model.labelled(_whole_table(model, paths, dialect, skip_unreadable), target, domain, by)


def _whole_table(model: Model, paths: Sequence[Path], dialect: Dialect, skip_unreadable: bool) -> Table:
    table = announced(Table.read(paths, dialect))
    return model.intake.without_unreadable(table) if skip_unreadable else table
