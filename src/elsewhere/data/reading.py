"""From a table, arrays or PyTorch data sets to `Data`.

Each of the three finds the target and the domains, leaves out the rows that have no target, and reads the
inputs. `finished` then looks for identifiers and links between rows, and describes the inputs that remain.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.core.phrasing import option
from elsewhere.core.types import Array
from elsewhere.data import labels, notes, outcomes, periods
from elsewhere.data.dataset import Columns, Data, Rows, Times, as_typed_array
from elsewhere.data.follow_up import refuse_follow_up
from elsewhere.data.images.photos import image_column, image_notes, locate, require_mix
from elsewhere.data.images.scanning import Images, scan
from elsewhere.data.linking import linked, subjects_named
from elsewhere.data.row_source import NONE, ReadOptions, as_list
from elsewhere.data.schema import Schema
from elsewhere.data.signals.recordings import Recordings
from elsewhere.data.tables import cells, kinds
from elsewhere.data.tables.column import Column, NestedError
from elsewhere.data.tables.columnar import as_column, as_rows, require_same_order
from elsewhere.data.tables.dialect import find_column, find_columns, marks_by_column, name_key, split_names
from elsewhere.data.tables.kinds import CATEGORY, DATE, IMAGE, TEXT
from elsewhere.data.tables.reader import Reader, numbers_of
from elsewhere.data.tables.records import LIBSVM_LABEL
from elsewhere.data.tables.stray_rows import refuse_totals, without_strays
from elsewhere.data.tables.table import Table, without_splits
from elsewhere.data.torch_datasets import read_datasets
from elsewhere.data.training_outcomes import TrainingOutcomes
from elsewhere.data.value_labels import with_codebooks, with_coded_target
from elsewhere.targets import Regression

DATES_PROBED = 200  # the cells that show whether a column which is no input holds dates


@dataclass(frozen=True)
class Arrays:
    """Holds inputs in memory, and array-likes with a value for each of their rows."""

    x: Any
    y: Any
    domain: Any
    group: Any = None
    time: Any = None
    weight: Any = None
    event: Any = None
    exposure: Any = None


def from_table(table: Table, options: ReadOptions, recordings: Recordings | None = None) -> Data:
    """Return a table's rows as finished data. Without a column of domains, each file is a domain.

    Any `recordings` have the table's rows, and are then the only input.
    """
    told = list(table.notes)
    schema = _roles(table, options)
    target_name, domain_name, group_name = schema.target, schema.domain, schema.group
    table = with_coded_target(table, target_name, outcomes.task_implied(schema, options))
    table, strays = without_strays(table, target_name, domain_name)
    left_out = {target_name, domain_name, group_name, *outcomes.columns_named(schema).values()}
    left_out |= set(find_columns(options.drop, table.names))
    inputs = [name for name in table.names if name not in left_out]
    image_name = None if recordings else _image_column(table, inputs, options)
    marks = marks_by_column(options.na, table.names)
    schema = replace(schema, marks=marks, codebooks=dict(table.codebooks))

    reader = Reader(table, schema.marks_of)
    domains, merged = (reader.labels(domain_name), []) if domain_name else without_splits(table.files)
    groups = reader.labels(group_name) if group_name else None
    domains, filled = labels.filled_from_groups(domains, groups)
    targets, schema, kept = TrainingOutcomes.read(reader, schema, options)
    told += [*merged, *strays, *filled, *targets.notes]
    reader.turn_to(table.take(kept))

    images = None
    if image_name is not None:
        reader.finish([target_name])
        images, readable, faults = _scanned(reader.table, image_name, options)
        reader.turn_to(reader.table.take(readable))
        kept[kept] = readable
        inputs = [name for name in inputs if name != image_name]
        told += [_use_of_images(image_name, inputs, options), *faults]
    if recordings is None:
        x, schema = _inputs(reader, inputs, image_name, images, schema, options)
    else:
        reader.finish([target_name])
        x, schema = recordings[reader.table.index.to_numpy()], schema.with_recordings(recordings.sampling)

    data = _assemble(x, targets, domains, groups, kept, replace(schema, styles=dict(reader.styles)), options)
    of_images = image_notes(images, data) if images else []
    data = replace(
        data, images=None if x is images else images, notes=(*of_images, *data.notes, *told, *reader.notes)
    )
    data = with_codebooks(finished(_with_other_columns(data, reader, options.time), options))
    if options.event is None:
        refuse_follow_up(data)
    return data


def from_arrays(arrays: Arrays, options: ReadOptions) -> Data:
    """Return arrays as data that is not yet `finished`. Inputs with two axes are read as a table."""
    rows, dialect = as_rows(arrays.x), options.dialect
    require_same_order(vars(arrays))
    fields = list(arrays.y.dtype.names or ()) if isinstance(arrays.y, np.ndarray) else []
    if len(fields) == 2 and arrays.y.dtype[0].kind == "b":  # scikit-survival's form of a time to an event
        arrays = replace(arrays, event=arrays.y[fields[0]], y=arrays.y[fields[1]])
    if len(shape := np.shape(arrays.y)) == 2 and shape[1] > 1:
        raise _several_targets(f"y has {shape[1]} for each row")
    domains, y = (as_column(getattr(arrays, name), name, len(rows)) for name in ("domain", "y"))
    groups = None if arrays.group is None else as_column(arrays.group, "group", len(rows))
    refuse_totals(domains)
    domains, told = labels.filled_from_groups(domains, groups)
    table = Table.of(pd.DataFrame(rows), dialect, "x") if rows.ndim == 2 else None
    if table is None and (options.drop or options.declared):
        raise InputError("drop, text and categorical cannot be used with arrays of more than two axes.")
    if table is None and options.time is not None:
        raise InputError("These arrays have no columns. Give time= an array, with a time for each row.")
    if options.event not in (None, NONE):
        raise InputError("With arrays, give event= an array, which says for each row whether it happened.")
    columns = table.names if table else []
    # A model looks for these by name in a frame of new rows, where an input may be called weight too.
    roles: dict[str, Any] = {
        role: f"the {role}" if role in map(name_key, columns) else role
        for role in outcomes.ROLES
        if getattr(arrays, role) is not None
    }
    beside = {name: as_column(getattr(arrays, role), role, len(rows)) for role, name in roles.items()}
    marks = marks_by_column(options.na, list(dict.fromkeys(["y", *columns, *beside])))
    # If an input is called y too, a mark for y is meant for that input.
    schema = Schema("the target" if "y" in marks and "y" in columns else "y", marks=marks, **roles)

    of_y = Reader(Table.of(pd.DataFrame({schema.target: y, **beside}), dialect), schema.marks_of)
    targets, schema, kept = TrainingOutcomes.read(of_y, schema, options)
    of_y.finish([schema.target])
    told += [*targets.notes, *of_y.notes]
    if table is None:
        array = as_typed_array(np.asarray(rows if kept.all() else rows[kept]))
        data = _assemble(array, targets, domains, groups, kept, schema.with_array(array), options)
        data = replace(data, notes=(*data.notes, *told), source_index=np.flatnonzero(kept))
    else:
        reader, dropped = Reader(table, schema.marks_of), find_columns(options.drop, table.names)
        reader.turn_to(table.take(kept))
        frame, schema = _typed(reader, [name for name in columns if name not in dropped], schema, options)
        schema = replace(schema, styles=of_y.styles | reader.styles)
        data = _assemble(frame, targets, domains, groups, kept, schema, options)
        data = replace(data, notes=(*data.notes, *told, *reader.notes))
        data = _with_other_columns(data, reader, options.time)

    if arrays.time is not None:
        times = Table.of(as_column(arrays.time, "time", len(rows)).to_frame("time"), dialect)
        data = _timed(data, Reader(times.take(kept)), "time")
    return data


def from_datasets(datasets: Mapping[Any, object], options: ReadOptions) -> Data:
    """Return PyTorch's data sets as data that is not yet `finished`. Their inputs are used as they are."""
    x, y, domain = read_datasets(datasets, options.progress)
    data = from_arrays(Arrays(np.zeros((len(x), 1, 1), np.uint8), y, domain), options)  # reads the labels
    schema = replace(data.schema, shape=x.row_shape, pixels=x.dtype == np.uint8)
    return replace(data, x=x.take(data.row_numbers), schema=schema)


