"""The ways in which a user hands a table or an array to a model."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self, cast

import numpy as np
import pandas as pd

from elsewhere.core.files import as_path
from elsewhere.core.task import Task
from elsewhere.core.text import printable
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.labels import filled_from_groups
from elsewhere.data.schema import Schema
from elsewhere.data.target import read_as_trained
from elsewhere.io.dialect import Dialect, find_column, name_key
from elsewhere.io.files import read_arrays
from elsewhere.io.frames import as_rows
from elsewhere.io.images import Images
from elsewhere.io.reader import warn_of_unit
from elsewhere.io.stray_rows import without_strays
from elsewhere.io.tables import Table


def as_cells(rows: object, schema: Schema, all_columns: bool) -> Table | Array | Images:
    """Rows as the source has them. Of a file, only the model's columns are read, unless `all_columns`."""
    if isinstance(rows, Table):
        return rows
    if isinstance(rows, Data):
        _compare_units(rows.schema, schema)
        return (
            Table.of(rows.x, Dialect()) if isinstance(rows.x, pd.DataFrame) else cast(Array | Images, rows.x)
        )
    if isinstance(rows, str | os.PathLike):
        if (path := as_path(rows)).suffix.lower() != ".npz":
            return announced(Table.read([path], expecting(schema, Dialect(), only=not all_columns)))
        rows = read_arrays(path, ["x"])["x"]
    if not isinstance(x := as_rows(rows), pd.DataFrame):
        return x
    # A model that was trained on an array has no names to match, and named tuples cannot spell every name.
    is_unnamed = list(schema.columns) == [str(number) for number in range(x.shape[1])]
    are_tuples = (
        isinstance(rows, list | tuple) and isinstance(rows[0], tuple) and x.shape[1] == len(schema.columns)
    )
    may_match = isinstance(rows, pd.DataFrame) or set(map(name_key, x)) == set(map(name_key, schema.columns))
    if (is_unnamed or are_tuples) and not may_match:
        x = x.set_axis(list(schema.columns), axis="columns")
    return Table.of(x, Dialect())


def expecting(schema: Schema, dialect: Dialect, others: Sequence[str] = (), only: bool = False) -> Dialect:
    """For a file that should hold the model's columns and some `others`. `only` leaves the rest unread."""
    return replace(dialect, expected=[*schema.columns, *others], only_expected=only and bool(schema.columns))


def announced(table: Table) -> Table:
    """New rows have no overview, so what was assumed in reading them is told in warnings."""
    for note in table.notes:
        warnings.warn(printable(note), stacklevel=2)
    return table


class Labelled(NamedTuple):
    """Rows to score, with their targets, and the `domains` to score them by.

    Attributes:
        origins: each row's domain as training would have named it, if that is not in `domains`.
    """

    rows: object
    targets: pd.Series
    domains: pd.Series
    origins: pd.Series | None = None

    @classmethod
    def of_data(cls, data: Data) -> Self:
        y = np.array(data.task.classes, dtype=object)[data.y] if data.task.classes else data.y
        return cls(
            data, pd.Series(y, name=data.schema.target), pd.Series(np.array(data.domains)[data.domain])
        )

    @classmethod
    def of_table(
        cls,
        table: Table,
        schema: Schema,
        task: Task,
        trained: Sequence[str],
        target: str | None,
        domain: str | None,
    ) -> Self:
        """With no column of domains, each file is one. `trained` names the domains of training."""
        target, own = find_column(target or schema.target, table.names), schema.domain_among(table.names)
        table, strays = without_strays(table, target, own)
        for note in strays:
            warnings.warn(note, stacklevel=2)
        reader = schema.reader(table, {schema.target: target})
        targets = reader.labels(target) if schema.positives else read_as_trained(reader, target, task)
        origins = reader.labels(own) if own else table.files
        if schema.group and schema.group in table.names:
            origins = filled_from_groups(origins, reader.labels(schema.group))[0]
        domains = reader.labels(find_column(domain, table.names)) if domain else origins
        if own is None:
            origins = _by_file(table, trained) if schema.domain is None else origins
            origins = origins.where(origins.isin(trained), domains.astype(object))
        return cls(table, targets, domains, origins)


def _by_file(table: Table, trained: Sequence[str]) -> pd.Series:
    """Training named each domain by some words of its file's name: `red` for `wine-red.csv`."""

    def domain_of(path: Path | None) -> str | None:
        found = (
            name
            for name in trained
            if path and re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", path.stem)
        )
        return next(found, None)

    by_path = {path: domain_of(path) for path in set(table.origins)}
    return pd.Series([by_path[path] for path in table.origins], table.index, object).fillna(table.files)


def _compare_units(new: Schema, trained: Schema) -> None:
    for name, style in new.styles.items():
        unit = style.get("unit")
        if unit and unit != (usual := trained.styles.get(name, {}).get("unit", unit)):
            warn_of_unit(name, unit, usual)
