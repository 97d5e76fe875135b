"""From a table, arrays or PyTorch data sets to `Data`.

Each of the three finds the target and the domains, leaves out the rows that have no target, and reads the
inputs. `finished` then looks for identifiers and links between rows, and describes the inputs that remain.
For a file of Stata or SPSS, the last functions here settle which value labels a model keeps.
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
from elsewhere.core.privacy import FEWEST_PEOPLE, count_people
from elsewhere.core.types import Array
from elsewhere.data import labels, notes, periods
from elsewhere.data.dataset import Columns, Data, Rows, Times, as_typed_array
from elsewhere.data.images.photos import image_column, image_notes, locate, require_mix
from elsewhere.data.images.scanning import Images, scan
from elsewhere.data.linking import linked, subjects_named
from elsewhere.data.row_source import ReadOptions
from elsewhere.data.schema import Schema
from elsewhere.data.tables import cells, kinds
from elsewhere.data.tables.codebooks import MOST_STRAYS, Codebook, is_numeral, marks_among_classes, unit_after
from elsewhere.data.tables.column import Column, NestedError
from elsewhere.data.tables.columnar import as_column, as_rows, require_same_order
from elsewhere.data.tables.dialect import find_column, find_columns, marks_by_column
from elsewhere.data.tables.kinds import CATEGORY, DATE, IMAGE, NUMBER, TEXT
from elsewhere.data.tables.reader import Reader, numbers_of
from elsewhere.data.tables.records import LIBSVM_LABEL
from elsewhere.data.tables.stray_rows import refuse_totals, without_strays
from elsewhere.data.tables.table import Table, without_splits
from elsewhere.data.target_column import NO_NUMBER, TargetColumn
from elsewhere.data.torch_datasets import read_datasets
from elsewhere.targets import CLASSIFICATION, Regression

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


def from_table(table: Table, options: ReadOptions) -> Data:
    """Return a table's rows as finished data. Without a column of domains, each file is a domain."""
    told = list(table.notes)
    target_name, domain_name, group_name = _roles(table, options)
    table, strays = without_strays(
        with_coded_target(table, target_name, options.task), target_name, domain_name
    )
    left_out = {target_name, domain_name, group_name, *find_columns(options.drop, table.names)}
    inputs = [name for name in table.names if name not in left_out]
    image_name = _image_column(table, inputs, options)
    marks = marks_by_column(options.na, table.names)
    schema = Schema(target_name, domain_name, marks=marks, group=group_name, codebooks=dict(table.codebooks))

    reader = Reader(table, schema.marks_of)
    domains, merged = (reader.labels(domain_name), []) if domain_name else without_splits(table.files)
    groups = reader.labels(group_name) if group_name else None
    domains, filled = labels.filled_from_groups(domains, groups)
    targets, schema, kept = _labelled(reader, schema, options)
    told += [*merged, *strays, *filled, *notes.of_unlabelled(kept)]
    reader.turn_to(table.take(kept))

    images = None
    if image_name is not None:
        reader.finish([target_name])
        images, readable, faults = _scanned(reader.table, image_name, options)
        reader.turn_to(reader.table.take(readable))
        kept[kept] = readable
        inputs = [name for name in inputs if name != image_name]
        told += [_use_of_images(image_name, inputs, options), *faults]
    x, schema = _inputs(reader, inputs, image_name, images, schema, options)

    data = _assemble(x, targets, domains, groups, kept, replace(schema, styles=dict(reader.styles)), options)
    of_images = image_notes(images, data) if images else []
    data = replace(
        data, images=None if x is images else images, notes=(*of_images, *data.notes, *told, *reader.notes)
    )
    return with_codebooks(finished(_with_other_columns(data, reader, options.time), options))


