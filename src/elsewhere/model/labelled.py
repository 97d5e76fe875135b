"""New rows with their targets and domains, for `evaluate` and `adapt`."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from elsewhere.core.task import Task
from elsewhere.core.types import Array
from elsewhere.data import subgroups
from elsewhere.data.dataset import Data, subjects_of
from elsewhere.data.identifiers import subjects_named
from elsewhere.data.labels import filled_from_groups
from elsewhere.data.schema import Schema
from elsewhere.data.target import read_as_trained
from elsewhere.io import cells
from elsewhere.io.dialect import find_column, name_key
from elsewhere.io.stray_rows import without_strays
from elsewhere.io.tables import Table


class Labelled(NamedTuple):
    """Rows to score, with their targets, and the `domains` to score them by.

    Attributes:
        origins: each row's domain as training would have named it, if that is not in `domains`.
        subjects: a number for each row, equal for those of one group.
        subgroups: for each column to score apart, each row's subgroup.
        are_files: no column gave the `domains`, and each file or folder stands for one.
    """

    rows: object
    targets: pd.Series
    domains: pd.Series
    origins: pd.Series | None = None
    subjects: Array | None = None
    subgroups: Sequence[pd.Series] = ()
    are_files: bool = False

    def sites(self, kept: Array) -> list[str]:
        """Return the domains or the files that the `kept` rows are from."""
        return list(cells.names(self.domains[kept]).dropna().unique())

    @classmethod
    def of_data(cls, data: Data, by: Sequence[str]) -> Self:
        y = np.array(data.task.classes, dtype=object)[data.y] if data.task.classes else data.y
        targets = pd.Series(y, data.row_numbers, name=data.schema.target)
        domains = pd.Series(np.array(data.domains)[data.domain])
        return cls(data, targets, domains, None, data.subject, subgroups.in_data(data, by))

    @classmethod
    def of_table(
        cls,
        table: Table,
        schema: Schema,
        task: Task,
        trained: Sequence[str],
        target: str | None,
        domain: str | None,
        by: Sequence[str],
    ) -> Self:
        """With no column of domains, each file is one. `trained` names the domains of training."""
        target, own = find_column(target or schema.target, table.names), schema.domain_among(table.names)
        table, strays = without_strays(table, target, own)
        for note in strays:
            warnings.warn(note, stacklevel=2)
        reader = schema.reader(table, {schema.target: target})
        targets = reader.labels(target) if schema.positives else read_as_trained(reader, target, task)
        origins = reader.labels(own) if own else table.files
        subjects = None
        if schema.group and name_key(schema.group) in map(name_key, table.names):
            groups = reader.labels(find_column(schema.group, table.names))
            origins, subjects = filled_from_groups(origins, groups)[0], subjects_of(subjects_named(groups))
        domains = reader.labels(find_column(domain, table.names)) if domain else origins
        if own is None:
            origins = _by_file(table, trained) if schema.domain is None else origins
            origins = origins.where(origins.isin(trained), domains.astype(object))
        return cls(
            table,
            targets,
            domains,
            origins,
            subjects,
            subgroups.in_table(table, by, schema),
            not (own or domain),
        )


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
