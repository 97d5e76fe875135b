"""From tables and arrays to `Data`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from elsewhere.core.errors import InputError, listing
from elsewhere.core.types import Array
from elsewhere.data import labels, notes, periods
from elsewhere.data.coded_columns import with_coded_target
from elsewhere.data.dataset import Data
from elsewhere.data.identifiers import subjects_named
from elsewhere.data.images.photos import image_column, image_notes, require_mix
from elsewhere.data.images.scanning import Images
from elsewhere.data.rows import Columns, Rows, as_typed_array
from elsewhere.data.schema import Schema
from elsewhere.data.tables import cells, kinds
from elsewhere.data.tables.column import Column, NestedError
from elsewhere.data.tables.columnar import as_column, as_rows, require_same_order
from elsewhere.data.tables.dialect import Dialect, find_column, find_columns, marks_by_column
from elsewhere.data.tables.kinds import CATEGORY, DATE, IMAGE, TEXT
from elsewhere.data.tables.partitions import without_splits
from elsewhere.data.tables.reader import Reader, numbers_of
from elsewhere.data.tables.records import LIBSVM_LABEL
from elsewhere.data.tables.stray_rows import refuse_totals, without_strays
from elsewhere.data.tables.table import Table
from elsewhere.data.target_column import NO_NUMBER, TargetColumn
from elsewhere.data.times import Times
from elsewhere.data.torch_datasets import read_datasets
from elsewhere.targets import Regression


@dataclass(frozen=True)
class Options:
    """The arguments of `read` that say what cells mean.

    Attributes:
        exact_labels: keep `Low` and `low` apart, as scikit-learn does.
        mix: use a table's other columns beside its images.
    """

    task: str | None = None
    positive: object = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    na: Sequence[str] = ()
    progress: bool = False
    exact_labels: bool = False
    text: Sequence[str] = ()
    mix: bool = False

    @property
    def known_task(self) -> str | None:
        return "classification" if self.task is None and self.positive is not None else self.task


def from_table(
    table: Table,
    options: Options,
    *,
    target: str | None,
    domain: str | None,
    group: str | None = None,
    image: str | None = None,
    time: str | None = None,
    look: Callable[[Table, str], tuple[Images, Array, list[str]]],
) -> Data:
    """Without a `domain` column, each file is a domain. `look` scans a table's column of image paths."""
    told = list(table.notes)
    target, domain, group = _roles(table, target, domain, group)
    table = with_coded_target(table, target, options.task)
    table, strays = without_strays(table, target, domain)
    left_out = {target, domain, group, *find_columns(options.drop, table.names)}
    inputs = [name for name in table.names if name not in left_out]
    image = (
        image_column(table.file_names(inputs), len(inputs) == 1)
        if image is None
        else find_column(image, table.names)
    )
    schema = Schema(target, domain, marks=marks_by_column(options.na, table.names), group=group)
    schema = replace(schema, codebooks=dict(table.codebooks))

    reader = Reader(table, schema.marks_of)
    domains = reader.labels(domain) if domain else table.files
    groups = reader.labels(group) if group else None
    if domain is None:
        domains, merged = without_splits(domains)
        told += merged
    domains, filled = labels.filled_from_groups(domains, groups)
    targets, schema, kept = _labelled(reader, schema, options)
    told += [*strays, *filled, *_unlabelled_note(kept)]
    reader.turn_to(table.take(kept))
    images = None
    if image is not None:
        reader.finish([target])
        images, readable, faults = look(reader.table, image)
        reader.turn_to(reader.table.take(readable))
        kept[kept] = readable
        inputs = [name for name in inputs if name != image]
        told += [_use_of_images(image, inputs, options), *faults]
    elif options.mix:
        raise InputError(
            "--mix joins a column of images to the others, and there is none. Name it with --image."
        )
    x: Rows
    if image and images and not (options.mix and inputs):
        require_mix(images, reader.table.index, image)
        x, schema, describe = images, replace(schema, columns={image: IMAGE}), partial(image_notes, images)
        images = None
    else:
        x, schema = _typed(reader, inputs, schema, options)
        describe = partial(notes.of_columns, x)
    groups = None if groups is None else groups[kept]
    schema = replace(schema, styles=dict(reader.styles))
    data = _assemble(x, targets.take(kept), domains[kept], groups, schema, options, describe)
    data = replace(data, notes=(*data.notes, *told, *reader.notes))
    return _with_the_rest(_with_images(data, image, images) if image and images else data, reader, time)


