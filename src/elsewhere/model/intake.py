"""The intake of a model of a table.

The intake of a model of image files.

What the intakes of tables, arrays and images have in common.

The intake of a model of arrays.

From new rows, in whatever form a user hands them to a model, to its typed columns.
"""

import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from elsewhere.core.errors import InputError, listing
from elsewhere.core.files import as_path
from elsewhere.core.inputs import Stream
from elsewhere.core.phrasing import printable
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.images.decoding import unread_format
from elsewhere.data.images.folders import (
    CLASS,
    DOMAIN,
    FILE,
    LAYOUT,
    find_images,
    is_image,
    labelled_files,
    plain,
)
from elsewhere.data.images.photos import image_column, locate, require_images
from elsewhere.data.images.scanning import Images, faults_of, has_image, require_whole, unreadable
from elsewhere.data.rows import Columns, as_typed_array, columns_of
from elsewhere.data.schema import Schema
from elsewhere.data.tables.column import Fault, refusal
from elsewhere.data.tables.columnar import as_rows, named_rows
from elsewhere.data.tables.dialect import Dialect, find_column, headless_hint, name_key
from elsewhere.data.tables.kinds import ARRAY, IMAGE, SIGNAL
from elsewhere.data.tables.notation import Style, require_units
from elsewhere.data.tables.packed_files import read_arrays
from elsewhere.data.tables.partitions import holds_tables
from elsewhere.data.tables.table import Table
from elsewhere.data.torch_datasets import is_dataset, unlabelled
from elsewhere.targets import Label

NO_IMAGES = "This model was trained on a table or on arrays, and takes no image files."


@dataclass(frozen=True)
class NewRows:
    """Rows to predict for.

    Attributes:
        columns: the model's inputs, as the kinds that they had in training.
        table: all the cells that were read, which may tell each row's file or domain.
        names: columns that say which row is which, to stand before the predictions.
    """

    columns: Columns
    table: Table | None = None
    names: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Intake:
    """Reads new rows as a model's training data was read."""

    schema: Schema

    @property
    def expected(self) -> list[str]:
        """The columns that a table must have by name."""
        return []

    def read(self, rows: object, all_columns: bool) -> NewRows:
        """Of a file, only the model's columns are read, unless `all_columns`."""
        raise NotImplementedError

    def are_images(self, paths: Sequence[Path]) -> bool:
        """Whether these are image files or folders of them. A model that takes none refuses them."""
        if self._hold_images(paths):
            raise InputError(NO_IMAGES)
        return False

    def is_labelled_folder(self, path: Path) -> bool:
        """Whether it holds files whose folders name their classes and domains."""
        return False

    def without_unreadable(self, table: Table) -> Table:
        """Leave out the rows that name a file which cannot be read."""
        return table

    def dialect(self, dialect: Dialect, others: Sequence[str] = (), only: bool = False) -> Dialect:
        """How to read a file with the model's columns and some `others`. `only` leaves the rest unread."""
        return replace(
            dialect, expected=[*self.expected, *others], only_expected=only and bool(self.expected)
        )

    def cells(self, rows: object, all_columns: bool) -> Table | Array:
        """Return rows as their source has them: a table if their columns have names, or else an array."""
        if isinstance(rows, Table):
            return rows
        if isinstance(rows, Data):
            if isinstance(rows.x, Images):
                raise InputError(NO_IMAGES)
            if isinstance(rows.x, Stream):
                return rows.x[:]
            if not isinstance(rows.x, pd.DataFrame):
                return rows.x
            require_units(rows.x, rows.schema.styles, self.schema.styles)
            return Table.of(rows.x, Dialect())
        if isinstance(rows, str | os.PathLike):
            if (path := as_path(rows)).suffix.lower() != ".npz":
                return announced(Table.read([path], self.dialect(Dialect(), only=not all_columns)))
            rows = read_arrays(path, ["x"])["x"]
        if not isinstance(x := as_rows(rows), pd.DataFrame):
            return x
        # A model trained on an array has no names to match, and named tuples cannot spell every name.
        names = self.expected
        is_unnamed = names == [str(number) for number in range(x.shape[1])]
        are_tuples = (
            isinstance(rows, list | tuple) and isinstance(rows[0], tuple) and x.shape[1] == len(names)
        )
        may_match = isinstance(rows, pd.DataFrame) or set(map(name_key, x)) == set(map(name_key, names))
        if (is_unnamed or are_tuples) and not may_match:
            x = x.set_axis(names, axis="columns")
        return Table.of(x, Dialect())

    def _hold_images(self, paths: Sequence[Path]) -> bool:
        return any(not holds_tables(p, bool(self.expected)) if p.is_dir() else is_image(p) for p in paths)


def announced(table: Table) -> Table:
    """New rows have no overview, so what was assumed in reading them is told in warnings."""
    for note in table.notes:
        warnings.warn(printable(note), stacklevel=2)
    return table


