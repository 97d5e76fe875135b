"""Who is at each domain: its rows, outcomes, main characteristics and missing cells."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from elsewhere.core.types import Array, Json
from elsewhere.data.dataset import Data
from elsewhere.io.kinds import CATEGORY, NUMBER, SCALARS

MOST_CHARACTERISTICS = 6


def describe(data: Data, important: Sequence[str]) -> Json:
    """Each entry's `values` follow `domains`. The characteristics are the most `important` columns."""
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
    is_binary = len(data.task.classes) == 2
    return {
        "domains": list(data.domains),
        "events": data.class_counts[:, data.task.positive].tolist() if is_binary else None,
        "target": None if is_binary else _characteristic(pd.Series(target), data.domain),
        "characteristics": {
            name: _characteristic(pd.Series(data.inputs[name]), data.domain)
            for name in names[:MOST_CHARACTERISTICS]
        },
        "missing_cells": np.mean(list(gaps.values()), 0).tolist() if gaps else None,
        "missing": {name: gaps[name].tolist() for name in worst[:MOST_CHARACTERISTICS]},
        "columns_with_gaps": len(worst),
    }


def _characteristic(column: pd.Series, domain: Array) -> Json:
    """Among the known cells: the share of one `level`, or else the quartiles."""
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    if column.notna().any() and (is_category or column.nunique() <= 2):
        level = column.mode()[0] if is_category else column.max()
        shares = (column == level).astype(float).where(column.notna()).groupby(domain).mean()
        return {
            "level": str(level) if is_category else f"{level:g}",
            "values": [None if np.isnan(share) else share for share in shares.tolist()],
        }
    quartiles = (
        column.astype(float).groupby(domain).quantile(np.array([0.25, 0.5, 0.75])).to_numpy().reshape(-1, 3)
    )
    return {"level": None, "values": [None if np.isnan(row).any() else row.tolist() for row in quartiles]}