def from_arrays(
    x: object,
    y: ArrayLike,
    domain: ArrayLike,
    group: ArrayLike | None,
    options: Options,
    dialect: Dialect | None = None,
    time: str | ArrayLike | None = None,
) -> Data:
    """Two axes make a table. More are images `[n, channels, height, width]` or other tensors."""
    rows, dialect = as_rows(x), dialect or Dialect()
    require_same_order({"x": x, "y": y, "domain": domain, "group": group, "time": time})
    domains = as_column(domain, "domain", len(rows))
    groups = None if group is None else as_column(group, "group", len(rows))
    refuse_totals(domains)
    domains, told = labels.filled_from_groups(domains, groups)
    table = Table.of(pd.DataFrame(rows), dialect, "x") if rows.ndim == 2 else None
    if table is None and (options.drop or options.categorical or options.text):
        raise InputError("drop, text and categorical cannot be used with arrays of more than two axes.")
    columns = table.names if table else []
    marks = marks_by_column(options.na, list(dict.fromkeys(["y", *columns])))
    schema = Schema("the target" if "y" in marks and "y" in columns else "y", marks=marks)  # x's is meant

    of_y = Reader(Table.of(as_column(y, "y", len(rows)).to_frame(schema.target), dialect), schema.marks_of)
    targets, schema, kept = _labelled(of_y, schema, options)
    of_y.finish([schema.target])
    told += [*_unlabelled_note(kept), *of_y.notes]
    others = targets.take(kept), domains[kept], None if groups is None else groups[kept]
    if table is None:
        if isinstance(time, str):
            raise InputError("These arrays have no columns. Give time= an array, with a time for each row.")
        array = as_typed_array(np.asarray(rows if kept.all() else rows[kept]))
        data = _assemble(array, *others, schema.with_array(array), options, notes.of_array)
        data = replace(data, notes=(*data.notes, *told), source_index=np.flatnonzero(kept))
    else:
        reader, dropped = Reader(table, schema.marks_of), find_columns(options.drop, table.names)
        reader.turn_to(table.take(kept))
        frame, schema = _typed(reader, [name for name in table.names if name not in dropped], schema, options)
        schema = replace(schema, styles=of_y.styles | reader.styles)
        data = _assemble(frame, *others, schema, options, partial(notes.of_columns, frame))
        data = replace(data, notes=(*data.notes, *told, *reader.notes))
        data = _with_the_rest(data, reader, time if isinstance(time, str) else None)
    if isinstance(time, str | None):
        return data
    column = as_column(time, "time", len(rows)).to_frame("time")
    return _timed(data, Reader(Table.of(column, dialect).take(kept)), "time")


def from_datasets(datasets: Mapping[Any, object], options: Options) -> Data:
    """PyTorch's, one or a pair for each domain. Their rows are used as they are, whatever their shape."""
    x, y, domain = read_datasets(datasets, options.progress)
    data = from_arrays(np.zeros((len(x), 1, 1), np.uint8), y, domain, None, options)  # for labels and notes
    schema = replace(data.schema, shape=x.row_shape, pixels=x.dtype == np.uint8)
    about_inputs = notes.of_array(data)
    told = [note for note in data.notes if note not in about_inputs]
    told.append(
        f"The inputs have the shape {list(x.row_shape)}, and are {'' if x.augment else 'not '}augmented."
    )
    return replace(data, x=x.take(data.row_numbers), schema=schema, notes=tuple(told))


def as_regression(data: Data) -> Data:
    """Read numbered classes as the numbers that they are."""
    y = numbers_of(pd.Series(data.target.classes, name=data.schema.target))[data.y]
    told = (notes.of_task(data.schema.target, Regression()), *data.notes[1:])
    return replace(data, y=y, target=Regression(), notes=told, task_is_a_guess=False)


def _use_of_images(image: str, others: Sequence[str], options: Options) -> str:
    if not others:
        return f"The inputs are the images in {image!r}."
    if options.mix:
        return f"The inputs are the images in {image!r}, and the other columns."
    if options.text:
        raise InputError(
            f"Only the images in {image!r} would be used, and no text. Add --mix, or --drop them."
        )
    return (
        f"The inputs are the images in {image!r}. Not used: {listing(others)}. "
        "To use those too, add --mix, or mix=True in Python."
    )


def _with_images(data: Data, name: str, images: Images) -> Data:
    """A table's data, with one more column that names images."""
    assert isinstance(data.x, pd.DataFrame)
    return replace(
        data,
        x=data.x.assign(**{name: pd.Series(images.sources, data.x.index, object)}),
        schema=replace(data.schema, columns=data.schema.columns | {name: IMAGE}),
        images=images,
        notes=(*data.notes, *image_notes(images, data)),
    )


def _roles(
    table: Table, target: str | None, domain: str | None, group: str | None
) -> tuple[str, str | None, str | None]:
    """The table's own names for the target, the domain and the group."""
    target, names = target or (LIBSVM_LABEL if table.sparse else None), listing(table.names)
    if target is None:
        raise InputError(
            f"Say which column to predict, with --target, or target= in Python. The columns are: {names}."
        )
    target = find_column(target, table.names)
    if domain is None and (len(table.parts) < 2 or table.is_sharded):
        raise InputError(
            "Say which column holds the domain, with --domain, or domain= in Python, or give a file for each "
            f"domain. The columns are: {names}."
        )
    domain, group = (find_column(name, table.names) if name else None for name in (domain, group))
    if target in (domain, group):
        raise InputError(f"{target!r} cannot be the target and also the domain or group.")
    return target, domain, group


