"""Parquet, Feather, and the frames of any library that speaks Arrow. Their columns keep their own types."""

from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.ipc
import pyarrow.parquet

from elsewhere.core.errors import InputError
from elsewhere.core.limits import require_cells, require_columns
from elsewhere.io.dialect import Dialect, Part, named_frame
from elsewhere.io.files import File, for_pyarrow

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
