"""What the intakes of tables, arrays and images have in common."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.files import as_path
from elsewhere.core.streams import Stream
from elsewhere.core.text import printable
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.schema import Schema
from elsewhere.io.dialect import Dialect, name_key
from elsewhere.io.files import read_arrays
from elsewhere.io.folders import is_image
from elsewhere.io.frames import as_rows
from elsewhere.io.images import Images
from elsewhere.io.rows import Columns
from elsewhere.io.table_folders import holds_tables
from elsewhere.io.tables import Table
from elsewhere.io.units import require_units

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
