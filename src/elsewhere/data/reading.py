"""From tables and arrays to `Data`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from elsewhere.core.errors import InputError, listing
from elsewhere.core.task import Task
from elsewhere.core.types import Array
from elsewhere.data import periods
from elsewhere.data.columns import MOST_CATEGORIES
from elsewhere.data.dataset import Data
from elsewhere.data.labels import (
    as_yes_or_no,
    encode_domains,
    encode_targets,
    infer_task,
    positives_among,
    spelled_alike,
)
from elsewhere.data.photos import image_column, image_notes
from elsewhere.data.schema import CATEGORY, DATE, NUMBER, Rows, Schema, find_column
from elsewhere.io import cells, notation
from elsewhere.io.formats import LIBSVM_LABEL, named_frame
from elsewhere.io.images import Images
from elsewhere.io.tables import Table


def from_table(
    table: Table,
    *,
    target: str | None,
    domain: str | None,
    task: str | None = None,
    positive: object = None,
    group: str | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    na: Sequence[str] = (),
    image: str | None = None,
    look: Callable[[pd.Series], tuple[Images, Array, list[str]]],
) -> Data:
    """Without a `domain` column, each file is a domain. `look` scans a column of image paths."""
    frame, target = table.cells, target or (LIBSVM_LABEL if table.sparse else None)
    if target is None:
        raise InputError(f"Say which column to predict, with --target. The columns are: {listing(frame)}.")
    if domain is None and len(table.parts) < 2:
        raise InputError(
            f"Say which column holds the domain, with --domain, or give a file for each domain. "
            f"The columns are: {listing(frame)}."
        )
    target = find_column(target, frame.columns)
    domain_column = find_column(domain, frame.columns) if domain else None
    group = group and find_column(group, frame.columns)
    if target in (domain_column, group):
        raise InputError(f"{target!r} cannot be the target and also the domain or group.")
    left_out = {target, domain_column, group, *(find_column(name, frame.columns) for name in drop)}
    schema = Schema(target, domain_column, marks=_marks(na, list(frame.columns)))
    inputs = [name for name in frame.columns if name not in left_out]
    domains, groups = frame[domain_column] if domain_column else table.files, frame[group] if group else None
    declared = [find_column(name, frame.columns) for name in categorical]
    image = image_column(frame[inputs]) if image is None else find_column(image, frame.columns)
    amounts = set() if image else set(inputs) - set(declared)
    if (
        task != "classification" and cells.names(frame[target].drop_duplicates()[:100]).nunique() > 2
    ):  # labels stay as written
        amounts.add(target)
    plain, notations = table.plain(amounts.__contains__, {})
    notes = [*table.notes, *(note for each in notations for note in each.notes)]
    schema = replace(schema, notation={key: value for each in notations for key, value in each.found.items()})
    if image is None:
        schema = _with_columns(schema, plain[inputs], declared)
        data = _assemble(plain[inputs], plain[target], domains, groups, schema, task, positive)
    else:
        images, kept, faults = look(frame[image])
        groups, schema = None if groups is None else groups[kept], replace(schema, image=image)
        data = _assemble(images, plain[target][kept], domains[kept], groups, schema, task, positive)
        unused = listing(name for name in inputs if name != image)
        notes += [
            f"The inputs are the images in {image!r}" + (f". Not used: {unused}." if unused else "."),
            *faults,
        ]
    places = pd.Index([cells.fold(name) for name in data.domains])
    codes = places.get_indexer(
        pd.Index(cells.names(domains, missing=frozenset()).astype(str).map(cells.fold))
    )
    timeline = periods.by_dates(_dates_in(table, plain, amounts), codes, data.domains) or data.timeline
    return replace(data, notes=(*data.notes, *notes), timeline=timeline)


def _dates_in(table: Table, plain: pd.DataFrame, in_plain: set[str]) -> Iterator[Array]:
    """The days of each column that reads as dates. One that is dropped still shows the domains' order."""
    for name, column in table.cells.select_dtypes(exclude="number").items():
        with suppress(InputError):
            if cells.mostly(cells.text(column.dropna().head(200), ()).dropna(), notation.DATE):
                frame = plain if name in in_plain else table.plain(str(name).__eq__, {})[0]
                yield cells.days(pd.Series(cells.dates(frame[name])))


def from_arrays(
    x: ArrayLike | pd.DataFrame,
    y: ArrayLike,
    domain: ArrayLike,
    group: ArrayLike | None = None,
    *,
    task: str | None = None,
    positive: object = None,
) -> Data:
    """Two axes make a table. More are images `[n, channels, height, width]` or other tensors."""
    rows = as_rows(x)
    if isinstance(rows, pd.DataFrame) or rows.ndim == 2:
        rows = named_frame(pd.DataFrame(rows), "x")
        schema = _with_columns(Schema(), rows, ())
    else:
        schema = Schema(shape=rows.shape[1:], pixels=rows.dtype == np.uint8)
    groups = None if group is None else as_column(group, "group", len(rows))
    columns = as_column(y, "y", len(rows)), as_column(domain, "domain", len(rows)), groups
    return _assemble(rows, *columns, schema, task, positive)


def as_rows(x: object) -> pd.DataFrame | Array:
    try:
        rows = named_frame(x, "The table") if isinstance(x, pd.DataFrame) else np.asarray(x)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The inputs are not a table or an array: {error}") from error
    if rows.ndim < 2:
        raise InputError(f"The inputs need an axis of rows and one of columns, not shape {list(rows.shape)}.")
    return rows


