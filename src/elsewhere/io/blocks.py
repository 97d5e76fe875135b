"""A large CSV or Parquet file, a block of rows at a time."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from elsewhere.core.limits import require_columns
from elsewhere.io import grids
from elsewhere.io.files import unpacked

BLOCK_BYTES, BLOCK_CELLS = 2**23, 2**20  # PyArrow reads up to 32 blocks of text ahead

Block = tuple[pd.DataFrame, list[str]]  # cells, and notes


def of_text(path: Path, head: str, columns: Sequence[str] | None) -> tuple[Iterator[Block], str] | None:
    """The blocks and the delimiter. None if a first pass finds the file too irregular to be read so."""
    delimiter, width = grids.layout(path, head)
    if width == 1 or not grids.suits_pyarrow(head):
        return None
    for encoding in ("utf8", "cp1252"):
        try:
            deque(_batches(path, delimiter, width, encoding), maxlen=0)
        except (pa.ArrowInvalid, UnicodeDecodeError):
            continue
        found = _without_empty_end(map(grids.stripped, _batches(path, delimiter, width, encoding)))
        if (grid := next(found, None)) is None:
            return None
        first = grids.table_in(grid, path, columns)
        if len(first[0]) == 0 or first[0].shape[1] != width:  # an empty column may fill up later
            return None
        return _under_header(first, found, list(columns or grid.iloc[first[0].index[0] - 1]), path), delimiter
    return None


def of_parquet(path: Path) -> Iterator[pa.RecordBatch]:
    with pyarrow.parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        require_columns(width := file.metadata.num_columns, path)
        yield from file.iter_batches(BLOCK_CELLS // max(width, 1), use_threads=False)


def _batches(path: Path, delimiter: str, width: int, encoding: str) -> Iterator[pa.RecordBatch]:
    with unpacked(path) as stream:
        options = grids.pyarrow_options(delimiter, width, encoding=encoding, block_size=BLOCK_BYTES)
        yield from pyarrow.csv.open_csv(stream, *options)


def _without_empty_end(found: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Empty rows at the end of a block wait for the next, since only those at the file's end are dropped."""
    waiting: list[pd.DataFrame] = []
    for grid in found:
        grid = pd.concat([*waiting, grid], ignore_index=True)
        end = len(grid)
        if end and (grid.iloc[-1] == "").all():
            end = int((grid != "").any(axis="columns").to_numpy().nonzero()[0].max(initial=-1)) + 1
        waiting = [grid.iloc[end:]] if end < len(grid) else []
        if end:
            yield grid.iloc[:end]


def _under_header(
    first: Block, rest: Iterator[pd.DataFrame], header: list[str], path: Path
) -> Iterator[Block]:
    names = first[0].columns
    yield first
    for grid in rest:
        repeats = grids.equal_to(header, grid)
        cells = grid[~repeats] if repeats.any() else grid
        if len(cells):
            yield cells.set_axis(names, axis="columns"), grids.repeats_note(int(repeats.sum()), path)
