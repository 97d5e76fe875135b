"""What a model's raw input looks like, and how new rows are brought into that form."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing, unknown
from elsewhere.core.types import Array
from elsewhere.io import cells
from elsewhere.io.formats import Dialect, looks_headless
from elsewhere.io.images import Images
from elsewhere.io.tables import Table

NUMBER, DATE, CATEGORY = "number", "date", "category"
READERS: dict[str, Callable[[pd.Series, Sequence[str]], Array | pd.Series]] = {
    NUMBER: cells.numbers,
    DATE: cells.dates,
    CATEGORY: cells.names,
}
Rows = pd.DataFrame | Array | Images


def find_column(name: str, among: Iterable[str]) -> str:
    """The column with this name, in another letter case if need be."""
    columns = list(among)
    matches = [name] if name in columns else [c for c in columns if c.lower() == str(name).strip().lower()]
    if len(matches) != 1:
        hint = " If the file has no header, give the names with --columns." * looks_headless(columns)
        raise InputError(f"{unknown('column', name, columns)}{hint}")
    return matches[0]


@dataclass(frozen=True)
class Schema:
    """A table's `columns` with their kinds, the `shape` of an array's rows, or the column of `image` files.

    Attributes:
        marks: the user's marks for missing cells, by column. Those under "" hold for every column.
        pixels: whether the array holds bytes, which stand for 0 to 1.
        positives: the labels that were read as yes, if the others were read as no.
        notation: the decimal mark and order of dates in training, for a file that leaves them open.
    """

    target: str = "y"
    domain: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    marks: dict[str, list[str]] = field(default_factory=dict)
    shape: tuple[int, ...] = ()
    pixels: bool = False
    image: str | None = None
    positives: tuple[str, ...] = ()
    notation: dict[str, str] = field(default_factory=dict)

    @property
    def images(self) -> bool:
        return len(self.shape) == 3 or self.image is not None

    def marks_of(self, column: str) -> list[str]:
        return self.marks.get("", []) + self.marks.get(column, [])

    def domain_among(self, columns: Iterable[str]) -> str | None:
        """The domain column of training, if a new table has it too."""
        return next((name for name in columns if self.domain and name.lower() == self.domain.lower()), None)

    def cells_of(self, table: Table, *numbers: str) -> pd.DataFrame:
        """A new table, with the model's numbers and dates, and any other `numbers`, in one spelling."""
        if table.sparse:
            table = Table.of(
                table.cells.assign(**{n: 0.0 for n in self.columns if n not in table.cells}), Dialect()
            )
        wanted = {name.lower() for name, kind in self.columns.items() if kind != CATEGORY}
        wanted |= {name.lower() for name in numbers}
        return table.plain(lambda name: name.lower() in wanted, self.notation)[0]

    def conform(self, rows: Rows) -> Rows:
        """Typed rows: floats and categories in a frame, or bytes or float32 in an array."""
        if isinstance(rows, Images):
            if self.image is None:
                raise InputError("This model was trained on a table or on arrays, and takes no image files.")
            return rows
        return self._table(rows) if self.columns else self._array(np.asarray(rows))

    def _table(self, rows: pd.DataFrame | Array) -> pd.DataFrame:
        if not isinstance(rows, pd.DataFrame):
            if rows.ndim != 2 or rows.shape[1] != len(self.columns):
                raise InputError(
                    f"Expected rows of {len(self.columns)} columns, not shape {list(rows.shape)}."
                )
            rows = pd.DataFrame(rows, columns=list(self.columns))
        present = {name.lower() for name in rows.columns}
        if absent := [name for name in self.columns if name.lower() not in present]:
            raise InputError(f"The model needs columns that are not there: {listing(absent)}.")
        typed = {}
        for name, kind in self.columns.items():
            read = READERS[kind]
            typed[name] = read(
                rows[name if name in rows else find_column(name, rows.columns)], self.marks_of(name)
            )
        return pd.DataFrame(typed)

    def _array(self, rows: Array) -> Array:
        if rows.shape[1:] != tuple(self.shape):
            raise InputError(f"Expected rows of shape {list(self.shape)}, not {list(rows.shape[1:])}.")
        if self.pixels != (rows.dtype == np.uint8):
            wanted = "uint8 pixels from 0 to 255" if self.pixels else "floats"
            raise InputError(f"The model was trained on {wanted}, and these rows are {rows.dtype}.")
        if self.pixels:
            return rows
        if rows.dtype.kind not in "biuf" or not (np.abs(rows) <= np.finfo(np.float32).max).all():
            raise InputError("An array of this shape must hold only finite numbers.")
        return rows.astype(np.float32, copy=False)
