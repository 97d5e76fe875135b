"""The links between rows that must be held out together: groups, copies and shared days.

`linked` is the last step of reading. The search for copies is here, and the other two searches are in
`identifiers.py` and `shared_days.py`.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.core.spelling import option
from elsewhere.core.types import Array
from elsewhere.data import identifiers
from elsewhere.data.dataset import Data
from elsewhere.data.images.scanning import Images
from elsewhere.data.read_options import ReadOptions
from elsewhere.data.rows import hashes_of
from elsewhere.data.shared_days import shared_time
from elsewhere.data.splits import COMMON_COUNT, COMMON_SHARE
from elsewhere.data.tables.cells import length_of
from elsewhere.data.tables.dialect import find_columns
from elsewhere.data.tables.kinds import CATEGORY, NUMBER, TEXT
from elsewhere.data.tables.reader import Reader

UNLIKELY = 0.2  # how many other rows would be expected to equal a row, if its columns were independent
LONG_TEXT = 6  # words; "no change" is written twice by chance, and a sentence is not
MOST_DISAGREEMENT = 0.2  # of copies' targets, as a share of the disagreement between any two rows


def linked(data: Data, options: ReadOptions) -> Data:
    """Return the data without identifiers among its inputs, and with its groups, copies and shared time.

    A column that was dropped still links rows, since a model can know a patient or a day by the other inputs.
    """
    schema, unused = data.schema, data.unused.names if data.unused else []
    data = replace(data, vouched=tuple(find_columns(options.keep, list(schema.columns))))
    names = [*schema.columns_of(NUMBER, CATEGORY, TEXT), *(name for name in unused if name not in data.dates)]
    declared = find_columns(options.declared, [*schema.columns, *unused])
    cells_of = cache(partial(_cells, data))
    exempt = {*data.vouched, schema.group, data.time and data.time.name}
    found = {
        name: pd.Series(cells_of(name), name=name)
        for name in names
        # The columns of an array have numbers for names, and its maker has chosen them.
        if name not in exempt and not name.isdigit()
        if identifiers.is_identifier(name, cells_of(name), data, by_name_only=name in declared)
    }
    data = _without_inputs(data, found)
    if options.finds_groups:
        data = with_copies(identifiers.grouped(data, found) if data.group is None else data)
    if options.finds_time and not (data.time or data.timeline):
        data = replace(data, time=shared_time(data, [name for name in names if name not in found], cells_of))
    return data


def with_copies(data: Data) -> Data:
    """Return the data with its `copies` marked, if it has any.

    Copies have the same inputs, and those are too particular to recur by chance. In a table their targets
    must also agree as a rule, since one product that is sold in two shops is no copy.
    """
    rows, keys = _repeated(data)
    if not len(rows):
        return data
    _, first, kind, count = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    original = np.arange(len(data))
    original[rows] = rows[first[kind]]
    # A blank image or a row of defaults recurs more often than any record does.
    is_copy = count[kind] <= max(COMMON_COUNT, COMMON_SHARE * len(data), len(data.domains))
    if isinstance(data.x, pd.DataFrame):
        is_copy &= _is_particular(data, rows, original)
        crosses = np.bincount(kind, data.domain[rows] != data.domain[original[rows]])[kind] > 0
        for alike in (crosses, ~crosses):
            if not _targets_agree(data, rows[is_copy & alike], original):
                is_copy &= ~alike
    original[rows[~is_copy]] = rows[~is_copy]
    return replace(data, copies=original) if is_copy.any() else data


def chance_twins(columns: Iterable[Array], is_distinct: Array) -> Array:
    """Return for each row how many rows would be expected to equal it, if its columns were independent.

    Args:
        columns: each column's values, or hashes of them.
        is_distinct: a flag for one row of each set of equal rows. Only those show how common a value is.

    >>> chance_twins([np.array([0, 0, 1, 1]), np.array([0, 1, 2, 3])], np.ones(4, bool)).tolist()
    [0.5, 0.5, 0.5, 0.5]
    """
    n_distinct = np.count_nonzero(is_distinct)
    expected = np.full(len(is_distinct), float(n_distinct))
    for column in columns:
        value = pd.factorize(column, use_na_sentinel=False)[0]
        expected *= np.bincount(value, is_distinct)[value] / n_distinct
    return expected


def _cells(data: Data, name: str) -> Any:
    """Return a column's numbers or categories. What cannot be read in a dropped column is missing."""
    if name in data.schema.columns:
        return data.inputs[name]
    assert data.unused
    with suppress(InputError):
        return Reader(data.unused, data.schema.marks_of).read(name)
    return np.full(len(data), np.nan)


def _without_inputs(data: Data, found: Collection[str]) -> Data:
    """Return the data without the identifiers that were found among its inputs."""
    names, schema = [name for name in found if name in data.schema.columns], data.schema
    if not names:
        return data
    if len(names) == len(schema.columns):
        raise InputError(
            f"No columns are left to predict from but identifiers: {listing(names)}. To use one, "
            f"name it with {option('keep')}."
        )
    assert isinstance(data.x, pd.DataFrame)
    columns = {name: kind for name, kind in schema.columns.items() if name not in names}
    styles = {name: style for name, style in schema.styles.items() if name not in names}
    schema = replace(schema, columns=columns, styles=styles)
    return replace(data, x=data.x[list(columns)], schema=schema, identifiers=tuple(names))


def _repeated(data: Data) -> tuple[Array, Array]:
    """Return the rows whose inputs recur, and a key for each that is equal for equal inputs."""
    rows, keys = np.arange(len(data)), np.zeros(len(data), np.uint64)
    for hashes in _hashed_inputs(data):
        keys = pd.util.hash_array(keys) + hashes[rows]
        recurs = pd.Series(keys).duplicated(keep=False).to_numpy()
        rows, keys = rows[recurs], keys[recurs]
        if not len(rows):  # most tables end here after a column or two
            break
    return rows, keys


def _hashed_inputs(data: Data) -> Iterator[Array]:
    """Yield each input's cells as hashes, except for inputs that only describe the domain."""
    if not isinstance(data.x, pd.DataFrame):
        yield hashes_of(data.x)
        return
    first_of_domain = np.unique(data.domain, return_index=True)[1][data.domain]
    for cells in data.inputs.values():
        if isinstance(cells, Images):
            hashes = hashes_of(cells)
        else:
            with np.errstate(over="ignore"):  # a copy may have been stored in single precision
                hashes = pd.util.hash_array(
                    cells.astype(np.float32) + 0 if cells.dtype.kind == "f" else cells
                )
        if (hashes != hashes[first_of_domain]).any():
            yield hashes


def _is_particular(data: Data, rows: Array, original: Array) -> Array:
    """Return, for each of `rows`, whether another row would hardly have the same inputs by chance."""
    expected = chance_twins(_hashed_inputs(data), original == np.arange(len(data)))[rows]
    is_particular: Array = (expected < UNLIKELY) | (data.images is not None and data.images.present[rows])
    for name in data.schema.columns_of(TEXT):
        is_particular |= [length_of(str(text)) >= LONG_TEXT for text in data.inputs[name][rows]]
    return is_particular


def _targets_agree(data: Data, rows: Array, original: Array) -> bool:
    """Return whether these rows nearly always have the target of the first row with their inputs."""
    later = rows[original[rows] != rows]
    by_chance = 1 - np.sum((np.unique(data.y, return_counts=True)[1] / len(data)) ** 2)
    differing = np.count_nonzero(~np.isclose(data.y[later], data.y[original[later]], rtol=1e-6, atol=0))
    return bool(differing <= MOST_DISAGREEMENT * by_chance * len(later))