def finished(data: Data, options: ReadOptions) -> Data:
    """Return the data with its rows linked, and with notes on its target and on the inputs that remain."""
    data = linked(data, options)
    return replace(
        data, notes=(notes.of_target(data), *notes.of_outcomes(data), *notes.of_inputs(data), *data.notes)
    )


def as_regression(data: Data) -> Data:
    """Return data whose classes are numbered as a regression of those numbers."""
    y = numbers_of(pd.Series(data.target.classes, name=data.schema.target))[data.y]
    data = replace(data, y=y, target=Regression(), task_is_a_guess=False)
    return replace(data, notes=(notes.of_target(data), *data.notes[1:]))


def _roles(table: Table, options: ReadOptions) -> Schema:
    """Return a schema with the columns that the options give a role, as the table spells them."""
    target, choices = options.target or (LIBSVM_LABEL if table.sparse else None), listing(table.names)
    if target is None:
        raise InputError(f"Say which column to predict, with {option('target')}. The columns are: {choices}.")
    if not isinstance(target, str) or name_key(target) not in map(name_key, table.names):
        named = split_names(as_list(target), table.names)
        if len(named) > 1 and set(map(name_key, named)) <= set(map(name_key, table.names)):
            raise _several_targets(f"this names {len(named)}: {listing(named)}")
    target = find_column(target, table.names)
    if options.domain is None and (len(table.parts) < 2 or table.is_sharded):
        raise InputError(
            f"Say which column holds the domain, with {option('domain')}, or give a file for each domain. "
            f"The columns are: {choices}."
        )
    domain, group = (
        find_column(name, table.names) if name else None for name in (options.domain, options.group)
    )
    if target in (domain, group):
        raise InputError(f"{target!r} cannot be the target and also the domain or group.")
    beside: dict[str, Any] = {}
    for role, name in outcomes.columns_named(options).items():
        name = find_column(name, table.names)
        for other, taken in {"target": target, "domain": domain, "group": group, **beside}.items():
            if name == taken:
                raise InputError(f"{name!r} cannot be the {role} and also the {other}.")
        beside[role] = name
    return Schema(target, domain, group=group, **beside)