def _labelled(reader: Reader, schema: Schema, options: Options) -> tuple[TargetColumn, Schema, Array]:
    """The target, the schema with its marks for a missing one, and which rows have one."""
    name = schema.target
    target = TargetColumn.read(reader, name, options.known_task)
    if target.is_numeric:
        schema = replace(schema, marks=schema.marks | {name: schema.marks.get(name, []) + NO_NUMBER})
    present = target.present(schema.marks_of(name)).copy()
    if not present.any():
        reader.finish([name])
        raise InputError(f"The target {name!r} has no values.")
    return target, schema, present


def _unlabelled_note(kept: Array) -> list[str]:
    return [] if kept.all() else [f"Rows left out for having no target: {(~kept).sum():,}."]


def _typed(
    reader: Reader, inputs: Sequence[str], schema: Schema, options: Options
) -> tuple[pd.DataFrame, Schema]:
    """The inputs, each as the kind that its cells show, and the schema that remembers those."""
    if not inputs:
        raise InputError("No columns are left to predict from.")
    categories, texts = (
        find_columns(names, reader.table.names) for names in (options.categorical, options.text)
    )
    if both := [name for name in texts if name in categories]:
        raise InputError(f"{listing(both)} cannot be both --text and --categorical.")
    declared = dict.fromkeys(categories, CATEGORY) | dict.fromkeys(texts, TEXT)
    x = reader.frame({name: declared.get(name) for name in inputs}, options.progress)
    reader.finish([schema.target])
    return x, replace(schema, columns={name: reader.kinds[name] for name in inputs})


def _assemble(
    x: Rows,
    target: TargetColumn,
    domain: pd.Series,
    group: pd.Series | None,
    schema: Schema,
    options: Options,
    describe: Callable[[Data], list[str]],
) -> Data:
    """Join the parts of rows that all have a target. `describe` gives the notes on their inputs."""
    marks, written, positive, told = schema.marks_of(schema.target), target.cells, options.positive, []
    if target.is_classes and (positives := labels.positives_among(written, marks, positive)):
        written, positive = labels.as_yes_or_no(written, marks, positives), "yes"
        schema = replace(schema, positives=positives)
        told.append(f"Read as yes: {listing(positives)}. The other labels are no.")
    classes = labels.classes_of(written, marks, options.exact_labels) if target.is_classes else ()
    task = labels.with_positive(classes, positive, schema.target, (schema.codebooks or {}).get(schema.target))
    y = labels.encode_targets(written, marks, task)[0]
    if len(np.unique(y)) < 2:
        raise InputError(f"The target {schema.target!r} never varies, so there is nothing to learn.")
    codes, domains = labels.encode_domains(domain)
    if doubtful := labels.marks_among(domains):
        told.append(f"Taken for a domain's name, and not for a missing cell: {listing(doubtful)}.")
    for names in [domain, written] if classes and not options.exact_labels else [domain]:
        told += labels.spelled_alike(cells.names(names))[1]
    data = Data(
        x,
        y,
        codes,
        domains,
        task,
        schema,
        None if group is None else subjects_named(group),
        task_is_a_guess=bool(target.is_numeric and classes and options.task is None and not schema.positives),
        timeline=periods.by_names(domains, codes, schema.domain),
    )
    told += notes.of_groups(data, getattr(group, "name", None))
    return replace(data, notes=(notes.of_task(schema.target, task), *describe(data), *told))


def _with_the_rest(data: Data, reader: Reader, time: str | None) -> Data:
    """With what else its table tells: the rows' numbers, their dates, and the columns that are no inputs."""
    table, schema = reader.table, data.schema
    dates, used = dict(_days_in(data.inputs, reader)), {*schema.columns, schema.target, schema.domain}
    unused = [name for name in table.names if name not in used]
    data = replace(
        data,
        timeline=periods.by_dates(dates, data.domain, data.domains, schema.domain) or data.timeline,
        dates=dates,
        unused=table.only(unused) if unused else None,
        source_index=table.index.to_numpy(),
    )
    if time is None:
        return data
    if (time := find_column(time, table.names)) in (schema.target, schema.domain):
        raise InputError(
            f"{time!r} cannot be the time and also the target or domain. "
            "If the domains are periods, use --ordered, or ordered=True in Python."
        )
    return _timed(data, reader, time)


def _timed(data: Data, reader: Reader, name: str) -> Data:
    typed = reader.read(name)
    reader.finish([name])
    times = Times.of(name, typed)
    return replace(data, time=times, notes=(*data.notes, *notes.of_times(times)))


def _days_in(inputs: Columns, reader: Reader) -> Iterator[tuple[str, Array]]:
    """Each column that reads as dates. One that is no input still shows the domains' order."""
    for name in reader.table.names:
        if reader.kinds.get(name) == DATE:
            yield name, cells.days(inputs[name])
        elif name not in reader.inferred:
            with suppress(InputError, NestedError):
                if kinds.is_dates(Column(reader.table.column(name).dropna().head(200))):
                    apart = Reader(reader.table)
                    times = apart.read(name, DATE)
                    apart.finish()
                    yield name, cells.days(np.asarray(times))
