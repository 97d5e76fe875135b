"""Rows that are already in memory.

Parquet, Feather, and the frames of any library that speaks Arrow. Their columns keep their own types.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import combinations
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.ipc
import pyarrow.parquet
from numpy.typing import ArrayLike
from pandas.api.types import is_list_like

from elsewhere.core.errors import InputError, listing
from elsewhere.core.limits import require_cells, require_columns
from elsewhere.core.types import Array
from elsewhere.data.tables.dialect import Dialect, Part, named_frame
from elsewhere.data.tables.packed_files import File, for_pyarrow
from elsewhere.data.tables.records import frame_of

BLOCK_CELLS = 2**20
ARROW_STREAM, ARROW_FILE = b"\xff\xff\xff\xff", b"ARROW1"
# Few of PyArrow's functions take the views that Polars hands over.
WITHOUT_VIEWS = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}


def read_parquet(file: File, dialect: Dialect) -> Part:
    with _parquet(file, dialect) as (parquet, wanted):
        require_cells(parquet.metadata.num_rows, len(wanted), file.path)
        return _part(parquet.read(wanted), file)


def parquet_blocks(file: File, dialect: Dialect) -> Iterator[Part]:
    with _parquet(file, dialect) as (parquet, wanted):
        for batch in parquet.iter_batches(
            BLOCK_CELLS // max(len(wanted), 1), columns=wanted, use_threads=False
        ):
            yield _part(pa.Table.from_batches([batch]), file)


def read_feather(file: File, dialect: Dialect) -> Part:
    with _explained(file, "Feather or Arrow"):
        content = for_pyarrow(file.read()).read_buffer()
        if file.start.startswith(ARROW_STREAM):
            return _part(pyarrow.ipc.open_stream(content).read_all(), file)
        if file.start.startswith(ARROW_FILE):  # it may be compressed, so count before unpacking
            from pyarrow.dataset import IpcFileFormat  # slow to import

            packed = IpcFileFormat().make_fragment(content)
            require_cells(packed.count_rows(), len(packed.physical_schema), file.path)
        return _part(pyarrow.feather.read_table(pa.BufferReader(content)), file)


def as_frame(table: pa.Table) -> pd.DataFrame:
    """An index that pandas saved under a name is a column again."""
    fields = [field.with_type(_without_views(field.type)) for field in table.schema]
    frame: pd.DataFrame = table.cast(pa.schema(fields, table.schema.metadata)).to_pandas(types_mapper=_dtype)
    named = [name for name in frame.index.names if name and name not in frame]
    return frame.reset_index(named) if named else frame


def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), _without_views(kind.value_type))
    return WITHOUT_VIEWS.get(str(kind), kind)


def _dtype(kind: pa.DataType) -> pd.ArrowDtype | None:
    """Categories, and pandas' own types such as periods, are left to pandas."""
    is_pandas_own = pa.types.is_dictionary(kind) or isinstance(kind, pa.BaseExtensionType)
    return None if is_pandas_own else pd.ArrowDtype(kind)


def _part(table: pa.Table, file: File) -> Part:
    require_cells(table.num_rows, table.num_columns, file.path)
    table.validate(full=True)  # PyArrow does not check a file's text as it reads it
    return Part(named_frame(as_frame(table), file.path), file.path)


@contextmanager
def _parquet(file: File, dialect: Dialect) -> Iterator[tuple[pyarrow.parquet.ParquetFile, list[str]]]:
    """The open file, and the names of the columns to read."""
    with (
        _explained(file, "Parquet"),
        file.seekable() if file.is_large else for_pyarrow(file.read()) as stream,
    ):
        parquet = pyarrow.parquet.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
        require_columns(parquet.metadata.num_columns, file.path)
        names = parquet.schema_arrow.names
        yield parquet, [names[position] for position in dialect.wanted(names)]