class ArrayIntake(Intake):
    """Takes rows of the shape and type that training's had."""

    def read(self, rows: object, all_columns: bool) -> NewRows:
        given = rows.x if isinstance(rows, Data) else rows
        if is_dataset(rows):
            given = unlabelled(rows)
        if isinstance(given, Stream):
            self._fitted(given[:1])
            return NewRows(columns_of(given, self.schema.columns))
        cells = self.cells(rows, all_columns)
        table = cells if isinstance(cells, Table) else None
        x = self._fitted(np.asarray(cells if table is None else table.cells))
        return NewRows(columns_of(x, self.schema.columns), table)

    def _fitted(self, x: Array) -> Array:
        schema = self.schema
        if is_signal := bool(schema.columns_of(SIGNAL)):
            _require_signals(x, *schema.shape)
        if x.shape[1:] != schema.shape:
            raise InputError(f"Expected rows of shape {list(schema.shape)}, not {list(x.shape[1:])}.")
        if is_signal and x.dtype == np.uint8:
            x = x.astype(np.float32)
        if schema.pixels != (x.dtype == np.uint8):
            wanted = "uint8 pixels from 0 to 255" if schema.pixels else "floats"
            raise InputError(f"The model was trained on {wanted}, and these rows are {x.dtype}.")
        return as_typed_array(x)


def _require_signals(x: Array, channels: int, samples: int) -> None:
    if x.ndim != 3 or x.shape[1:] == (channels, samples):
        return
    if x.shape[1:] == (samples, channels):
        fix = "Make time the last axis: x.transpose(0, 2, 1)."
    elif x.shape[1] != channels:
        fix = "Give it the same channels, in the same order."
    else:
        fix = "Cut them into windows of that length, at the same rate of sampling."
    raise InputError(
        f"The model takes signals of shape [channels, samples] = [{channels}, {samples}], and these have "
        f"{list(x.shape[1:])}. {fix}"
    )


class ImageIntake(Intake):
    """Takes a folder, a file, a list of files or Pillow images, or a table of paths."""

    @property
    def column(self) -> str:
        return self.schema.columns_of(IMAGE)[0]

    def read(self, rows: object, all_columns: bool) -> NewRows:
        """Return the images as the model's one column. Those of `Data` were examined when it was read."""
        sources = _sources(rows, self.column)
        fix = "This model has no other input, so fill those cells or remove their rows."
        require_images(has_image(sources), pd.RangeIndex(len(sources)), self.column, fix)
        if not isinstance(rows, Data):
            require_whole(sources)
        return NewRows({self.column: sources}, names={FILE: _file_names(sources)})

    def are_images(self, paths: Sequence[Path]) -> bool:
        return self._hold_images(paths) or any(unread_format(str(path)) for path in paths)

    def is_labelled_folder(self, path: Path) -> bool:
        return path.is_dir()

    def without_unreadable(self, table: Table) -> Table:
        return table.take(readable(_files_in(table, self.column)))


def readable(files: Array) -> Array:
    """Which of the files can be read. Each of the others gets a warning."""
    faults = faults_of(list(files))
    if all(faults):
        raise unreadable(list(filter(None, faults)), len(files))
    for fault in filter(None, faults):
        warnings.warn(f"Left out, unreadable: {fault}", stacklevel=2)
    return np.array([fault is None for fault in faults])


def _sources(rows: object, column: str) -> Array:
    """Paths or Pillow images, one for each row."""
    if isinstance(rows, Data) and isinstance(rows.x, Images):
        return rows.x.sources
    if isinstance(rows, Data) and rows.images:
        return rows.images.sources
    if isinstance(rows, Table):
        rows = _files_in(rows, column)
    elif not isinstance(rows, pd.Series) and (frame := named_rows(rows)) is not None:
        rows = _files_in(Table.of(frame, Dialect()), column)
    elif isinstance(rows, str | os.PathLike):
        path = as_path(rows)
        is_table = not (path.is_dir() or is_image(path) or unread_format(str(path)))
        rows = _files_in(Table.read([path], Dialect()), column) if is_table else find_images([path])
    listed = list(rows) if isinstance(rows, Sequence | pd.Series | np.ndarray) else [rows]
    if not listed or not all(isinstance(each, str | os.PathLike | Image.Image) for each in listed):
        raise InputError("This model takes a folder, image files, Pillow images, or a table of image paths.")
    sources = (os.fspath(each) if isinstance(each, os.PathLike) else each for each in listed)
    return np.fromiter(sources, object)


def _files_in(table: Table, column: str) -> Array:
    """From the column of training, or else the one that names images."""
    cells = table.cells
    name = (
        column
        if column in cells
        else image_column(cells, len(cells.columns) == 1) or find_column(column, cells.columns)
    )
    return np.array(locate(cells[name], table.origins), dtype=object)


def _file_names(sources: Array) -> list[str]:
    names = (each if isinstance(each, str) else getattr(each, "filename", "") for each in sources)
    return [os.fsencode(name).decode(errors="backslashreplace") for name in names]


