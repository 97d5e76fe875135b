"""New rows with their targets and domains, for `evaluate` and `adapt`.

A model's scores on labelled rows, with intervals.
"""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from elsewhere.core.privacy import FEWEST_PEOPLE, count_people
from elsewhere.core.types import Array, Json
from elsewhere.data import subgroups
from elsewhere.data.dataset import Data, subjects_of
from elsewhere.data.identifiers import subjects_named
from elsewhere.data.labels import encode_domains, filled_from_groups
from elsewhere.data.schema import Schema
from elsewhere.data.subgroups import with_small_ones_joined
from elsewhere.data.tables import cells
from elsewhere.data.tables.cells import casefold_key, key
from elsewhere.data.tables.dialect import find_column, name_key
from elsewhere.data.tables.stray_rows import without_strays
from elsewhere.data.tables.table import Table
from elsewhere.data.target_column import read_as_trained
from elsewhere.targets import Target
from elsewhere.targets.metrics import Groups, Metric, metric_for, telling_metric
from elsewhere.targets.uncertainty import Scored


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
        y = np.array(data.target.classes, dtype=object)[data.y] if data.target.classes else data.y
        targets = pd.Series(y, data.row_numbers, name=data.schema.target)
        domains = pd.Series(np.array(data.domains)[data.domain])
        return cls(data, targets, domains, None, data.subject, subgroups.in_data(data, by))

    @classmethod
    def of_table(
        cls,
        table: Table,
        schema: Schema,
        task: Target,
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


def usual_metric(about: Json, task: Target, given: Labelled, y: Array, kept: Array) -> Metric:
    """Return the metric of training, unless it is an accuracy that a constant would match on these rows."""
    if about["metric"] != "accuracy" or about.get("metric_is_named", False):
        return metric_for(task, about["metric"])
    codes, names = encode_domains(given.domains[kept])
    return telling_metric(Groups(codes, len(names)).counts(y[kept], len(task.classes)))


def scores_of(
    given: Labelled,
    y: Array,
    kept: Array,
    predictions: Array,
    task: Target,
    metric: Metric,
    trained: Sequence[str],
) -> pd.DataFrame:
    """Return a line for each domain, or for each subgroup that it has, from the `kept` rows."""
    codes, names = encode_domains(given.domains[kept])
    spelled = {casefold_key(name): name for name in trained}
    came_from, distinct = pd.factorize((given.domains if given.origins is None else given.origins)[kept])
    seen = [spelled.get(casefold_key(key(name))) for name in distinct]
    is_seen = np.array([*map(bool, seen), False])[came_from]
    subjects = (np.arange(len(y)) if given.subjects is None else given.subjects)[kept]

    def table(cells: Array, index: pd.Index, fewest: int = 1) -> pd.DataFrame:
        """Return a line for each cell that has people enough."""
        groups = Groups(cells, len(index))
        found = Scored(y[kept], predictions[kept], task, groups, subjects).estimates(metric)
        low, high = found.intervals().T
        columns = {metric.name: found.scores, "rows": groups.sums(), "trained_on": groups.sums(is_seen) > 0}
        is_shown = count_people(cells, subjects, len(index)) >= fewest
        return pd.DataFrame(columns | {"low": low, "high": high}, index)[is_shown]

    def in_subgroups(column: pd.Series) -> pd.DataFrame:
        """Return the lines of a column's subgroups, but for those that would describe a person."""
        column = with_small_ones_joined(column[kept], subjects)
        levels = column.cat.categories
        index = pd.MultiIndex.from_product([names, [column.name], levels], names=["domain", "by", "subgroup"])
        return table(codes * len(levels) + column.cat.codes.to_numpy(int), index, FEWEST_PEOPLE)

    if given.subgroups:
        scores = pd.concat(map(in_subgroups, given.subgroups))
    else:
        scores = table(codes, pd.Index(names, name="domain"))
    scores.attrs["trained_on"] = [name for name in trained if name in seen]
    return scores
