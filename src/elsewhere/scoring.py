"""A saved model applied to the files or benchmark named on a command line."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from elsewhere.benchmarks import benchmark
from elsewhere.core.errors import InputError
from elsewhere.core.files import atomically
from elsewhere.core.types import Array
from elsewhere.data.files import read_arrays, read_table
from elsewhere.data.folders import FILE, find_images, is_image
from elsewhere.data.images import faults_of, unreadable
from elsewhere.data.photos import locate
from elsewhere.data.reading import as_column, as_rows, join_tables
from elsewhere.data.schema import find_column
from elsewhere.model import Model
from elsewhere.model.pictures import image_column_of, labelled_images
from elsewhere.sources import as_paths, benchmark_name, is_npz, origins


def predict_sources(
    model: Model,
    sources: Sequence[str],
    keep: Sequence[str],
    columns: Sequence[str] | None,
    data_dir: Path | None,
    skip_unreadable: bool,
) -> pd.DataFrame:
    """The columns to `keep`, as they were written, and then the predictions."""
    paths = as_paths(sources)
    name = benchmark_name(paths)
    if name or is_npz(paths) or _are_images(model, paths):
        if keep:
            raise InputError("--keep applies to tables only.")
        if name or is_npz(paths):
            return model.predict_frame(benchmark(name, data_dir=data_dir) if name else paths[0])
        files = np.array(find_images(paths), dtype=object)
        return model.predict_frame(files[_readable(files, skip_unreadable)])
    table, rows, _ = _tables(model, paths, columns, skip_unreadable)
    kept, predictions = table[[find_column(name, table.columns) for name in keep]], model.predict_frame(rows)
    if model.schema.image and FILE in kept:
        predictions = predictions.drop(columns=FILE)
    if clashes := kept.columns.intersection(predictions.columns).tolist():
        raise InputError(f"--keep {clashes[0]} has the name of a result column. Rename it in the input.")
    return pd.concat([kept, predictions], axis="columns")


def require_replaceable(out: Path, sources: Sequence[str]) -> None:
    """Predictions may replace earlier predictions, and nothing else."""
    if not out.exists():
        return
    if any(path.exists() and out.samefile(path) for path in as_paths(sources)):
        raise InputError(f"--out {out} would overwrite the input. Choose another file.")
    with suppress(InputError):
        if out.is_file() and (out.stat().st_size == 0 or "prediction" in read_table(out)):
            return
    raise InputError(f"--out {out} holds something other than predictions. Name a new file.")


def write_predictions(predictions: pd.DataFrame, out: Path) -> None:
    with atomically(out) as draft:
        (predictions.to_parquet if out.suffix == ".parquet" else predictions.to_csv)(draft, index=False)


def evaluate_sources(
    model: Model,
    sources: Sequence[str],
    metric: str | None,
    target: str | None,
    domain: str | None,
    columns: Sequence[str] | None,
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
    table, rows, domains = _tables(model, paths, columns, skip_unreadable)
    if domain := domain or model.schema.domain_among(table.columns):
        domains = table[find_column(domain, table.columns)]
    targets = table[find_column(target or model.schema.target, table.columns)]
    return model.score_domains(rows, targets, domains, metric)


def _are_images(model: Model, paths: Sequence[Path]) -> bool:
    found = any(path.is_dir() or is_image(path) for path in paths)
    if found and not model.schema.image:
        raise InputError("This model was trained on a table or on arrays, and takes no folder or image file.")
    return found


def _tables(
    model: Model, paths: Sequence[Path], columns: Sequence[str] | None, skip_unreadable: bool
) -> tuple[pd.DataFrame, pd.DataFrame | Array, pd.Series]:
    """The joined tables, what the model takes of them, and the name of each row's table."""
    table, names = join_tables(paths, columns)
    if not model.schema.image:
        return table, table, names
    files = np.array(
        locate(table[image_column_of(table, model.schema.image)], origins(paths, names)), dtype=object
    )
    kept = _readable(files, skip_unreadable)
    return table[kept].reset_index(drop=True), files[kept], names[kept].reset_index(drop=True)


def _readable(files: Array, skip_unreadable: bool) -> Array:
    """Without skipping, the model itself lists the faults."""
    faults = faults_of(list(files)) if skip_unreadable else [None] * len(files)
    if all(faults):
        raise unreadable(list(filter(None, faults)), len(files))
    for fault in filter(None, faults):
        warnings.warn(f"Left out, unreadable: {fault}", stacklevel=2)
    return np.array([fault is None for fault in faults])
