"""`read`, and `open_rows`: the one place that tells what kind of source it has been given."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from elsewhere.core.errors import InputError
from elsewhere.core.types import AnyPath
from elsewhere.core.user_code import is_code, made
from elsewhere.data.array_files import NpzFiles, NpzRecordings
from elsewhere.data.dataset import Data
from elsewhere.data.reading import Arrays
from elsewhere.data.row_source import Names, ReadOptions, RowSource
from elsewhere.data.schema import Schema
from elsewhere.data.signals.recording_files import RecordingFiles, TsFiles
from elsewhere.data.signals.recording_tables import RecordingTables
from elsewhere.data.source_kinds import (
    AlreadyRead,
    ArraysInMemory,
    FrameInMemory,
    ImageFiles,
    NamedBenchmark,
    TableFiles,
    TorchDatasets,
)
from elsewhere.data.tables.columnar import Frame
from elsewhere.data.text_sources import TextFiles, TextsInMemory

Source: TypeAlias = AnyPath | Sequence[AnyPath] | Frame | Mapping[str, Any]

# The first kind that matches a source reads it. A new kind of file goes before ImageFiles.
KINDS: list[type[RowSource]] = [
    AlreadyRead,
    TorchDatasets,
    TextsInMemory,
    NamedBenchmark,
    NpzRecordings,
    NpzFiles,
    TextFiles,
    TsFiles,
    RecordingFiles,
    RecordingTables,
    ImageFiles,
    TableFiles,
    FrameInMemory,
    ArraysInMemory,
]


def read(
    source: Source | Data | None = None,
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
    event: str | ArrayLike | None = None,
    horizon: float | str | Sequence[float] | None = None,
    exposure: str | ArrayLike | None = None,
    levels: str | Sequence[object] | None = None,
    weight: str | ArrayLike | None = None,
    signal: Names = (),
    window: int | str | None = None,
) -> Data:
    """Read labelled rows from several domains.

    Args:
        source: a data frame of pandas, Polars or Arrow, one or more files or folders of tables, a folder
            `domain/class/image`, a folder `class/image` for each domain, such folders of WAV, FLAC or EDF,
            `.ts` files, `.npz` files of `x`, `y` and `domain`, or a benchmark's name. Or a dict with each
            domain's PyTorch `Dataset`, or its pair of them for training and for scoring. Or `"mine.py:data"`,
            which is or returns any of these. For arrays in memory, give `x`, `y` and `domain` instead.
        target: the column to predict.
        domain: the column that names each row's domain. Without it, each of several files is a domain.
        task: `classification`, `regression`, `count` or `ordinal`. Inferred by default; see `Data.notes`.
        positive: the class that F1 is about. Of more than two classes, those to read as `yes`. With an
            `event`, the labels of that column which are the event.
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
        skip_unreadable: leave out the images or recordings that cannot be read, instead of refusing them.
        data_dir: where benchmarks are kept.
        progress: show a bar while a large table is read, or many images are scanned.
        x: inputs in memory: a table `[rows, columns]`, images `[rows, channels, height, width]` or signals.
        y: their targets. `domain`, `group`, `time`, `event`, `exposure` and `weight` are then arrays too.
        text: columns of free text, where that is not plain from their cells.
        mix: use a table's other columns beside its images.
        keep: columns that stay inputs although they look like identifiers, or give the target away.
        event: the column that says whether the event happened at the target's time, or the row was censored
            then. `"none"` says that a table which seems to hold a time and a status does not.
        horizon: the times by which to predict the risk of the event, as a list or as `"365,1825"`. By default
            it is one time that most domains' follow-up reaches.
        exposure: for a count, the column with how long or how widely each row was observed.
        levels: the target's ordered classes from lowest to highest, as a list or as `"low,mid,high"`.
        weight: the column with how much each row counts, in training and in every score.
        signal: the channels of a table that has a row for each sample. `group` then names the recording, and
            `time` the sample's time. For EDF files, the channels to use.
        window: how recordings are cut, as a time such as `"2s"` or as a number of samples. Where labels
            change within a recording, each window is a row.

    >>> import elsewhere as ew, pandas as pd
    >>> table = pd.DataFrame({"site": list("ab") * 20, "dose": range(40), "ill": ["no"] * 20 + ["yes"] * 20})
    >>> print(ew.read(table, target="ill", domain="site").overview())
    data: 40 rows from 2 domains (a, b).
    Target ill: 2 classes, no, yes (positive: yes).
    Numbers: dose.
    """
    return read_for(None, **locals())


def read_for(
    metric: str | None, source: object, *, x: object = None, y: object = None, **reading: Any
) -> Data:
    """Return what `read` does, but let a named metric settle a target that could be classes or amounts."""
    if strangers := sorted(reading.keys() - inspect.signature(read).parameters):
        raise TypeError(f"There is no argument named {strangers[0]!r}, neither here nor in read.")
    # Each of these options is either the name of a column, or an array with a value for each row.
    links = {name: reading.get(name) for name in ("domain", "group", "time", "event", "exposure", "weight")}
    arrays = {name: reading.pop(name) for name, link in links.items() if not isinstance(link, str | None)}
    if source is None:
        if x is None or y is None or "domain" not in arrays:
            raise InputError(
                "Give a file, a data frame or a benchmark's name, or else all of x, y and domain."
            )
        source = Arrays(x, y, **arrays)
    elif arrays or x is not None or y is not None:
        raise InputError(
            "With a file or data frame, name its columns. For arrays, use read(x=, y=, domain=)."
        )
    opened = open_rows(source, ReadOptions.of(metric=metric, **reading))
    data, code = opened.data(), _code_in(source)
    return replace(data, name=code) if code and isinstance(opened, TorchDatasets) else data


def open_rows(source: object, options: ReadOptions, schema: Schema | None = None) -> RowSource:
    """Return the reader of a source, for training, predicting, evaluating, monitoring or adapting.

    Args:
        source: anything that `read` or a model's methods take.
        options: how to read it. An option that does not suit its kind is refused.
        schema: the schema of the model that will take the rows, if they are not for training.
    """
    if (code := _code_in(source)) and not TextsInMemory(source, options, schema).matches():
        source = made(code, "data", lambda _: False)
    for kind in KINDS:
        if (opened := kind(source, options, schema)).matches():
            opened.require_usable_options()
            return opened
    raise InputError(f"Cannot read a {type(source).__name__}. For arrays, use read(x=, y=, domain=).")


def _code_in(source: object) -> str:
    """Return a name such as `mine.py:data` if that is the whole source, or else an empty text."""
    only = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
    return str(only) if is_code(only) else ""