@contextmanager
def _explained(file: File, form: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:  # or pandas' own metadata
        raise InputError(f"{file.path} is not a readable {form} file: {error}") from error


class ArrowFrame(Protocol):
    """A frame of Polars, Arrow, DuckDB or any other library that has Arrow's interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Frame: TypeAlias = pd.DataFrame | ArrowFrame


def named_rows(rows: Any) -> pd.DataFrame | None:
    """As a pandas frame, if the rows come with the names of their columns.

    That is a frame of pandas, Polars, Arrow or the like, a dict of columns, a record or a list of records.
    """
    if isinstance(rows, pd.DataFrame):
        return rows
    if isinstance(rows, pd.Series):
        return named_rows(rows.to_frame().T) if rows.index.inferred_type == "string" else None
    try:
        if isinstance(rows, Mapping) and not hasattr(rows, "toarray"):  # one sparse format is a dict
            is_columns = rows and all(map(is_list_like, rows.values())) and not _holds_records(rows)
            return pd.DataFrame(rows) if is_columns else frame_of([dict(rows)], "The row")
        if (
            isinstance(rows, list | tuple)
            and rows
            and all(isinstance(row, Mapping) or _as_record(row) for row in rows)
        ):
            return frame_of(list(map(_as_record, rows)), "The table")
        if isinstance(rows, np.ndarray):
            return pd.DataFrame(rows) if rows.dtype.names else None
        if hasattr(rows, "collect_schema") and hasattr(rows, "collect"):  # a lazy frame
            rows = rows.collect()
        if hasattr(rows, "__arrow_c_stream__") and (hasattr(rows, "columns") or hasattr(rows, "schema")):
            return as_frame(pa.table(rows))
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(f"The inputs are not a table: {error}") from error
    return None


def as_rows(rows: Any) -> pd.DataFrame | Array:
    """A frame if the columns have names, and otherwise a dense array."""
    if (frame := named_rows(rows)) is not None:
        return frame
    if hasattr(rows, "toarray"):  # SciPy's sparse arrays
        require_cells(rows.shape[0], rows.shape[-1], "The sparse array")
        rows = rows.toarray()
    if np.ma.is_masked(rows):
        rows = rows.astype(float if rows.dtype.kind in "biuf" else object).filled(np.nan)
    _require_equal_lengths(rows)
    try:
        array = np.asarray(rows)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The inputs are not a table or an array: {error}") from error
    if array.ndim == 0:
        raise InputError(
            f"Cannot read a {type(rows).__name__}. Give a data frame, an array or a file's path."
        )
    if array.ndim < 2:
        raise InputError(
            f"The inputs need an axis of rows and one of columns, not shape {list(array.shape)}."
        )
    return array


def as_column(values: ArrayLike, name: str, n_rows: int) -> pd.Series:
    """One value for each row. Whole numbers beside a gap, and other typed cells, stay as they are."""
    if isinstance(values, pd.Series) and len(values) == n_rows:
        return values.reset_index(drop=True).rename(name)
    array = np.asarray(values)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(
            f"{name} must have one value for each of the {n_rows} rows, not shape {list(array.shape)}."
        )
    return pd.Series(array.reshape(n_rows), name=name)


def require_same_order(parts: Mapping[str, object]) -> None:
    """Refuse parts whose pandas indices would pair their rows otherwise than their positions do.

    Indices with different labels cannot pair the rows at all, so those get only a warning.
    """
    indices = [
        (name, part.index) for name, part in parts.items() if isinstance(part, pd.Series | pd.DataFrame)
    ]
    for (first, one), (second, other) in combinations(indices, 2):
        if len(one) != len(other) or one.equals(other):
            continue
        if set(one) == set(other):
            raise InputError(
                f"The pandas index of {second} is not in the same order as that of {first}. To pair their "
                f"rows by index, pass {second}.loc[{first}.index]. To pair them by position, pass "
                f"{second}.to_numpy()."
            )
        if not any(index.equals(pd.RangeIndex(len(index))) for index in (one, other)):
            warnings.warn(
                f"{first} and {second} have different pandas indices. Their rows are paired by position.",
                stacklevel=4,
            )
            return


def _require_equal_lengths(rows: Any) -> None:
    """Signals `[channels, time]` may come as a list, in which nothing makes them agree."""
    is_object_array = isinstance(rows, np.ndarray) and rows.dtype == object and rows.ndim == 1
    if not (isinstance(rows, list | tuple) or is_object_array):
        return
    shapes = [row.shape for row in rows if isinstance(row, np.ndarray)]
    if len(set(shapes)) > 1 and all(len(shape) == 2 for shape in shapes):
        channels, lengths = (sorted(set(sizes)) for sizes in zip(*shapes, strict=True))
        if len(channels) > 1:
            raise InputError(f"The signals differ in their number of channels: {listing(channels, 5)}.")
        raise InputError(
            f"The signals are of unequal length, from {lengths[0]:,} to {lengths[-1]:,} samples. Cut them "
            "into windows of one length, and keep a recording's windows together with a group."
        )


def _as_record(row: Any) -> dict[Any, Any]:
    """Empty for a row whose cells have no names."""
    if isinstance(row, Mapping) or (isinstance(row, pd.Series) and row.index.inferred_type == "string"):
        return dict(row.items())
    return dict(zip(getattr(row, "_fields", ()), row, strict=False)) if isinstance(row, tuple) else {}


def _holds_records(record: Mapping[Any, Any]) -> bool:
    """Whether its values are nested objects, rather than columns by row number."""
    return any(
        isinstance(key, str) for value in record.values() if isinstance(value, Mapping) for key in value
    )