def _several_targets(found: str) -> InputError:
    return InputError(
        f"A model predicts one target, and {found}. Train a model for each. For a time to an event, give the "
        f"time as the target and the status as {option('event')}."
    )


def _image_column(table: Table, inputs: Sequence[str], options: ReadOptions) -> str | None:
    """Return the column of image paths that the user named, or else the input that is found to be one."""
    if options.image is not None:
        return find_column(options.image, table.names)
    name = image_column(table.file_names(inputs), len(inputs) == 1)
    if name is None and options.mix:
        raise InputError(
            f"{option('mix', True)} joins a column of images to the others, and there is none. "
            f"Name it with {option('image')}."
        )
    return name


def _scanned(table: Table, name: str, options: ReadOptions) -> tuple[Images, Array, list[str]]:
    """Return the readable images that a column names, the mask of their rows, and notes."""
    files = locate(table.column(name), table.origins)
    if not any(map(os.path.exists, files)):
        raise InputError(
            f"Column {name!r} names images, but none is there, such as {files[0]}. Give paths from "
            f"the table's folder, or use {option('drop', name)} to learn from the other columns."
        )
    return scan(files, skip=options.skip_unreadable, progress=options.progress)


def _use_of_images(name: str, others: Sequence[str], options: ReadOptions) -> str:
    """Return a note on whether the other columns are used beside the images."""
    if not others:
        return f"The inputs are the images in {name!r}."
    if options.mix:
        return f"The inputs are the images in {name!r}, and the other columns."
    mix = option("mix", True)
    if options.text:
        raise InputError(
            f"Only the images in {name!r} would be used, and no text. Add {mix}, or {option('drop', name)}."
        )
    return f"The inputs are the images in {name!r}. Not used: {listing(others)}. To use those too, add {mix}."


def _inputs(
    reader: Reader,
    names: Sequence[str],
    image_name: str | None,
    images: Images | None,
    schema: Schema,
    options: ReadOptions,
) -> tuple[Rows, Schema]:
    """Return a table's inputs, which are its typed columns, its images or both, and their schema."""
    if image_name is None or images is None:
        return _typed(reader, names, schema, options)
    if not (options.mix and names):
        require_mix(images, reader.table.index, image_name)
        return images, replace(schema, columns={image_name: IMAGE})
    x, schema = _typed(reader, names, schema, options)
    x = x.assign(**{image_name: pd.Series(images.sources, x.index, object)})
    return x, replace(schema, columns=schema.columns | {image_name: IMAGE})


