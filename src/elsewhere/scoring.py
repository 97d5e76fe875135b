"""A saved model applied to the files or benchmark named on a command line."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from elsewhere.benchmarks import benchmark
from elsewhere.core.errors import InputError
from elsewhere.core.files import atomically
from elsewhere.data.files import read_arrays, read_table
from elsewhere.data.reading import as_column, as_rows, join_tables
from elsewhere.data.schema import find_column
from elsewhere.model import Model
from elsewhere.sources import as_paths, benchmark_name, is_npz


def predict_sources(
    model: Model,
    sources: Sequence[str],
    keep: Sequence[str],
    columns: Sequence[str] | None,
    data_dir: Path | None,
) -> pd.DataFrame:
    """The columns to `keep`, as they were written, and then the predictions."""
    paths = as_paths(sources)
    name = benchmark_name(paths)
    if name or is_npz(paths):
        if keep:
            raise InputError("--keep applies to tables only.")
        return model.predict_frame(benchmark(name, data_dir=data_dir) if name else paths[0])
    table, _ = join_tables(paths, columns)
    kept, predictions = table[[find_column(name, table.columns) for name in keep]], model.predict_frame(table)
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
    table, files = join_tables(paths, columns)
    if domain or model.schema.domain_among(table.columns):
        return model.evaluate(table, metric=metric, target=target, domain=domain)
    return model.score_domains(
        table, table[find_column(target or model.schema.target, table.columns)], files, metric
    )
