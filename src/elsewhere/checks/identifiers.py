"""Columns that name rows or subjects, and so mean nothing for new ones."""

import re
import shlex
from collections.abc import Iterator

import numpy as np

from elsewhere.checks.finding import drop
from elsewhere.checks.sample import Sample
from elsewhere.core.finding import Finding
from elsewhere.core.limits import MOST_CATEGORIES
from elsewhere.core.metrics import places_by_group
from elsewhere.core.types import Array
from elsewhere.data.outliers import known_in_order
from elsewhere.io.kinds import CATEGORY, NUMBER

FEWEST_ROWS, FEWEST_VALUES = 40, 20
NEARLY_ALL = 0.95
ID_NAME = r"(?i:(^|[\W_])(id|key|uuid|mrn|nr|no))$|[a-z]I[Dd]$"


def columns(sample: Sample) -> Iterator[Finding]:
    data = sample.data
    # Numbering may start again in each domain.
    domains = places_by_group(data.domain)
    for name, x in sample.whole.items():
        kind, is_named = data.schema.columns[name], bool(re.search(ID_NAME, name))
        count = int(np.count_nonzero(~np.isnan(x)))
        if count < FEWEST_ROWS or (kind == NUMBER and (x > np.floor(x)).any()):
            continue
        parts = [x[rows] for rows in domains]
        rising = [values for values in map(known_in_order, parts) if len(values)]
        distinct = sum(1 + int(np.count_nonzero(np.diff(values))) for values in rising)
        is_dense = distinct == count and max(map(np.ptp, rising)) <= 1.5 * len(data)
        n_values = len(np.unique(np.concatenate(rising))) if is_named or kind == CATEGORY else distinct
        if (
            distinct >= NEARLY_ALL * count
            and n_values > FEWEST_VALUES
            and (kind == CATEGORY or (kind == NUMBER and (is_named or is_dense or _rises(parts))))
        ):
            message = f"{name} names each row, and says nothing of a new one."
            yield Finding("identifier", (name,), message, f"Leave it out: {drop([name])}")
        elif (is_named or kind == CATEGORY) and _names_subjects(n_values, count, distinct, is_named):
            message = f"{name} has {n_values:,} values with a few rows each, like an identifier."
            fix = f"If it names a subject, keep their rows together: --group {shlex.quote(name)}"
            yield Finding("identifier", (name,), message, fix)


def _names_subjects(n_values: int, count: int, in_domains: int, is_named: bool) -> bool:
    """Whether it has many values with few rows each. Only its name can show that numbering starts again."""
    if is_named:
        return n_values > FEWEST_VALUES and in_domains > count / 20
    return n_values > max(count / 20, MOST_CATEGORIES)


def _rises(parts: list[Array]) -> bool:
    """Whether a column counts up from row to row, in each domain."""
    steps = np.concatenate([np.diff(part) for part in parts])
    return bool(np.count_nonzero(steps > 0) > NEARLY_ALL * np.count_nonzero(~np.isnan(steps)))
