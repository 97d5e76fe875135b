"""A saved model applied to the files or benchmark named on a command line."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from elsewhere.benchmarks import benchmark
from elsewhere.core.errors import InputError
from elsewhere.core.examples import adapts
from elsewhere.core.types import Array
from elsewhere.data.reading import as_column, as_rows
from elsewhere.data.schema import find_column
from elsewhere.io.files import read_arrays
from elsewhere.io.folders import FILE, find_images, is_image
from elsewhere.io.formats import Dialect, is_small, read_blocks
from elsewhere.io.images import faults_of, unreadable
from elsewhere.io.tables import Table
from elsewhere.model import Model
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
    elif model.schema.image or adapts(model.predictor) or (len(paths) > 1 and all(map(is_small, paths))):
        yield _predicted(model, Table.read(paths, dialect), keep, skip_unreadable)
    else:
        for path in paths:
            yield from _by_block(model, path, keep, dialect)


def _by_block(model: Model, path: Path, keep: Sequence[str], dialect: Dialect) -> Iterator[pd.DataFrame]:
    """The first block that shows a decimal mark or an order of dates settles it for the rest."""
    start, warned, shown = 0, 0, dict[str, str]()
    for part in read_blocks(path, dialect):
        table = Table([part], dialect)
        schema = replace(model.schema, notation=model.schema.notation | shown)
        where = f" (In the part of {path.name} after its row {start:,}, and counted from there.)" * bool(
            start
        )
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                predictions = _predicted(replace(model, schema=schema), table, keep, False)
        except InputError as error:
            raise InputError(f"{error}{where}") from error
        for option, value in table.shown.items():
            if shown.setdefault(option, value) != value:
                raise InputError(
                    f"{path} was read with {shown[option]!r}, but goes on with {value!r}. Give --{option}."
                )
        for warning in (caught or [])[: max(MOST_WARNINGS - warned, 0) if start else None]:
            warnings.warn(f"{warning.message}{where}", stacklevel=2)
        start, warned = start + len(predictions), warned + len(caught or []) * bool(start)
        yield predictions
    if warned > MOST_WARNINGS:
        warnings.warn(f"{path} gave {warned - MOST_WARNINGS:,} more warnings.", stacklevel=2)


def _predicted(model: Model, table: Table, keep: Sequence[str], skip_unreadable: bool) -> pd.DataFrame:
    cells, rows, _ = _cells(model, table, skip_unreadable)
    kept, predictions = cells[[find_column(name, cells.columns) for name in keep]], model.predict_frame(rows)
    if model.schema.image and FILE in kept:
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
        return model.score_domains(x, as_column(arrays["y"], "y", len(x)), domains, metric)
    if _are_images(model, paths):
        images, targets, domains = labelled_images(paths, model.classes)
        kept = _readable(images, skip_unreadable)
        return model.score_domains(images[kept], targets[kept], domains[kept], metric)
    numbers = [] if model.classes else [target or model.schema.target]
    table, rows, domains = _cells(model, Table.read(paths, dialect), skip_unreadable, *numbers)
    if domain := domain or model.schema.domain_among(table.columns):
        domains = table[find_column(domain, table.columns)]
    targets = table[find_column(target or model.schema.target, table.columns)]
    return model.score_domains(rows, targets, domains, metric)


def _are_images(model: Model, paths: Sequence[Path]) -> bool:
    found = any(path.is_dir() or is_image(path) for path in paths)
    if found and not model.schema.image:
        raise InputError("This model was trained on a table or on arrays, and takes no folder or image file.")
    return found


def _cells(
    model: Model, table: Table, skip_unreadable: bool, *numbers: str
) -> tuple[pd.DataFrame, pd.DataFrame | Array, pd.Series]:
    """The joined tables as written, but for any `numbers`; what the model takes of them; each row's table."""
    for note in table.notes:
        warnings.warn(note, stacklevel=2)
    plain = model.schema.cells_of(table, *numbers)
    cells = plain if numbers else table.cells
    if not model.schema.image:
        return cells, plain, table.files
    files = files_in(table, model.schema.image)
    kept = _readable(files, skip_unreadable)
    return cells[kept].reset_index(drop=True), files[kept], table.files[kept].reset_index(drop=True)


def _readable(files: Array, skip_unreadable: bool) -> Array:
    """Without skipping, the model itself lists the faults."""
    faults = faults_of(list(files)) if skip_unreadable else [None] * len(files)
    if all(faults):
        raise unreadable(list(filter(None, faults)), len(files))
    for fault in filter(None, faults):
        warnings.warn(f"Left out, unreadable: {fault}", stacklevel=2)
    return np.array([fault is None for fault in faults])