def labelled_images(folders: Sequence[Path], classes: Sequence[Label]) -> tuple[Array, pd.Series, pd.Series]:
    """Files, classes and domains. A class's folder may differ from training's in case and spacing."""
    if not all(folder.is_dir() for folder in folders):
        raise InputError(f"Images are scored by the folders that they are in. {LAYOUT}")
    (table, notes), known = labelled_files(folders), {plain(str(label)): label for label in classes}
    for note in notes:
        warnings.warn(printable(note), stacklevel=2)
    return table[FILE].to_numpy(), table[CLASS].map(lambda name: known.get(plain(name), name)), table[DOMAIN]


class TableIntake(Intake):
    """Finds the model's columns by their names, or in an array by their places."""

    @property
    def expected(self) -> list[str]:
        return list(self.schema.columns)

    def read(self, rows: object, all_columns: bool) -> NewRows:
        table = self.table(rows, all_columns)
        return NewRows(self.typed(table)[0], table)

    def are_images(self, paths: Sequence[Path]) -> bool:
        if self.schema.columns_of(IMAGE) and self._hold_images(paths):
            raise InputError(
                f"This model mixes images with other columns. Give a table of: {listing(self.expected)}."
            )
        return super().are_images(paths)

    def without_unreadable(self, table: Table) -> Table:
        for name in self.schema.columns_of(IMAGE):
            table = table.take(readable(_files(table, self._places(table.names)[name])))
        return table

    def table(self, rows: object, all_columns: bool) -> Table:
        """`cells`, with an array's columns under the model's names."""
        cells = self.cells(rows, all_columns)
        return cells if isinstance(cells, Table) else self._by_position(cells)

    def typed(self, table: Table) -> tuple[Columns, dict[str, Style]]:
        """Return the model's columns of a new table, as their kinds of training, and their styles there."""
        columns, styles, faults = self.typed_with_faults(table)
        if faults:
            raise refusal([fault for of_column in faults.values() for fault in of_column], training=False)
        for name in self.schema.columns_of(IMAGE):
            require_whole(columns[name])
        return columns, styles

    def typed_with_faults(self, table: Table) -> tuple[Columns, dict[str, Style], dict[str, list[Fault]]]:
        """`typed`, with the cells that cannot be read as missing, and each column's faults."""
        if table.sparse:
            table.add_zeros(self.expected)
        places = self._places(table.names)
        reader = self.schema.reader(table, places)
        columns = {
            name: _files(table, places[name]) if kind == IMAGE else reader.read(places[name], kind)
            for name, kind in self.schema.columns.items()
        }
        trained, faults = {at: name for name, at in places.items()}, defaultdict(list)
        for fault in reader.faults:
            faults[trained[fault.column]].append(fault)
        return (
            columns,
            {name: reader.styles[at] for name, at in places.items() if at in reader.styles},
            faults,
        )

    def _places(self, names: list[str]) -> dict[str, str]:
        """Each of the model's columns in a new table, which may write it in another letter case."""
        exact, keys = set(names), set(map(name_key, names))
        if absent := [name for name in self.schema.columns if name_key(name) not in keys]:
            known = set(map(name_key, self.schema.columns))
            raise _lacking(absent, [name for name in names if name_key(name) not in known])
        places = {name: name if name in exact else find_column(name, names) for name in self.schema.columns}
        if len(set(places.values())) < len(places):  # training had both `Age` and `age`
            raise _lacking([name for name in places if name not in exact], [])
        return places

    def _by_position(self, rows: Array) -> Table:
        if rows.ndim != 2 or rows.shape[1] != len(self.schema.columns):
            raise InputError(
                f"Expected rows of {len(self.schema.columns)} columns, not shape {list(rows.shape)}."
            )
        return Table.of(pd.DataFrame(rows, columns=self.expected), Dialect())


def _files(table: Table, name: str) -> Array:
    return np.array(locate(table.column(name), table.origins), dtype=object)


def _lacking(absent: list[str], others: list[str]) -> InputError:
    """The error for columns that are not there. One of the table's `others` may be meant."""
    message = f"The model needs columns that are not there: {listing(absent)}."
    if others:
        message += f" The table's other columns are: {listing(others)}."
    for name in absent[:3]:
        if near := get_close_matches(name, others, n=1):
            message += f" Is {near[0]!r} meant for {name!r}?"
    fix = " Rename a column. If this site has none such, add it empty, or train again and drop it."
    return InputError(message + (headless_hint(others) or fix))


__all__ = ["Intake", "NewRows", "TableIntake", "announced", "intake_for"]


def intake_for(schema: Schema) -> Intake:
    """The intake of a model that was trained on data of this schema."""
    if schema.columns_of(IMAGE) and len(schema.columns) == 1:
        return ImageIntake(schema)
    return ArrayIntake(schema) if schema.columns_of(ARRAY, SIGNAL) else TableIntake(schema)
