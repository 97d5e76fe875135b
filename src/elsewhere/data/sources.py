"""`read`: tables, arrays or a benchmark, as `Data`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, cast

import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from elsewhere.core.errors import InputError, listing, unknown
from elsewhere.core.files import as_path
from elsewhere.core.types import AnyPath, Array
from elsewhere.core.user_code import is_code, made
from elsewhere.data.benchmarks import BENCHMARKS, benchmark
from elsewhere.data.coded_columns import with_codebooks, with_coded_target
from elsewhere.data.dataset import Data
from elsewhere.data.images.folders import holds_classes
from elsewhere.data.images.photos import from_folders, locate
from elsewhere.data.images.scanning import Images, scan
from elsewhere.data.linking import NONE, linked
from elsewhere.data.reading import Options, from_arrays, from_datasets, from_table
from elsewhere.data.tables.columnar import Frame, named_rows
from elsewhere.data.tables.dialect import Dialect, split_names
from elsewhere.data.tables.packed_files import read_arrays
from elsewhere.data.tables.partitions import holds_tables
from elsewhere.data.tables.table import Table
from elsewhere.data.target_column import TaskInDoubtError
from elsewhere.data.torch_datasets import are_datasets, is_dataset
from elsewhere.targets.metrics import METRICS

Source: TypeAlias = AnyPath | Sequence[AnyPath] | Frame | Mapping[str, Any]
Names: TypeAlias = str | Sequence[str] | None


def read(
    source: Source | None = None,
    *,
    target: str | None = None,
    domain: str | ArrayLike | None = None,
    task: str | None = None,
    positive: object = None,
    group: str | ArrayLike | None = None,
    time: str | ArrayLike | None = None,
    drop: Names = (),
    categorical: Names = (),
    na: Names | Mapping[str, object] = (),
    columns: Names = None,
    sheet: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    encoding: str | None = None,
    image: str | None = None,
    skip_unreadable: bool = False,
    data_dir: AnyPath | None = None,
    progress: bool = True,
    x: ArrayLike | Frame | None = None,
    y: ArrayLike | None = None,
    text: Names = (),
    mix: bool = False,
    keep: Names = (),
) -> Data:
    """Read labelled rows from several domains.

    Args:
        source: a data frame of pandas, Polars or Arrow, one or more files or folders of tables, a folder
            `domain/class/image`, a folder `class/image` for each domain, an `.npz` of `x`, `y` and `domain`,
            or a benchmark's name. Or a dict with each domain's PyTorch `Dataset`, or its pair of them for
            training and for scoring. Or `"mine.py:data"`, which is or returns any of these. For arrays in
            memory, leave it out and give `x`, `y` and `domain`.
        target: the column to predict.
        domain: the column that names each row's domain. Without it, each of several files is a domain.
        task: `classification` or `regression`. Inferred by default; see `Data.notes`.
        positive: the class that F1 is about. Of more than two classes, those to read as `yes`.
        group: a column whose rows belong together, such as a patient's, and are never split apart.
            A group that is in a held-out domain leaves that fold's training rows. In an `.npz`, an array.
            By default it is an identifier that recurs. With `"none"`, no IDs or copies link any rows.
        time: a column of dates or numbers. Each fold then trains on the other domains' past, and scores the
            held-out domain's future. It stays an input unless it is dropped. By default it is a time by
            which the domains' targets move together, if there is one. `"none"` looks for none.
        drop: columns to leave out, as a list or as `"a,b"`.
        categorical: columns whose numbers are names.
        na: marks for missing cells, each as `token` or `column=token`, or by column as in `{"chol": 0}`.
        columns: the names, for files with no header.
        sheet: the sheet of a workbook that has several.
        decimal: `.` or `,`, where a file leaves that open.
        dates: `day-first` or `month-first`, where a file leaves that open.
        encoding: a text file's character set, if it is not UTF-8, UTF-16 or Western.
        image: the column of image paths, the only input unless you `mix`. Found by itself in most tables.
        skip_unreadable: leave out the images that cannot be read, instead of listing them in an error.
        data_dir: where benchmarks are kept.
        progress: show a bar while a large table is read, or many images are scanned.
        x: inputs in memory: a table `[rows, columns]`, images `[rows, channels, height, width]` or signals.
        y: their targets. `domain`, `group` and `time` are then arrays too.
        text: columns of free text, where that is not plain from their cells.
        mix: use a table's other columns beside its images.
        keep: columns that stay inputs although they look like identifiers, or give the target away.

    >>> import elsewhere as ew, pandas as pd
    >>> table = pd.DataFrame({"site": list("ab") * 20, "dose": range(40), "ill": ["no"] * 20 + ["yes"] * 20})
    >>> print(ew.read(table, target="ill", domain="site").overview())
    data: 40 rows from 2 domains (a, b).
    Target ill: 2 classes, no, yes (positive: yes).
    Numbers: dose.
    """
    options = Options(
        task, positive, as_list(drop), as_list(categorical), _marks(na), progress, text=as_list(text), mix=mix
    )
    finds_groups, finds_time = (not (isinstance(link, str) and link == NONE) for link in (group, time))
    group, time = group if finds_groups else None, time if finds_time else None
    link = partial(
        linked,
        keep=as_list(keep),
        categorical=[*options.categorical, *options.text],
        finds_groups=finds_groups,
        finds_time=finds_time,
    )
    names = split_names([columns]) if isinstance(columns, str) else as_list(columns)
    expected = [name for name in (target, domain, group) if isinstance(name, str)]
    declared = [*options.categorical, *options.text]
    labels = [*expected, *declared, *split_names(declared)]
    dialect = Dialect(
        None if columns is None else names,
        sheet,
        decimal,
        dates,
        encoding,
        expected,
        as_written=None if decimal else labels,
    )
    for_files: dict[str, object] = {"columns": columns, "sheet": sheet}
    for_named = {"target": target, "image": image, "mix": mix or None, **for_files}
    for_tables = for_named | {"drop": options.drop, "categorical": options.categorical, "na": options.na}
    for_tables |= {"text": options.text, "decimal": decimal, "dates": dates, "encoding": encoding}
    for_tables |= {"domain": domain, "group": group, "time": time, "keep": keep}
    if source is None:
        if x is None or y is None or domain is None:
            raise InputError(
                "Give a file, a data frame or a benchmark's name, or else all of x, y and domain."
            )
        _refuse(for_named, "arrays")
        return link(from_arrays(x, y, domain, group, options, dialect, time))
    if (
        x is not None
        or y is not None
        or not isinstance(domain, str | None)
        or not isinstance(group, str | None)
        or not isinstance(time, str | None)
    ):
        raise InputError(
            "With a file or data frame, name its columns. For arrays, use read(x=, y=, domain=)."
        )

    def of_table(table: Table) -> Data:
        look = partial(_scan_column, skip=skip_unreadable, progress=progress)
        data = from_table(
            table, options, target=target, domain=domain, group=group, image=image, time=time, look=look
        )
        return with_codebooks(link(data), with_coded_target(table, data.schema.target, task))

    if name := code_in(source):
        source = cast(Source, made(name, "data", lambda _: False))
        if isinstance(source, Data):
            _refuse(for_tables | {"task": task, "positive": positive}, "data that is already read")
            return source
    if isinstance(source, Mapping) and are_datasets(source):
        _refuse(for_tables, "Datasets")
        return replace(link(from_datasets(source, options)), name=name or "data")
    if is_dataset(source):
        raise InputError(
            'Give a Dataset for each domain, by its name: {"photo": photos, "sketch": sketches}.'
        )
    if (frame := named_rows(source)) is not None:
        _refuse(for_files, "a data frame")
        return of_table(Table.of(frame, dialect))
    paths = as_paths(source)
    if not (target and paths[0].is_dir()) and (known := benchmark_name(paths)):
        _refuse(for_tables | {"task": task, "positive": positive}, "a benchmark")
        return benchmark(known, data_dir=data_dir, progress=progress)
    if all(path.is_dir() and not holds_tables(path, target is not None) for path in paths):
        _refuse(for_tables | {"task": None if task == "classification" else task}, "folders of images")
        data = link(from_folders(paths, positive=positive, skip=skip_unreadable, progress=progress))
    elif is_npz(paths):
        _refuse(for_named | {"domain": domain, "time": time}, "an .npz file")
        data = link(_from_npz(paths[0], group, options, dialect))
    else:
        data = of_table(Table.read(paths, dialect, progress))
        pa.default_memory_pool().release_unused()  # it would keep the memory of the cells' text for itself
    return replace(
        data, name=listing((path.resolve().name if path.is_dir() else path.name for path in paths), 3)
    )


def read_for(metric: str | None, source: Source, **reading: Any) -> Data:
    """Return what `read` does, but let a named metric settle a target that could be classes or amounts."""
    try:
        return read(source, **reading)
    except TaskInDoubtError:
        if metric not in METRICS:
            raise
        reading["task"] = METRICS[metric].task
        return read(source, **reading)


def code_in(source: object) -> str:
    """`mine.py:data`, if that is all that a source names."""
    only = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
    return str(only) if is_code(only) else ""


def _from_npz(path: Path, group: str | None, options: Options, dialect: Dialect) -> Data:
    """An array that is called `group` is the group, unless another is named."""
    names = [name.lower() for name in ("x", "y", "domain", group) if name]
    arrays = read_arrays(path, names)
    x, y, domains = (arrays[name] for name in names[:3])
    groups = arrays.get((group or "group").lower())
    data = from_arrays(x, y, domains, groups, options, dialect)
    data = replace(data, schema=replace(data.schema, group=group))
    others = {name: array for name, array in arrays.items() if name not in names and array.shape == (len(x),)}
    if not others or groups is not None:
        return data
    note = (
        f"Not inputs: {listing(others)}. If one names the rows that belong together, such as a recording's "
        "windows, give it as --group."
    )
    unused = Table.of(pd.DataFrame(others).iloc[data.row_numbers], dialect)
    return replace(data, notes=(*data.notes, note), unused=unused)


def _scan_column(table: Table, name: str, skip: bool, progress: bool) -> tuple[Images, Array, list[str]]:
    files = locate(table.column(name), table.origins)
    if not any(map(os.path.exists, files)):
        raise InputError(
            f"Column {name!r} names images, but none is there, such as {files[0]}. Give paths from "
            "the table's folder, or --drop the column to learn from the others."
        )
    return scan(files, skip=skip, progress=progress)


def _marks(na: Names | Mapping[str, object]) -> list[str]:
    if isinstance(na, Mapping):
        return [f"{column}={mark}" for column, marks in na.items() for mark in as_list(marks)]
    return as_list(na)


def as_list(names: object) -> list[str]:
    if names is None:
        return []
    if isinstance(names, Mapping):
        raise InputError(f"Expected a list, not {names!r}.")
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
    return len(paths) == 1 and paths[0].suffix.lower() == ".npz"


def benchmark_name(paths: Sequence[Path]) -> str | None:
    """The benchmark that is meant, if any. A file or a folder of images with that name comes first."""
    name = str(paths[0])
    if len(paths) > 1 or paths[0].is_file() or (paths[0].is_dir() and holds_classes(paths[0])):
        return None
    if name in BENCHMARKS:
        return name
    if name == paths[0].stem and not paths[0].exists():
        raise unknown("file or benchmark", name, BENCHMARKS)
    return None


def _refuse(options: dict[str, Any], kind: str) -> None:
    if given := [f"--{name}" for name, value in options.items() if as_list(value)]:
        raise InputError(f"{listing(given)} cannot be used with {kind}.")
