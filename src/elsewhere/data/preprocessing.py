"""From typed rows to a learner's numbers and back, fitted on training rows alone."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from elsewhere.core.errors import listing, row_listing
from elsewhere.core.examples import Examples
from elsewhere.core.streams import Inputs, Stream
from elsewhere.core.task import Task
from elsewhere.core.text import printable
from elsewhere.core.types import Array, Json
from elsewhere.data.columns import KINDS, Column, column_from_json
from elsewhere.data.dataset import Data
from elsewhere.data.outliers import tamed
from elsewhere.data.schema import Rows
from elsewhere.io.images import Images

FEWEST_EMPTY = 5  # rows


class EmptyColumnsWarning(UserWarning):
    """Told apart from the other doubts, since one block of a file cannot settle it."""


@dataclass(frozen=True)
class Preprocessor:
    """`seen` lists the classes that training had. The others get probability zero.

    A backbone's features are moved by `centre`, and all divided by one `spread`, which keeps their geometry.
    """

    task: Task
    columns: tuple[Column, ...] = ()
    seen: tuple[int, ...] = ()
    target_mean: float = 0.0
    target_scale: float = 1.0
    centre: tuple[float, ...] = ()
    spread: float = 1.0

    @classmethod
    def fit(cls, data: Data, rows: Array) -> Self:
        fitted, y = cls(data.task), _training_targets(data, rows)
        if isinstance(data.x, pd.DataFrame):
            table = data.x.iloc[rows]
            columns = (KINDS[kind].fit(name, table[name]) for name, kind in data.schema.columns.items())
            fitted = replace(fitted, columns=tuple(columns))
        elif isinstance(data.x, np.ndarray) and data.schema.images and data.x.ndim == 2:
            x = data.x[rows]
            spread = float(np.sqrt(x.var(0, dtype=float).mean())) or 1.0
            fitted = replace(fitted, centre=tuple(x.mean(0, dtype=float).tolist()), spread=spread)
        if data.task.classes:
            return replace(fitted, seen=tuple(np.unique(y).tolist()))
        if data.protocol and not data.protocol.standardise_target:
            return fitted
        return replace(fitted, target_mean=float(y.mean()), target_scale=float(y.std()) or 1.0)

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        task = Task(tuple(stored["task"]["classes"]), stored["task"]["positive"])
        columns = tuple(map(column_from_json, stored["columns"]))
        parts: Json = {name: tuple(stored[name]) for name in ("seen", "centre")}
        parts.update(task=task, columns=columns)
        return cls(**stored | parts)

    @property
    def training_task(self) -> Task:
        return Task(tuple(self.task.classes[index] for index in self.seen))

    def features(self, x: Rows | Stream) -> Inputs:
        assert not isinstance(x, Images), "a lens turns images into arrays first"
        if not isinstance(x, pd.DataFrame):
            return (x[:] - np.array(self.centre, np.float32)) / np.float32(self.spread) if self.centre else x
        return np.concatenate(
            [column.encode(x[column.name]) for column in self.columns], axis=1, dtype=np.float32
        )

    def doubts(self, x: Rows, sites: Array | None = None) -> list[UserWarning]:
        """Which cells and columns are unlike training's. `sites` numbers each row's domain or file."""
        if not isinstance(x, pd.DataFrame):
            return []
        doubts = []
        for column in self.columns:
            rows, what = column.strange(cells := x[column.name])
            if rows.any():
                where = f"{row_listing(np.flatnonzero(rows))}, such as {cells.iloc[rows.argmax()]}"
                doubts.append(UserWarning(printable(f"{column.name} is {what} in {where}.")))
        if len(blank := np.flatnonzero(x.isna().all(axis="columns"))) and len(self.columns) > 1:
            doubts.append(UserWarning(f"Every cell is missing in {row_listing(blank)}."))
            if len(blank) == len(x):
                return doubts
        doubts += self.doubts_of_empty(empty := empty_columns(x), len(x))
        for site in np.unique(sites) if sites is not None else ():
            if len(rows := np.flatnonzero(sites == site)) >= FEWEST_EMPTY:
                where = f" in the domain of row {rows[0] + 1}"
                doubts += self.doubts_of_empty(empty_columns(x.iloc[rows]) - empty, len(rows), where)
        return doubts

    def doubts_of_empty(self, names: set[str], n_rows: int, where: str = "") -> list[EmptyColumnsWarning]:
        """For columns with no value in any row. In a few rows, that may be a gap as training had them."""
        missed = [
            column.name
            for column in self.columns
            if column.name in names and column.is_used and n_rows >= (FEWEST_EMPTY if column.flagged else 1)
        ]
        message = (
            f"No row{where} has a value for {listing(missed)}, which the model uses. It may predict worse."
        )
        return [EmptyColumnsWarning(message)] if missed else []

    def examples(self, data: Data, rows: Array) -> Examples:
        y = _training_targets(data, rows)
        if self.task.classes:
            y = np.searchsorted(self.seen, y)
        else:
            y = ((y - self.target_mean) / self.target_scale).astype(np.float32)
        domain = np.unique(data.domain[rows], return_inverse=True)[1]
        group = None if data.group is None else data.group[rows]
        return Examples(self.features(data.inputs(rows)), y, domain, self.training_task, group=group)

    def predictions(self, outputs: Array) -> Array:
        """Probabilities of all the task's classes, or values in the target's own units."""
        predictions = self.training_task.predictions(outputs)
        if not self.task.classes:
            return predictions * self.target_scale + self.target_mean
        probabilities = np.zeros((len(outputs), len(self.task.classes)))
        probabilities[:, self.seen] = predictions
        return probabilities


def empty_columns(x: pd.DataFrame) -> set[str]:
    return set(x.columns[x.isna().all()])


def _training_targets(data: Data, rows: Array) -> Array:
    """A benchmark's stay as they were published."""
    return data.y[rows] if data.task.classes or data.protocol else tamed(data.y[rows])
