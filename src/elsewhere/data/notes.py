"""What reading inferred or left out, in words. They are shown before training, and in the report."""

import numpy as np
import pandas as pd

from elsewhere.core.errors import listing
from elsewhere.core.limits import MOST_CATEGORIES
from elsewhere.core.phrasing import quoting
from elsewhere.data.dataset import Data
from elsewhere.data.labels import spelled_alike
from elsewhere.data.schema import FEWEST_SAMPLES
from elsewhere.data.tables.kinds import CATEGORY, CLAIMS, DATE, NUMBER, SIGNAL, TEXT
from elsewhere.data.times import Times
from elsewhere.targets import Target


def of_task(target: str, task: Target) -> str:
    if not task.classes:
        return f"Target {target}: regression."
    positive = f" (positive: {task.classes[task.positive]})" if len(task.classes) == 2 else ""
    return f"Target {target}: {len(task.classes)} classes, {listing(task.classes, 10)}{positive}."


def of_columns(x: pd.DataFrame, data: Data) -> list[str]:
    schema = data.schema
    sizes = {name: len(x[name].cat.categories) for name in schema.columns_of(CATEGORY)}
    missing = {name: count for name, count in x.isna().sum().items() if count}
    groups = {
        "Numbers": schema.columns_of(NUMBER),
        "Dates": schema.columns_of(DATE),
        "Free text": schema.columns_of(TEXT),
        "Categories": [f"{name} ({size})" for name, size in sizes.items()],
        **{f"Read as {kind}": schema.columns_of(kind) for kind in CLAIMS},
        f"Only the {MOST_CATEGORIES} most frequent categories are used of": [
            name for name, size in sizes.items() if size > MOST_CATEGORIES
        ],
        "Missing cells": [f"{name} ({count:,})" for name, count in missing.items()],
        "Empty in every row that has a target, and so not used": [
            str(name) for name, count in missing.items() if count == len(x)
        ],
    }
    notes = [f"{title}: {listing(items)}." for title, items in groups.items() if items]
    return notes + [note for name in sizes for note in spelled_alike(x[name])[1]]


def of_array(data: Data) -> list[str]:
    """What an array of three axes was taken for."""
    if len(data.schema.shape) != 2:
        return []
    channels, samples = data.schema.shape
    if data.schema.columns_of(SIGNAL):
        notes = [
            f"Signals: {channels:,} {'channel' if channels == 1 else 'channels'} of {samples:,} samples."
        ]
    else:
        notes = [
            f"Not taken for signals: those are floats [rows, channels, {FEWEST_SAMPLES} samples or more]."
        ]
    if channels > samples:
        notes.append("If time is the second axis, make it the last: x.transpose(0, 2, 1).")
    return notes


def of_groups(data: Data, name: object) -> list[str]:
    if data.group is None:
        return []
    notes = []
    if blank := np.count_nonzero(data.group < 0):
        notes.append(
            f"Rows with no {name}: {blank:,} of {len(data):,}. Each counts as a group of its own. If it is "
            "written only on a group's first row, fill it down: otherwise validation flatters."
        )
    if count := np.count_nonzero(data.is_in_several_domains):
        notes.append(
            f"Rows with a row of their group in another domain: {count:,}. "
            "The groups of a held-out domain are left out of its training rows."
        )
    return notes


def of_times(times: Times) -> list[str]:
    """The span of the times, and the rows that have none."""
    first, last = (times.written(end(times.values)) for end in (np.nanmin, np.nanmax))
    notes = [quoting(f"Time {times.name}: {first} to {last}.", stored=f"Time: {times.name}.")]
    if blank := np.count_nonzero(np.isnan(times.values)):
        notes.append(
            f"Rows with no {times.name}: {blank:,}. The saved model trains on them, but no fold uses them."
        )
    return notes
