"""Who is at each domain: its rows, outcomes, main characteristics and missing cells."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from elsewhere.core.metrics import defined, places_by_group
from elsewhere.core.people import FEWEST_PEOPLE
from elsewhere.core.rounding import counts_to_show, rounded
from elsewhere.core.types import Array, Json
from elsewhere.data.dataset import Data
from elsewhere.io.kinds import CATEGORY, NUMBER, SCALARS
from elsewhere.study.small_domains import small_domains

MOST_CHARACTERISTICS = 6


def describe(data: Data, important: Sequence[str]) -> Json:
    """Return the figures of each domain, for the most `important` columns. Their `values` follow `domains`.

    A figure that would rest on too few people is None.
    """
    suitable = data.schema.columns_of(NUMBER, CATEGORY)
    names = [name for name in dict.fromkeys([*important, *suitable]) if name in suitable]
    columns, sizes = data.schema.columns_of(*SCALARS), np.bincount(data.domain)
    gaps = {name: np.bincount(data.domain, pd.isna(data.inputs[name])) / sizes for name in columns}
    worst = sorted((name for name in gaps if gaps[name].any()), key=lambda name: -gaps[name] @ sizes)
    target = (
        pd.Categorical.from_codes(data.y, pd.Index(map(str, data.task.classes)))
        if data.task.classes
        else data.y
    )
    is_binary, is_small = len(data.task.classes) == 2, np.isin(data.domains, small_domains(data))
    events = counts_to_show(data.domain, data.y == data.task.positive, data.subject, len(sizes))

    def shown(shares: Array) -> list[float | None]:
        return defined(np.where(is_small, np.nan, shares))

    return {
        "domains": list(data.domains),
        "events": events if is_binary else None,
        "target": None if is_binary else _characteristic(pd.Series(target), data),
        "characteristics": {
            name: found
            for name in names[:MOST_CHARACTERISTICS]
            if (found := _characteristic(pd.Series(data.inputs[name]), data))
        },
        "missing_cells": shown(np.mean(list(gaps.values()), 0)) if gaps else None,
        "missing": {name: shown(gaps[name]) for name in worst[:MOST_CHARACTERISTICS]},
        "columns_with_gaps": len(worst),
    }


def _characteristic(column: pd.Series, data: Data) -> Json | None:
    """Return, among the known cells, each domain's share of one `level`, or else its quartiles."""
    is_known = column.notna().to_numpy()
    column, domain, person = column[is_known], data.domain[is_known], data.subject[is_known]
    is_category, n_domains = isinstance(column.dtype, pd.CategoricalDtype), len(data.domains)
    if len(column) and (is_category or column.nunique() <= 2):
        level = column.mode()[0] if is_category else column.max()
        has_level = (column == level).to_numpy()
        if len(np.unique(person[has_level])) < FEWEST_PEOPLE:
            return None
        counts = np.array(counts_to_show(domain, has_level, person, n_domains), float)
        sizes = np.bincount(domain, minlength=n_domains)
        return {
            "level": str(level) if is_category else f"{level:g}",
            "values": defined(counts / np.where(sizes, sizes, np.nan)),
        }
    values, quartiles = column.to_numpy(float), [None] * n_domains
    for place, own in enumerate(places_by_group(domain)):
        if len(np.unique(person[own])) >= FEWEST_PEOPLE:
            exact = np.quantile(values[own], [0.25, 0.5, 0.75])
            quartiles[place] = rounded(exact, values[own], person[own]).tolist()
    return {"level": None, "values": quartiles}
