"""The rows that `monitor` looks at: a sample of bounded size, however many pass by."""

from collections import Counter
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import pandas as pd

from elsewhere.core.seeds import generator
from elsewhere.core.types import Array
from elsewhere.data.schema import Schema
from elsewhere.features.intake import TableIntake
from elsewhere.io.dialect import name_key
from elsewhere.io.kinds import DATE, NUMBER
from elsewhere.io.notation import Style
from elsewhere.io.rows import Columns
from elsewhere.io.tables import Table

MOST_ROWS, FEWEST_ROWS, MOST_CELLS = 50_000, 1000, 5_000_000


class Batch:
    """Takes tables one after another. What `predict` would refuse is noted, and read as missing.

    Attributes:
        rows: how many it was given.
        absent: the model's columns that some table lacked, each with another that may be meant.
        faults, unread: for a column that could not be read, the first problem, and the count of such cells.
    """

    def __init__(self, schema: Schema) -> None:
        self.schema, self.rows = schema, 0
        self.absent: dict[str, str | None] = {}
        self.faults: dict[str, str] = {}
        self.unread: Counter[str] = Counter()
        self._most = int(np.clip(MOST_CELLS // len(schema.columns), FEWEST_ROWS, MOST_ROWS))
        # Each row draws a number and the lowest stay, so the sample does not depend on where blocks end.
        self._rng, self._draws = generator(0, "monitor"), np.zeros(0)
        self._sites, self._cells = (
            np.zeros(0, object),
            {name: _empty(kind, 0) for name, kind in schema.columns.items()},
        )

    def add(self, table: Table, sites: Array, schema: Schema | None = None) -> dict[str, Style]:
        """Add rows with their sites' names, and return how the table writes its columns.

        `schema` is the model's, with the styles that a file's earlier blocks have shown.
        """
        schema = schema or self.schema
        if table.sparse:
            table.add_zeros(list(schema.columns))
        present, known = set(map(name_key, table.names)), set(map(name_key, schema.columns))
        there = {name: kind for name, kind in schema.columns.items() if name_key(name) in present}
        intake = TableIntake(replace(schema, columns=there) if there else schema)  # with none, it refuses
        columns, styles, faults = intake.typed_with_faults(table)
        others = [name for name in table.names if name_key(name) not in known]
        for name in schema.columns.keys() - there.keys():
            self.absent[name] = next(iter(get_close_matches(name, others, n=1)), None)
        for name, (fault, *more) in faults.items():
            self.faults.setdefault(
                name,
                fault.problem if not self.rows else f"{fault.problem} (Counted after row {self.rows:,}.)",
            )
            self.unread[name] += sum(
                len(rows) for each in (fault, *more) for rows in each.cells.values()
            ) or len(table)
        draws = np.r_[self._draws, self._rng.random(len(table))]
        kept = np.sort(np.argsort(draws)[: self._most])
        self._draws, self._sites, self.rows = (
            draws[kept],
            np.r_[self._sites, sites][kept],
            self.rows + len(table),
        )
        for name, kind in schema.columns.items():
            is_read = name in columns and (name not in faults or all(fault.cells for fault in faults[name]))
            new = np.asarray(columns[name]) if is_read else _empty(kind, len(table))
            self._cells[name] = np.concatenate([self._cells[name], new])[kept]
        return styles

    @property
    def sites(self) -> Array:
        return self._sites

    @property
    def columns(self) -> Columns:
        """The sample's cells."""
        return {
            name: pd.Categorical(own) if own.dtype == object else own for name, own in self._cells.items()
        }


def _empty(kind: str, rows: int) -> Array:
    return np.full(rows, None, {NUMBER: "float64", DATE: "datetime64[s]"}.get(kind, "object"))
