"""Sources whose columns have types of their own: frames and arrays in memory, and Parquet and Feather files.

A frame of any library that has Arrow's interface takes the same way into pandas as those files do.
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
from pandas.api.types import infer_dtype, is_list_like

from elsewhere.core.errors import InputError, listing
from elsewhere.core.inputs import spaced
from elsewhere.core.limits import require_cells, require_columns
from elsewhere.core.types import Array
from elsewhere.data.tables.cells import length_of
from elsewhere.data.tables.dialect import Dialect, Part, named_frame
from elsewhere.data.tables.kinds import TEXT
from elsewhere.data.tables.packed_files import File, for_pyarrow
from elsewhere.data.tables.records import frame_of

BLOCK_CELLS = 2**20
ARROW_STREAM, ARROW_FILE = b"\xff\xff\xff\xff", b"ARROW1"
# Few of PyArrow's functions take the views that Polars hands over.
WITHOUT_VIEWS = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}


class ArrowFrame(Protocol):
    """Stands for a frame of Polars, Arrow, DuckDB or any other library that has Arrow's interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Frame: TypeAlias = pd.DataFrame | ArrowFrame


def named_rows(rows: Any) -> pd.DataFrame | None:
    """Return the rows as a pandas frame if their columns have names, and otherwise None.

    The rows may be a frame of any library, a dict of columns, a record or a list of records.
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
            return _as_frame(pa.table(rows))
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(f"The inputs are not a table: {error}") from error
    return None


def as_texts(rows: Any) -> pd.Series | None:
    """Return a list, an array or a Series of strings as a Series, and anything else as None.

    Some of the strings may be missing.
    """
    if (
        not isinstance(rows, list | tuple | np.ndarray | pd.Series | pd.Index)
        or getattr(rows, "ndim", 1) != 1
    ):
        return None
    texts = rows.astype(object) if isinstance(rows, pd.Series) else pd.Series(list(rows), dtype=object)
    is_all_missing = len(texts) > 0 and texts.isna().all()
    return texts if is_all_missing or infer_dtype(texts.dropna()) == "string" else None


def _sentences_as_table(rows: Any) -> pd.DataFrame | None:
    """Return a sequence of texts as one column, if most have several words and so are no row's cells."""
    if (texts := as_texts(rows)) is None:
        return None
    lengths = list(map(length_of, spaced(texts.dropna().tolist(), 100)))
    is_sentences = 2 * sum(length > 1 for length in lengths) > len(lengths)
    return texts.to_frame(texts.name if isinstance(texts.name, str) else TEXT) if is_sentences else None


def as_rows(rows: Any) -> pd.DataFrame | Array:
    """Return the rows as a frame if their columns have names or they are texts, and otherwise as an array."""
    if (frame := _sentences_as_table(rows)) is not None:
        return frame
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
    """Return one value for each of `n_rows` rows as a named series. The values keep their types."""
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


def read_parquet(file: File, dialect: Dialect) -> Part:
    """Return the wanted columns of a Parquet file."""
    with _parquet(file, dialect) as (parquet, wanted):
        require_cells(parquet.metadata.num_rows, len(wanted), file.path)
        return _part(parquet.read(wanted), file)


def parquet_blocks(file: File, dialect: Dialect) -> Iterator[Part]:
    """Yield the wanted columns of a Parquet file, a block of rows at a time."""
    with _parquet(file, dialect) as (parquet, wanted):
        for batch in parquet.iter_batches(
            BLOCK_CELLS // max(len(wanted), 1), columns=wanted, use_threads=False
        ):
            yield _part(pa.Table.from_batches([batch]), file)


def read_feather(file: File, dialect: Dialect) -> Part:
    """Return the rows of a Feather file, or of Arrow's file or stream format."""
    with _explained(file, "Feather or Arrow"):
        content = for_pyarrow(file.read()).read_buffer()
        if file.start.startswith(ARROW_STREAM):
            return _part(pyarrow.ipc.open_stream(content).read_all(), file)
        if file.start.startswith(ARROW_FILE):  # it may be compressed, so count before unpacking
            from pyarrow.dataset import IpcFileFormat  # slow to import

            packed = IpcFileFormat().make_fragment(content)
            require_cells(packed.count_rows(), len(packed.physical_schema), file.path)
        return _part(pyarrow.feather.read_table(pa.BufferReader(content)), file)


def _require_equal_lengths(rows: Any) -> None:
    """Refuse a list of signals `[channels, time]` whose shapes differ."""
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
    """Return a row as a dict, which is empty if the row's cells have no names."""
    if isinstance(row, Mapping) or (isinstance(row, pd.Series) and row.index.inferred_type == "string"):
        return dict(row.items())
    return dict(zip(getattr(row, "_fields", ()), row, strict=False)) if isinstance(row, tuple) else {}


def _holds_records(record: Mapping[Any, Any]) -> bool:
    """Tell whether a mapping's values are nested objects, and not columns keyed by row number."""
    return any(
        isinstance(key, str) for value in record.values() if isinstance(value, Mapping) for key in value
    )


@contextmanager
def _parquet(file: File, dialect: Dialect) -> Iterator[tuple[pyarrow.parquet.ParquetFile, list[str]]]:
    """Open a Parquet file, and yield it with the names of the columns to read."""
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
    """Turn PyArrow's failure to read a file into an `InputError` that names the format."""
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:  # also from its metadata
        raise InputError(f"{file.path} is not a readable {form} file: {error}") from error


def _part(table: pa.Table, file: File) -> Part:
    """Return a file's Arrow table as a `Part`, once its size and its content are checked."""
    require_cells(table.num_rows, table.num_columns, file.path)
    table.validate(full=True)  # PyArrow does not check a file's text as it reads it
    return Part(named_frame(_as_frame(table), file.path), file.path)


def _as_frame(table: pa.Table) -> pd.DataFrame:
    """Return an Arrow table as a pandas frame. An index that pandas saved under a name becomes a column."""
    fields = [field.with_type(_without_views(field.type)) for field in table.schema]
    frame: pd.DataFrame = table.cast(pa.schema(fields, table.schema.metadata)).to_pandas(types_mapper=_dtype)
    named = [name for name in frame.index.names if name and name not in frame]
    return frame.reset_index(named) if named else frame


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Return the type that holds the same values as a view of text or bytes."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), _without_views(kind.value_type))
    return WITHOUT_VIEWS.get(str(kind), kind)


def _dtype(kind: pa.DataType) -> pd.ArrowDtype | None:
    """Return the pandas type for an Arrow type, or None for categories and pandas' own types."""
    is_pandas_own = pa.types.is_dictionary(kind) or isinstance(kind, pa.BaseExtensionType)
    return None if is_pandas_own else pd.ArrowDtype(kind)