def as_column(values: ArrayLike, name: str, n_rows: int) -> pd.Series:
    array = np.asarray(values)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(
            f"{name} must have one value for each of the {n_rows} rows, not shape {list(array.shape)}."
        )
    return pd.Series(array.reshape(n_rows), name=name)


def as_regression(data: Data) -> Data:
    """Read numbered classes as the numbers that they are."""
    y = cells.numbers(pd.Series(data.task.classes))[data.y]
    notes = (_task_note(data.schema.target, Task()), *data.notes[1:])
    return replace(data, y=y, task=Task(), notes=notes, task_is_a_guess=False)


def _marks(na: Sequence[str], columns: list[str]) -> dict[str, list[str]]:
    marks: dict[str, list[str]] = {}
    for entry in na:
        column, _, mark = str(entry).rpartition("=")
        marks.setdefault(column and find_column(column, columns), []).append(mark.strip())
    return marks


def _with_columns(schema: Schema, features: pd.DataFrame, categorical: Sequence[str]) -> Schema:
    if features.columns.empty:
        raise InputError("No columns are left to predict from.")

    def kind(name: str) -> str:
        declared = name in categorical or isinstance(features[name].dtype, pd.CategoricalDtype)
        if not declared and cells.looks_like_dates(features[name], schema.marks_of(name)):
            return DATE
        return (
            NUMBER
            if not declared and cells.looks_numeric(features[name], schema.marks_of(name))
            else CATEGORY
        )

    return replace(schema, columns={name: kind(name) for name in features.columns})


def _assemble(
    rows: Rows,
    target: pd.Series,
    domain: pd.Series,
    group: pd.Series | None,
    schema: Schema,
    task_name: str | None,
    positive: object,
) -> Data:
    numeric = cells.looks_numeric(target, schema.marks_of(schema.target))
    if numeric:  # then "-" is a missing number, and no class
        own = schema.marks.get(schema.target, []) + sorted(cells.MISSING_NUMBER - cells.MISSING)
        schema = replace(schema, marks=schema.marks | {schema.target: own})
    marks = schema.marks_of(schema.target)
    if task_name != "regression" and (positives := positives_among(target, marks, positive)):
        target, schema = as_yes_or_no(target, marks, positives), replace(schema, positives=positives)
        positive, numeric = "yes", False
    task = infer_task(target, marks, task_name, positive)
    y, labelled = encode_targets(target, marks, task)
    if len(np.unique(y[labelled])) < 2:
        raise InputError(f"The target {schema.target!r} never varies, so there is nothing to learn.")
    x = schema.conform(rows if labelled.all() else rows[labelled])
    codes, domains = encode_domains(domain[labelled])
    notes = [
        _task_note(schema.target, task),
        *(_column_notes(x, schema) if isinstance(x, pd.DataFrame) else []),
    ]
    if schema.positives:
        notes.append(f"Read as yes: {listing(schema.positives)}. The other labels are no.")
    for names in [domain, target] if task.classes else [domain]:
        notes += spelled_alike(cells.names(names))[1]
    if not labelled.all():
        notes.append(f"Rows left out for having no target: {(~labelled).sum():,}.")
    groups = None if group is None else cells.names(group[labelled]).cat.codes.to_numpy(np.int64)
    guess = numeric and task_name is None and bool(task.classes)
    data = Data(
        x,
        y[labelled],
        codes,
        domains,
        task,
        schema,
        groups,
        task_is_a_guess=guess,
        timeline=periods.by_names(domains),
    )
    copies = image_notes(data, x) if isinstance(x, Images) else []
    return replace(data, notes=(*notes, *copies, *_group_notes(data)))


def _group_notes(data: Data) -> list[str]:
    """A held-out domain may not change the training rows, so what it shares with them can only be told."""
    if data.group is None:
        return []
    key = np.where(data.group < 0, -1 - np.arange(len(data)), data.group)
    count = (pd.Series(data.domain).groupby(key).transform("nunique") > 1).sum()
    note = f"Rows with a row of their group in another domain: {count:,}. That flatters held-out scores."
    return [note] if count else []


def _task_note(target: str, task: Task) -> str:
    if not task.classes:
        return f"Target {target}: regression."
    positive = f" (positive: {task.classes[task.positive]})" if len(task.classes) == 2 else ""
    return f"Target {target}: {len(task.classes)} classes, {listing(task.classes, 10)}{positive}."


def _column_notes(x: pd.DataFrame, schema: Schema) -> list[str]:
    sizes = {name: x[name].nunique() for name, kind in schema.columns.items() if kind == CATEGORY}
    groups = {
        "Numbers": [name for name, kind in schema.columns.items() if kind == NUMBER],
        "Dates": [name for name, kind in schema.columns.items() if kind == DATE],
        "Categories": [f"{name} ({size})" for name, size in sizes.items()],
        f"Only the {MOST_CATEGORIES} most frequent categories are used of": [
            name for name, size in sizes.items() if size > MOST_CATEGORIES
        ],
        "Missing cells": [f"{name} ({count:,})" for name, count in x.isna().sum().items() if count],
    }
    notes = [f"{title}: {listing(items)}." for title, items in groups.items() if items]
    return notes + [note for name in sizes for note in spelled_alike(x[name])[1]]
