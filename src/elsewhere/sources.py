"""`read`: tables, arrays or a benchmark, as `Data`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from numpy.typing import ArrayLike

from elsewhere.benchmarks import BENCHMARKS, benchmark
from elsewhere.core.errors import InputError, listing, unknown
from elsewhere.core.files import as_path
from elsewhere.core.types import AnyPath
from elsewhere.data.dataset import Data
from elsewhere.data.files import read_arrays
from elsewhere.data.reading import from_arrays, from_table, join_tables

Source: TypeAlias = AnyPath | Sequence[AnyPath] | pd.DataFrame
Names: TypeAlias = str | Sequence[str] | None


def read(
    source: Source | None = None,
    *,
    target: str | None = None,
    domain: str | ArrayLike | None = None,
    task: str | None = None,
    positive: object = None,
    group: str | ArrayLike | None = None,
    drop: Names = (),
    categorical: Names = (),
    na: Names = (),
    columns: Sequence[str] | None = None,
    data_dir: AnyPath | None = None,
    x: ArrayLike | pd.DataFrame | None = None,
    y: ArrayLike | None = None,
) -> Data:
    """Read labelled rows from several domains.

    Args:
        source: a data frame, one or more CSV or Parquet files, an `.npz` of `x`, `y` and `domain`, or a
            benchmark's name. For arrays in memory, leave it out and give `x`, `y` and `domain`.
        target: the column to predict.
        domain: the column that names each row's domain. Without it, each of several files is a domain.
        task: `classification` or `regression`. Inferred by default; see `Data.notes`.
        positive: the class that F1 is about.
        group: a column whose rows belong together, such as a patient's, and are never split apart.
        drop: columns to leave out.
        categorical: columns whose numbers are names.
        na: marks for missing cells, each as `token` or `column=token`.
        columns: the names, for files with no header.
        data_dir: where benchmarks are kept.
    """
    lists = {"drop": as_list(drop), "categorical": as_list(categorical), "na": as_list(na)}
    for_tables = {"target": target, "columns": columns, **lists}
    if source is None:
        if x is None or y is None or domain is None:
            raise InputError(
                "Give a file, a data frame or a benchmark's name, or else all of x, y and domain."
            )
        _refuse(for_tables, "arrays")
        return from_arrays(x, y, domain, group, task=task, positive=positive)
    if (
        x is not None
        or y is not None
        or not isinstance(domain, str | None)
        or not isinstance(group, str | None)
    ):
        raise InputError(
            "With a file or data frame, name its columns. For arrays, use read(x=, y=, domain=)."
        )
    if isinstance(source, pd.DataFrame):
        _refuse({"columns": columns}, "a data frame")
        return from_table(
            source, target=target, domain=domain, task=task, positive=positive, group=group, **lists
        )

    paths = as_paths(source)
    for_tables |= {"domain": domain, "group": group}
    if name := benchmark_name(paths):
        _refuse(for_tables | {"task": task, "positive": positive}, "a benchmark")
        return benchmark(name, data_dir=data_dir)
    if is_npz(paths):
        _refuse(for_tables, "an .npz file")
        arrays = read_arrays(paths[0], ["x", "y", "domain"])
        data = from_arrays(
            arrays["x"], arrays["y"], arrays["domain"], arrays.get("group"), task=task, positive=positive
        )
    else:
        table, files = join_tables(paths, columns)
        domains = files if domain is None and len(paths) > 1 else domain
        data = from_table(
            table, target=target, domain=domains, task=task, positive=positive, group=group, **lists
        )
    return replace(data, name=listing((path.name for path in paths), 3))


def as_list(names: Names) -> list[str]:
    if names is None:
        return []
    if isinstance(names, Mapping):
        raise InputError(
            f"Expected a list, not {names!r}. A column's mark for missing cells is 'column=token'."
        )
    return (
        [str(name) for name in names]
        if isinstance(names, Iterable) and not isinstance(names, str)
        else [str(names)]
    )


def as_paths(source: object) -> list[Path]:
    parts: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if not parts or not all(isinstance(part, str | os.PathLike) for part in parts):
        raise InputError(f"Cannot read a {type(source).__name__}. For arrays, use read(x=, y=, domain=).")
    return [as_path(part) for part in parts]


def is_npz(paths: Sequence[Path]) -> bool:
    return len(paths) == 1 and paths[0].suffix == ".npz"


def benchmark_name(paths: Sequence[Path]) -> str | None:
    """The benchmark that is meant, if any. A file of the same name comes first."""
    name = str(paths[0])
    if len(paths) > 1 or paths[0].is_file():
        return None
    if name in BENCHMARKS:
        return name
    if name == paths[0].stem and not paths[0].exists():
        raise unknown("file or benchmark", name, BENCHMARKS)
    return None


def _refuse(options: dict[str, Any], kind: str) -> None:
    if given := [f"--{name}" for name, value in options.items() if value is not None and value != []]:
        raise InputError(f"{listing(given)} cannot be used with {kind}.")