def _typed(
    reader: Reader, names: Sequence[str], schema: Schema, options: ReadOptions
) -> tuple[pd.DataFrame, Schema]:
    """Return the named columns, each as the kind that its cells show, and the schema with those kinds."""
    if not names:
        raise InputError("No columns are left to predict from.")
    categories, texts = (
        find_columns(each, reader.table.names) for each in (options.categorical, options.text)
    )
    if both := [name for name in texts if name in categories]:
        raise InputError(f"{listing(both)} cannot be both {option('text')} and {option('categorical')}.")
    declared = dict.fromkeys(categories, CATEGORY) | dict.fromkeys(texts, TEXT)
    x = reader.frame({name: declared.get(name) for name in names}, options.progress)
    reader.finish([schema.target])
    return x, replace(schema, columns={name: reader.kinds[name] for name in names})


def _assemble(
    x: Rows,
    targets: TrainingOutcomes,
    domains: pd.Series,
    groups: pd.Series | None,
    kept: Array,
    schema: Schema,
    options: ReadOptions,
) -> Data:
    """Return the data of the `kept` rows. `x` has only those rows already, and the other parts have all."""
    targets, domains = targets.take(kept), domains[kept]
    y, target, schema, told = targets.encoded(schema, options)
    codes, names = labels.encode_domains(domains)
    if schema.event:
        target = outcomes.with_horizons(y, codes, schema.target, options.horizon)
        told = [*notes.of_horizon(target, options.horizon is None), *told]
    if doubtful := labels.marks_among(names):
        told.append(f"Taken for a domain's name, and not for a missing cell: {listing(doubtful)}.")
    told += labels.spelled_alike(cells.names(domains))[1]
    if target.classes and not (options.exact_labels or schema.positives):
        told += labels.spelled_alike(cells.names(targets.column.cells))[1]
    is_named = options.task or schema.positives or options.levels is not None
    data = Data(
        x,
        y,
        codes,
        names,
        target,
        schema,
        None if groups is None else subjects_named(groups[kept]),
        task_is_a_guess=targets.column.is_numeric and bool(target.classes) and not is_named,
        weight=targets.companions.weight,
        timeline=periods.by_names(names, codes, schema.domain),
    )
    return replace(data, notes=(*told, *notes.of_groups(data, getattr(groups, "name", None))))


def _with_other_columns(data: Data, reader: Reader, time_name: str | None) -> Data:
    """Return the data with its table's row numbers, its dates, and the columns that are no inputs."""
    table, schema = reader.table, data.schema
    dates, used = dict(_days_in(data.inputs, reader)), {*schema.columns, schema.target, schema.domain}
    used |= set(outcomes.columns_named(schema).values())
    unused = [name for name in table.names if name not in used]
    data = replace(
        data,
        timeline=periods.by_dates(dates, data.domain, data.domains, schema.domain) or data.timeline,
        dates=dates,
        unused=table.only(unused) if unused else None,
        source_index=table.index.to_numpy(),
    )
    if time_name is None:
        return data
    if (time_name := find_column(time_name, table.names)) in (schema.target, schema.domain):
        raise InputError(
            f"{time_name!r} cannot be the time and also the target or domain. "
            f"If the domains are periods, use {option('ordered', True)}."
        )
    return _timed(data, reader, time_name)


def _timed(data: Data, reader: Reader, name: str) -> Data:
    """Return the data with the named column as its time."""
    typed = reader.read(name)
    reader.finish([name])
    times = Times.of(name, typed)
    return replace(data, time=times, notes=(*data.notes, *notes.of_times(times)))


def _days_in(inputs: Columns, reader: Reader) -> Iterator[tuple[str, Array]]:
    """Yield the name and the days of each column of dates. Even a dropped one shows the domains' order."""
    for name in reader.table.names:
        if reader.kinds.get(name) == DATE:
            yield name, cells.days(inputs[name])
        elif name not in reader.inferred:
            with suppress(InputError, NestedError):
                if kinds.is_dates(Column(reader.table.column(name).dropna().head(DATES_PROBED))):
                    apart = Reader(reader.table)  # a fault in this column must not stop the reading
                    times = apart.read(name, DATE)
                    apart.finish()
                    yield name, cells.days(np.asarray(times))
