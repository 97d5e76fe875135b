"""A model's scores on labelled rows, with intervals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from elsewhere.core.metrics import Groups, Metric, metric_for, telling_metric
from elsewhere.core.people import FEWEST_PEOPLE, count_people
from elsewhere.core.task import Task
from elsewhere.core.types import Array, Json
from elsewhere.core.uncertainty import Scored
from elsewhere.data.labels import encode_domains
from elsewhere.data.subgroups import with_small_ones_joined
from elsewhere.io.cells import casefold_key, key
from elsewhere.model.labelled import Labelled


def usual_metric(about: Json, task: Task, given: Labelled, y: Array, kept: Array) -> Metric:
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
    task: Task,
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