def from_arrays(arrays: Arrays, options: ReadOptions) -> Data:
    """Return arrays as data that is not yet `finished`. Inputs with two axes are read as a table."""
    rows, dialect = as_rows(arrays.x), options.dialect
    require_same_order(vars(arrays))
    domains, y = (as_column(getattr(arrays, name), name, len(rows)) for name in ("domain", "y"))
    groups = None if arrays.group is None else as_column(arrays.group, "group", len(rows))
    refuse_totals(domains)
    domains, told = labels.filled_from_groups(domains, groups)
    table = Table.of(pd.DataFrame(rows), dialect, "x") if rows.ndim == 2 else None
    if table is None and (options.drop or options.declared):
        raise InputError("drop, text and categorical cannot be used with arrays of more than two axes.")
    if table is None and options.time is not None:
        raise InputError("These arrays have no columns. Give time= an array, with a time for each row.")
    columns = table.names if table else []
    marks = marks_by_column(options.na, list(dict.fromkeys(["y", *columns])))
    # If an input is called y too, a mark for y is meant for that input.
    schema = Schema("the target" if "y" in marks and "y" in columns else "y", marks=marks)

    of_y = Reader(Table.of(y.to_frame(schema.target), dialect), schema.marks_of)
    targets, schema, kept = _labelled(of_y, schema, options)
    of_y.finish([schema.target])
    told += [*notes.of_unlabelled(kept), *of_y.notes]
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

    if arrays.weight is not None:
        data = replace(data, weight=as_column(arrays.weight, "weight", len(rows)).to_numpy(float)[kept])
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
    return replace(data, notes=(notes.of_target(data), *notes.of_inputs(data), *data.notes))


def as_regression(data: Data) -> Data:
    """Return data whose classes are numbered as a regression of those numbers."""
    y = numbers_of(pd.Series(data.target.classes, name=data.schema.target))[data.y]
    data = replace(data, y=y, target=Regression(), task_is_a_guess=False)
    return replace(data, notes=(notes.of_target(data), *data.notes[1:]))


def _roles(table: Table, options: ReadOptions) -> tuple[str, str | None, str | None]:
    """Return the names of the target, the domain and the group, as the table spells them."""
    target, choices = options.target or (LIBSVM_LABEL if table.sparse else None), listing(table.names)
    if target is None:
        raise InputError(f"Say which column to predict, with {option('target')}. The columns are: {choices}.")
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
    return target, domain, group


def _labelled(reader: Reader, schema: Schema, options: ReadOptions) -> tuple[TargetColumn, Schema, Array]:
    """Return the target's column, the schema with its marks for a missing target, and which rows have one."""
    name = schema.target
    targets = TargetColumn.read(reader, name, options.known_task, options.metric)
    if targets.is_numeric:
        schema = replace(schema, marks=schema.marks | {name: schema.marks.get(name, []) + NO_NUMBER})
    present = targets.present(schema.marks_of(name)).copy()
    if not present.any():
        reader.finish([name])
        raise InputError(f"The target {name!r} has no values.")
    return targets, schema, present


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
    targets: TargetColumn,
    domains: pd.Series,
    groups: pd.Series | None,
    kept: Array,
    schema: Schema,
    options: ReadOptions,
) -> Data:
    """Return the data of the `kept` rows. `x` has only those rows already, and the other parts have all."""
    written, domains, positive = targets.cells[kept], domains[kept], options.positive
    marks, told = schema.marks_of(schema.target), []
    if targets.is_classes:
        if positives := labels.positives_among(written, marks, positive):
            written, positive = labels.as_yes_or_no(written, marks, positives), "yes"
            schema = replace(schema, positives=positives)
            told.append(f"Read as yes: {listing(positives)}. The other labels are no.")
        classes = labels.classes_of(written, marks, options.exact_labels)
        target = labels.with_positive(classes, positive, schema.target, schema.codebook_of(schema.target))
    elif positive is not None:
        raise labels.needs_two_classes(schema.target)
    else:
        target = targets.kind()
    y = labels.encode_targets(written, marks, target)[0]
    if len(np.unique(y)) < 2:
        raise InputError(f"The target {schema.target!r} never varies, so there is nothing to learn.")

    codes, names = labels.encode_domains(domains)
    if doubtful := labels.marks_among(names):
        told.append(f"Taken for a domain's name, and not for a missing cell: {listing(doubtful)}.")
    for column in [domains, written] if targets.is_classes and not options.exact_labels else [domains]:
        told += labels.spelled_alike(cells.names(column))[1]
    is_a_guess = targets.is_numeric and targets.is_classes and not (options.task or schema.positives)
    data = Data(
        x,
        y,
        codes,
        names,
        target,
        schema,
        None if groups is None else subjects_named(groups[kept]),
        task_is_a_guess=is_a_guess,
        timeline=periods.by_names(names, codes, schema.domain),
    )
    return replace(data, notes=(*told, *notes.of_groups(data, getattr(groups, "name", None))))


