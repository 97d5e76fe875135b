"""Warnings about new rows whose cells are unlike those of training."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from elsewhere.core.errors import listing, row_listing
from elsewhere.core.phrasing import printable
from elsewhere.core.types import Array
from elsewhere.data.rows import Columns
from elsewhere.features.featurizer import Featurizer

FEWEST_EMPTY = 5  # rows


class EmptyColumnsWarning(UserWarning):
    """Told apart from the other doubts, since one block of a file cannot settle it."""


def doubts(featurizers: Sequence[Featurizer], columns: Columns, sites: Array | None) -> list[UserWarning]:
    """Which cells are strange, and which rows or columns empty. `sites` numbers each row's domain or file."""
    found = []
    for each in featurizers:
        rows, what = each.strange(cells := columns[each.name])
        if rows.any():
            where = f"{row_listing(np.flatnonzero(rows))}, such as {pd.Series(cells).iloc[rows.argmax()]}"
            found.append(UserWarning(printable(f"{each.name} is {what} in {where}.")))
    missing = {each.name: pd.isna(columns[each.name]) for each in featurizers if each.has_cells}
    if not missing:
        return found
    is_blank = np.all(list(missing.values()), axis=0)
    if is_blank.any() and len(missing) > 1:
        found.append(UserWarning(f"Every cell is missing in {row_listing(np.flatnonzero(is_blank))}."))
        if is_blank.all():
            return found
    empty = {name for name, gaps in missing.items() if gaps.all()}
    found += doubts_of_empty(featurizers, empty, len(is_blank))
    for site in np.unique(sites) if sites is not None else ():
        if len(rows := np.flatnonzero(sites == site)) >= FEWEST_EMPTY:
            empty_here = {name for name, gaps in missing.items() if gaps[rows].all()} - empty
            found += doubts_of_empty(
                featurizers, empty_here, len(rows), f" in the domain of row {rows[0] + 1}"
            )
    return found


def doubts_of_empty(
    featurizers: Sequence[Featurizer], names: set[str], n_rows: int, where: str = ""
) -> list[EmptyColumnsWarning]:
    """Warn of columns with no value in any row. In a few rows, that may be a gap as training had them."""
    missed = [
        each.name
        for each in featurizers
        if each.has_cells
        and each.name in names
        and each.is_used
        and n_rows >= (FEWEST_EMPTY if each.had_gaps else 1)
    ]
    message = f"No row{where} has a value for {listing(missed)}, which the model uses. It may predict worse."
    return [EmptyColumnsWarning(message)] if missed else []
