"""A model's scores on labelled rows, with intervals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from elsewhere.core.metrics import Groups, Metric
from elsewhere.core.task import Task
from elsewhere.core.types import Array
from elsewhere.core.uncertainty import Scored
from elsewhere.data.labels import encode_domains
from elsewhere.io.cells import casefold_key, key
from elsewhere.model.labelled import Labelled


def scores_of(
    given: Labelled,
    y: Array,
    kept: Array,
    predictions: Array,
    task: Task,
    metric: Metric,
    trained: Sequence[str],
) -> pd.DataFrame:
    """A line for each domain, or for each subgroup that it has. Only the `kept` rows have a target."""
    codes, names = encode_domains(given.domains[kept])
    spelled = {casefold_key(name): name for name in trained}
    came_from, distinct = pd.factorize((given.domains if given.origins is None else given.origins)[kept])
    seen = [spelled.get(casefold_key(key(name))) for name in distinct]
    is_seen = np.array([*map(bool, seen), False])[came_from]
    subjects = (np.arange(len(y)) if given.subjects is None else given.subjects)[kept]

    def table(cells: Array, index: pd.Index) -> pd.DataFrame:
        groups = Groups(cells, len(index))
        found = Scored(y[kept], predictions[kept], task, groups, subjects).estimates(metric)
        low, high = found.intervals().T
        columns = {metric.name: found.scores, "rows": groups.sums(), "trained_on": groups.sums(is_seen) > 0}
        return pd.DataFrame(columns | {"low": low, "high": high}, index)[groups.sums() > 0]

    def in_subgroups(column: pd.Series) -> pd.DataFrame:
        levels = column.cat.categories
        index = pd.MultiIndex.from_product([names, [column.name], levels], names=["domain", "by", "subgroup"])
        return table(codes * len(levels) + column.cat.codes.to_numpy(int)[kept], index)

    if given.subgroups:
        scores = pd.concat(map(in_subgroups, given.subgroups))
    else:
        scores = table(codes, pd.Index(names, name="domain"))
    scores.attrs["trained_on"] = [name for name in trained if name in seen]
    return scores