def _with_other_columns(data: Data, reader: Reader, time_name: str | None) -> Data:
    """Return the data with its table's row numbers, its dates, and the columns that are no inputs."""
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


def with_coded_target(table: Table, target: str, task: str | None) -> Table:
    """Return the table with a labelled target's non-answers as missing.

    For any task but classification, the target is read as its codes and not as their labels.
    """
    codebook = table.codebooks.get(target)
    if codebook is None or not codebook.are_names:
        return table
    missing = (*codebook.missing, *marks_among_classes(codebook.labels))
    return table.decoded(
        {target: replace(codebook, are_names=task in (None, CLASSIFICATION), missing=missing)}
    )


def with_codebooks(data: Data) -> Data:
    """Return the data with only the codebooks that its model needs for new rows, and with notes on them."""
    schema, kept = data.schema, {}
    levels = {name: data.inputs[name].categories for name in schema.columns_of(CATEGORY)}
    levels |= {schema.target: data.target.classes} | ({schema.domain: data.domains} if schema.domain else {})
    for name in [*levels, *schema.columns_of(NUMBER)]:
        if codebook := schema.codebook_of(name):
            kept[name] = _without_people(codebook, data, name) if name in schema.columns else codebook
        elif len(levels.get(name, ())) and all(is_numeral(cells.key(level)) for level in levels[name]):
            kept[name] = Codebook()  # training had codes, so a new file's labels are passed over
    return replace(data, schema=replace(schema, codebooks=kept), notes=(*data.notes, *_notes(kept)))


def _without_people(codebook: Codebook, data: Data, name: str) -> Codebook:
    """Return an input's codebook without the labels that could name a person."""
    if codebook.are_names and data.schema.columns[name] == CATEGORY:
        column = data.inputs[name]
        people = count_people(column.codes.astype(np.int64) + 1, data.subject, len(column.categories) + 1)[1:]
        totals = pd.Series(people).groupby(list(map(cells.casefold_key, column.categories))).sum()
        common = set(totals.index[totals >= FEWEST_PEOPLE])
        safe = [code for code in codebook.labels if cells.casefold_key(codebook.name_of(code)) in common]
    else:
        remarks = [code for code, label in codebook.labels.items() if not is_numeral(label)]
        worded = [code for code in remarks if unit_after(code, codebook.labels[code]) is None]
        are_few = len(set(worded) - set(codebook.missing)) <= MOST_STRAYS
        safe = [code for code in remarks if are_few or code not in worded]
    labels = {code: codebook.labels[code] for code in (*safe, *codebook.missing) if code in codebook.labels}
    written = set(map(cells.casefold_key, labels.values()))
    return replace(
        codebook,
        labels=labels,
        repeated=tuple(label for label in codebook.repeated if label in written),
    )


def _notes(codebooks: Mapping[str, Codebook]) -> list[str]:
    """Return a line for each way in which labels were read that is not plain to see."""
    missing = {
        name: [f"{code} is {each.labels[code]}" for code in each.missing if code in each.labels]
        for name, each in codebooks.items()
    }
    groups = {
        "Read as their numbers, and not as their labels": [
            name
            for name, each in codebooks.items()
            if not each.are_names and each.labels.keys() - each.missing
        ],
        "Read as missing": [f"{name} ({listing(codes, 4)})" for name, codes in missing.items() if codes],
        "Codes that share a label are kept apart in": [
            name for name, each in codebooks.items() if each.repeated
        ],
    }
    return [f"{title}: {listing(items, 8)}." for title, items in groups.items() if items]
