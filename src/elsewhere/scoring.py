"""A saved model applied to the files or benchmark named on a command line."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from elsewhere.benchmarks import benchmark
from elsewhere.core.errors import InputError
from elsewhere.core.examples import adapts
from elsewhere.core.types import Array
from elsewhere.data.preprocessing import EmptyColumnsWarning, empty_columns
from elsewhere.io.dialect import Dialect, find_column
from elsewhere.io.files import read_arrays
from elsewhere.io.folders import FILE, find_images, is_image
from elsewhere.io.frames import as_column, as_rows
from elsewhere.io.image_formats import unread_format
from elsewhere.io.images import faults_of, unreadable
from elsewhere.io.notation import Settled
from elsewhere.io.table_folders import holds_tables
from elsewhere.io.tables import Table
from elsewhere.model import Model
from elsewhere.model.inputs import Labelled, announced, expecting
from elsewhere.model.pictures import files_in, labelled_images
from elsewhere.sources import as_paths, benchmark_name, is_npz

MOST_WARNINGS = 10


def predict_sources(
    model: Model,
    sources: Sequence[str],
    keep: Sequence[str],
    dialect: Dialect,
    data_dir: Path | None,
    skip_unreadable: bool,
) -> Iterator[pd.DataFrame]:
    """The columns to `keep`, as they were written, and then the predictions. Large tables come in blocks."""
    paths = as_paths(sources)
    name = benchmark_name(paths)
    if name or is_npz(paths) or _are_images(model, paths):
        if keep:
            raise InputError("--keep applies to tables only.")
        if name or is_npz(paths):
            yield model.predict_frame(benchmark(name, data_dir=data_dir) if name else paths[0])
        else:
            files = np.array(find_images(paths), dtype=object)
            yield model.predict_frame(files[_readable(files, skip_unreadable)])
    elif model.schema.image or adapts(model.predictor):
        table = announced(Table.read(paths, expecting(model.schema, dialect, keep)))
        table = _with_readable_images(model, table, skip_unreadable)
        yield _beside_kept(model.predict_frame(table), table, keep)
    else:
        blocks = Table.blocks(paths, expecting(model.schema, dialect, keep, only=True))
        for _, of_one_file in groupby(blocks, lambda table: table.parts[0].path):
            yield from _by_block(model, of_one_file, keep, len(paths) > 1 or paths[0].is_dir())


def _by_block(
    model: Model, blocks: Iterable[Table], keep: Sequence[str], is_one_of_many: bool
) -> Iterator[pd.DataFrame]:
    """The first block that shows a decimal mark or an order of dates settles it for the rest of a file."""
    start, warned, settled = 0, 0, Settled(model.schema.styles)
    empty = set(model.schema.columns)
    for table in blocks:
        path = table.parts[0].path
        assert path
        where = f" (In {path.name}.)" if is_one_of_many else ""
        if start:
            where = f" (In the part of {path.name} after its row {start:,}, and counted from there.)"
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                warnings.simplefilter("ignore", EmptyColumnsWarning)
                rows, styles = replace(model.schema, styles=settled.styles).read(announced(table))
                predictions = _beside_kept(model.predict_frame(rows), table, keep)
        except InputError as error:
            raise InputError(f"{error}{where}") from error
        settled.add(styles, path)
        empty &= empty_columns(rows)
        for warning in (caught or [])[: max(MOST_WARNINGS - warned, 0) if start else None]:
            warnings.warn(f"{warning.message}{where}", stacklevel=2)
        start, warned = start + len(predictions), warned + len(caught or []) * bool(start)
        yield predictions
    if warned > MOST_WARNINGS:
        warnings.warn(f"{path} gave {warned - MOST_WARNINGS:,} more warnings.", stacklevel=2)
    for doubt in model.preprocessor.doubts_of_empty(empty, start):
        warnings.warn(f"{path}: {doubt}", stacklevel=2)


def _beside_kept(predictions: pd.DataFrame, table: Table, keep: Sequence[str]) -> pd.DataFrame:
    names = [find_column(name, table.names) for name in keep]
    kept = pd.DataFrame({name: table.column(name) for name in names}, table.index).reset_index(drop=True)
    if FILE in kept and FILE in predictions:
        predictions = predictions.drop(columns=FILE)
    if clashes := kept.columns.intersection(predictions.columns).tolist():
        raise InputError(f"--keep {clashes[0]} has the name of a result column. Rename it in the input.")
    return pd.concat([kept, predictions], axis="columns")


def evaluate_sources(
    model: Model,
    sources: Sequence[str],
    metric: str | None,
    target: str | None,
    domain: str | None,
    dialect: Dialect,
    data_dir: Path | None,
    skip_unreadable: bool,
) -> pd.DataFrame:
    """As `Model.evaluate`. Without a domain column, each file is a domain."""
    paths = as_paths(sources)
    if name := benchmark_name(paths):
        return model.evaluate(benchmark(name, data_dir=data_dir), metric=metric)
    if is_npz(paths):
        arrays = read_arrays(paths[0], ["x", "y"])
        x = as_rows(arrays["x"])
        domains = as_column(arrays.get("domain", [paths[0].stem] * len(x)), "domain", len(x))
        return model.score_domains(Labelled(x, as_column(arrays["y"], "y", len(x)), domains), metric)
    if _are_images(model, paths):
        images, targets, domains = labelled_images(paths, model.classes)
        kept = _readable(images, skip_unreadable)
        return model.score_domains(Labelled(images[kept], targets[kept], domains[kept]), metric)
    table = announced(Table.read(paths, expecting(model.schema, dialect, [target or model.schema.target])))
    table = _with_readable_images(model, table, skip_unreadable)
    return model.evaluate(table, metric=metric, target=target, domain=domain)


def _are_images(model: Model, paths: Sequence[Path]) -> bool:
    has_columns = bool(model.schema.columns)
    found = any(not holds_tables(path, has_columns) if path.is_dir() else is_image(path) for path in paths)
    if found and not model.schema.image:
        raise InputError("This model was trained on a table or on arrays, and takes no image files.")
    return found or bool(model.schema.image and any(unread_format(str(path)) for path in paths))


def _with_readable_images(model: Model, table: Table, skip_unreadable: bool) -> Table:
    if not (model.schema.image and skip_unreadable):
        return table
    return table.take(_readable(files_in(table, model.schema.image), skip_unreadable))


def _readable(files: Array, skip_unreadable: bool) -> Array:
    """Without skipping, the model itself lists the faults."""
    faults = faults_of(list(files)) if skip_unreadable else [None] * len(files)
    if all(faults):
        raise unreadable(list(filter(None, faults)), len(files))
    for fault in filter(None, faults):
        warnings.warn(f"Left out, unreadable: {fault}", stacklevel=2)
    return np.array([fault is None for fault in faults])
