"""What an adapted model may be used on: new rows of its own site. `account` is its `about["adapted"]`."""

import warnings

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.core.types import Array, Json
from elsewhere.data.schema import Schema
from elsewhere.features.preprocessing import some_rows
from elsewhere.io import cells
from elsewhere.io.rows import Columns
from elsewhere.io.tables import Table
from elsewhere.model.labelled import Labelled
from elsewhere.model.local_rows import LocalRows


def require_own_site(account: Json, sites: pd.Series) -> None:
    """Refuse rows that name another site than the adaptation's, or several sites if it has no name."""
    own = account["site"]
    named = {cells.casefold_key(name): name for name in cells.names(sites).dropna().unique()}
    if own is not None:
        named.pop(cells.casefold_key(own), None)
    if len(named) > (own is None):
        others = listing(named.values(), 5)
        raise InputError(
            f"This model is adapted to {own or 'one site'}, and these rows are from {others}. "
            "For another site, use the original model, or adapt it to that site. If the site is the same "
            "under another name, rename it in the rows or leave its name out."
        )


def require_own_domain(account: Json, given: Labelled, kept: Array) -> None:
    """Refuse labelled rows of other domains. A table's own column of domains is checked as it is read."""
    if given.are_files and len(files := given.sites(kept)) > 1:
        raise InputError(
            f"This model is adapted to one site, and these are {len(files)} domains: {listing(files, 5)}. "
            "If they are all of that site, join them into one, or add a column that names the site."
        )
    if not (given.are_files or isinstance(given.rows, Table)):
        require_own_site(account, given.domains)


def without_adaptation(
    account: Json, schema: Schema, columns: Columns, given: Labelled, y: Array, kept: Array
) -> Array:
    """Return the `kept` rows, less those that the model was adapted to and the others of their groups."""
    rows, is_seen = np.flatnonzero(kept), np.zeros(len(kept), bool)
    local = LocalRows.of(some_rows(columns, rows), y[rows], schema)
    is_seen[rows] = local.were_adapted_to(account["checksum"], account["rows"])
    if given.subjects is not None:
        is_seen = kept & np.isin(given.subjects, given.subjects[is_seen])
    if is_seen[rows].all():
        raise InputError(
            "The model was adapted to these rows, so its score on them would flatter it. Evaluate it on "
            "other rows of the site, or evaluate the original model on these."
        )
    if is_seen.any():
        groups = f", or that share their {schema.group}" if schema.group else ""
        warnings.warn(f"Left out {is_seen.sum():,} rows that the model was adapted to{groups}.", stacklevel=4)
    return np.asarray(kept & ~is_seen)
