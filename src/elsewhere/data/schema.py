"""What a model's raw input looks like, and how new rows are brought into that form."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Self

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.core.types import Array, Json
from elsewhere.io.dialect import Dialect, headless_hint, name_key
from elsewhere.io.dialect import find_column as find_column
from elsewhere.io.images import Images
from elsewhere.io.kinds import CATEGORY as CATEGORY
from elsewhere.io.kinds import DATE as DATE
from elsewhere.io.kinds import NUMBER as NUMBER
from elsewhere.io.notation import Style
from elsewhere.io.reader import Reader
from elsewhere.io.tables import Table

Rows = pd.DataFrame | Array | Images


@dataclass(frozen=True)
class Schema:
    """A table's `columns` with their kinds, the `shape` of an array's rows, or the column of `image` files.

    Attributes:
        marks: the user's marks for missing cells, by column. Those under "" hold for every column.
        pixels: whether the array holds bytes, which stand for 0 to 1.
        positives: the labels that were read as yes, if the others were read as no.
        styles: how training wrote each column of numbers or dates, for a file that leaves that open.
        group: the column of groups, whose domain may be given on one row only.
        decodes_bytes: off for a model of format 1, whose categories may be the likes of `b'yes'`.
    """

    target: str = "y"
    domain: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    marks: dict[str, list[str]] = field(default_factory=dict)
    shape: tuple[int, ...] = ()
    pixels: bool = False
    image: str | None = None
    positives: tuple[str, ...] = ()
    styles: dict[str, Style] = field(default_factory=dict)
    decodes_bytes: bool = True
    group: str | None = None

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        fields = dict(stored)
        if (notation := fields.pop("notation", None)) is not None:  # format 1 has one style for all columns
            written = [
                fields["target"],
                *(name for name, kind in fields["columns"].items() if kind != CATEGORY),
            ]
            fields |= {"styles": dict.fromkeys(written, notation), "decodes_bytes": False}
        return cls(**fields)

    @property
    def images(self) -> bool:
        return len(self.shape) == 3 or self.image is not None

    def marks_of(self, column: str) -> list[str]:
        return self.marks.get("", []) + self.marks.get(column, [])

    def domain_among(self, columns: Iterable[str]) -> str | None:
        """The domain column of training, if a new table has it too."""
        return next(
            (name for name in columns if self.domain and name_key(name) == name_key(self.domain)), None
        )

    def conform(self, rows: Table | Array | Images) -> Rows:
        """Typed rows: floats, times and categories in a frame, or bytes or float32 in an array."""
        if isinstance(rows, Images):
            if self.image is None:
                raise InputError("This model was trained on a table or on arrays, and takes no image files.")
            return rows
        if not self.columns:
            return self._array(np.asarray(rows.cells if isinstance(rows, Table) else rows))
        return self.read(rows if isinstance(rows, Table) else self._by_position(rows))[0]

    def read(self, table: Table) -> tuple[pd.DataFrame, dict[str, Style]]:
        """The model's columns of a new table, as their kinds of training, and their styles there."""
        if table.sparse:
            table.add_zeros(list(self.columns))
        places = self._places(table.names)
        reader = self.reader(table, places)
        typed = reader.frame({places[name]: kind for name, kind in self.columns.items()})
        reader.finish()
        typed.columns = pd.Index(list(self.columns))
        return typed, {name: reader.styles[place] for name, place in places.items() if place in reader.styles}

    def reader(self, table: Table, places: dict[str, str]) -> Reader:
        """For new rows. `places` gives, for columns of training, their names in the table."""
        trained = {place: name for name, place in places.items()}
        usual = {place: self.styles.get(name, {}) for name, place in places.items()}
        return Reader(table, lambda place: self.marks_of(trained.get(place, "")), usual, self.decodes_bytes)

    def _places(self, names: list[str]) -> dict[str, str]:
        """Each of the model's columns in a new table, which may write it in another letter case."""
        exact, keys = set(names), set(map(name_key, names))
        if absent := [name for name in self.columns if name_key(name) not in keys]:
            known = set(map(name_key, self.columns))
            raise _lacking(absent, [name for name in names if name_key(name) not in known])
        places = {name: name if name in exact else find_column(name, names) for name in self.columns}
        if len(set(places.values())) < len(places):  # training had both `Age` and `age`
            raise _lacking([name for name in places if name not in exact], [])
        return places

    def _by_position(self, rows: Array) -> Table:
        if rows.ndim != 2 or rows.shape[1] != len(self.columns):
            raise InputError(f"Expected rows of {len(self.columns)} columns, not shape {list(rows.shape)}.")
        return Table.of(pd.DataFrame(rows, columns=list(self.columns)), Dialect())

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
