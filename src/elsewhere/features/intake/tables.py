"""The intake of a model of a table."""

from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.core.types import Array
from elsewhere.data.photos import locate
from elsewhere.features.intake.base import Intake, NewRows
from elsewhere.features.intake.images import readable
from elsewhere.io.dialect import Dialect, find_column, headless_hint, name_key
from elsewhere.io.faults import Fault, refusal
from elsewhere.io.images import require_whole
from elsewhere.io.kinds import IMAGE
from elsewhere.io.notation import Style
from elsewhere.io.rows import Columns
from elsewhere.io.tables import Table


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
