"""Parquet, in which each column keeps its type."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from elsewhere.core.errors import InputError
from elsewhere.io.writing.values import as_text, values_of

NO_ONE_TYPE = (pa.ArrowException, OverflowError, UnicodeError, TypeError)


def write_parquet(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    """The first block settles the names and types."""
    arrays = ({name: _array(block[name]) for name in block.columns} for block in blocks)
    first = next(arrays)
    # A column that is empty so far may yet hold anything.
    kinds = [pa.large_string() if pa.types.is_null(array.type) else array.type for array in first.values()]
    schema = pa.schema(zip(first, kinds, strict=True))
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for block in chain([first], arrays):
            writer.write_table(pa.table(list(map(_as_field, block.values(), schema)), schema=schema))


def _array(column: pd.Series) -> pa.Array:
    """Cells that share no type are written as text, where Arrow would refuse or convert them."""
    if column.dtype != object and column.dtype != "category":
        return pa.array(column, from_pandas=True)
    values = values_of(column)
    if len({type(value) for value in values if value is not None}) <= 1:
        with suppress(*NO_ONE_TYPE):
            return pa.array(values)
    warnings.warn(f"The cells of {column.name} have no one type, so they are written as text.", stacklevel=2)
    texts = (None if value is None else as_text(value).encode(errors="backslashreplace") for value in values)
    return pa.array(texts, pa.string())


def _as_field(array: pa.Array, field: pa.Field) -> pa.Array:
    """A later block's column in the first block's type, if nothing is lost by that."""
    if array.type == field.type:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), field.type)
    with suppress(pa.ArrowException):
        if (cast := array.cast(field.type)).cast(array.type).equals(array):
            return cast
    raise InputError(f"The column {field.name} changes from {field.type} to {array.type}. Write .csv.")
