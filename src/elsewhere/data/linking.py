"""The last step of reading: finding identifiers, and what links rows across domains."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.data import identifiers, notes
from elsewhere.data.copies import with_copies
from elsewhere.data.dataset import Data
from elsewhere.data.shared_days import shared_time
from elsewhere.io.dialect import find_columns
from elsewhere.io.kinds import CATEGORY, NUMBER, TEXT
from elsewhere.io.reader import Reader

NONE = "none"  # as the group or the time, it says to look for no such link


def linked(
    data: Data, *, keep: Sequence[str], categorical: Sequence[str], finds_groups: bool, finds_time: bool
) -> Data:
    """Return the data without identifiers among its inputs, and with its groups, copies and shared time.

    A column that was dropped still links rows: a model can know a patient or a day by the other inputs.

    Args:
        data: as it was read.
        keep: the inputs that the user vouches for.
        categorical: the columns that the user calls categories. Only its name makes one an identifier.
        finds_groups: whether to look for copies, and for a group if there is none.
        finds_time: whether to look for a shared time, if there is none.
    """
    schema, unused = data.schema, data.unused.names if data.unused else []
    data = replace(data, vouched=tuple(find_columns(keep, list(schema.columns))))
    names = [*schema.columns_of(NUMBER, CATEGORY, TEXT), *unused]
    declared = find_columns(categorical, [*schema.columns, *unused]) if categorical else []
    read = partial(_cells, data)
    exempt = {*data.vouched, schema.group, data.time and data.time.name}
    found = {
        name: pd.Series(cells, name=name)
        for name in names
        # The columns of an array have numbers for names, and its maker has chosen them.
        if name not in exempt and not name.isdigit()
        if identifiers.is_identifier(name, cells := read(name), data, by_name_only=name in declared)
    }
    data = _without_inputs(data, found)
    if finds_groups and data.group is None:
        data = identifiers.grouped(data, found)
    if finds_groups:
        data = with_copies(data)
    if finds_time and not (data.time or data.timeline):
        data = replace(data, time=shared_time(data, [name for name in names if name not in found], read))
    return data


def _cells(data: Data, name: str) -> Any:
    """Return a column's numbers, dates or categories. What cannot be read in a dropped column is missing."""
    if name in data.schema.columns:
        return data.inputs[name]
    assert data.unused
    with suppress(InputError):
        return Reader(data.unused, data.schema.marks_of).read(name)
    return np.full(len(data), np.nan)


def _without_inputs(data: Data, found: Mapping[str, object]) -> Data:
    """Return the data without these identifiers among its inputs, and with its notes on columns mended."""
    names, schema = [name for name in found if name in data.schema.columns], data.schema
    if not names:
        return data
    if len(names) == len(schema.columns):
        raise InputError(
            f"No columns are left to predict from but identifiers: {listing(names)}. To use one, "
            "name it with --keep, or keep= in Python."
        )
    assert isinstance(data.x, pd.DataFrame)
    columns = {name: kind for name, kind in schema.columns.items() if name not in names}
    styles = {name: style for name, style in schema.styles.items() if name not in names}
    x, outdated = data.x[list(columns)], notes.of_columns(data.x, data)
    data = replace(
        data, x=x, schema=replace(schema, columns=columns, styles=styles), identifiers=tuple(names)
    )
    of_task, *others = (note for note in data.notes if note not in outdated)
    left_out = f"Identifiers, which are no inputs: {listing(names)}."
    return replace(data, notes=(of_task, *notes.of_columns(x, data), left_out, *others))
