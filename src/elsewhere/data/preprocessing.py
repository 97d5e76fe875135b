"""From typed rows to a learner's numbers and back, fitted on training rows alone."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from elsewhere.core.examples import Examples
from elsewhere.core.streams import Inputs, Stream
from elsewhere.core.task import Task
from elsewhere.core.types import Array, Json
from elsewhere.data.dataset import Data
from elsewhere.data.images import Images
from elsewhere.data.schema import NUMBER, Rows

MOST_CATEGORIES = 100
MOST_LEVELS = 24
FARTHEST = 1e6  # standard deviations; keeps float32 finite


@dataclass(frozen=True)
class NumberColumn:
    """Standardised. A missing cell becomes the mean, with a flag if training had any.

    A few whole numbers may be amounts or codes, such as a type of pain. They get a flag for each of their
    `levels` as well, so that a learner can read them either way.
    """

    name: str
    mean: float
    scale: float
    levels: list[float]
    flagged: bool

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> Self:
        values = column.dropna().to_numpy()
        flagged = 0 < len(values) < len(column)
        if len(values) == 0 or np.ptp(values) == 0 or values.std() == 0:
            return cls(name, 0.0, 0.0, [], flagged)  # nothing was learnt of it, so it must stay silent
        distinct = np.unique(values)
        coded = 2 < len(distinct) <= MOST_LEVELS and not (distinct % 1).any()
        return cls(
            name, float(values.mean()), float(1 / values.std()), distinct.tolist() if coded else [], flagged
        )

    def encode(self, column: pd.Series) -> Array:
        values = column.to_numpy()
        scaled = np.nan_to_num((values - self.mean) * self.scale).clip(-FARTHEST, FARTHEST)
        flags = [values == level for level in self.levels] + ([np.isnan(values)] if self.flagged else [])
        return np.column_stack([scaled, *flags])


@dataclass(frozen=True)
class CategoryColumn:
    """One-hot, less each category's share. Missing is the category "".

    An unseen category is all zeros, the average of the seen ones. So a column that names a site's own
    equipment does not throw the model off at a site with other equipment.
    """

    name: str
    categories: list[str]
    shares: list[float]

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> Self:
        shares = cls._filled(column).value_counts(normalize=True)
        frequent = sorted((-share, str(category)) for category, share in shares.items() if share)
        categories = sorted(category for _, category in frequent[:MOST_CATEGORIES])
        return cls(name, categories, shares[categories].tolist())

    def codes(self, column: pd.Series) -> Array:
        """Each cell's place among the categories, or -1."""
        return self._filled(column).cat.set_categories(self.categories).cat.codes.to_numpy()

    def encode(self, column: pd.Series) -> Array:
        codes = self.codes(column)[:, None]
        encoded: Array = ((codes == np.arange(len(self.shares))) - np.array(self.shares, np.float32)) * (
            codes >= 0
        )
        return encoded

    @staticmethod
    def _filled(column: pd.Series) -> pd.Series:
        return column.cat.add_categories([""]).fillna("")


@dataclass(frozen=True)
class Preprocessor:
    """`seen` lists the classes that training had. The others get probability zero.

    A backbone's features are moved by `centre`, and all divided by one `spread`, which keeps their geometry.
    """

    task: Task
    columns: tuple[NumberColumn | CategoryColumn, ...] = ()
    seen: tuple[int, ...] = ()
    target_mean: float = 0.0
    target_scale: float = 1.0
    centre: tuple[float, ...] = ()
    spread: float = 1.0

    @classmethod
    def fit(cls, data: Data, rows: Array) -> Self:
        fitted, y = cls(data.task), data.y[rows]
        if isinstance(data.x, pd.DataFrame):
            table = data.x.iloc[rows]
            kinds = {
                name: NumberColumn if kind == NUMBER else CategoryColumn
                for name, kind in data.schema.columns.items()
            }
            fitted = replace(
                fitted, columns=tuple(kind.fit(name, table[name]) for name, kind in kinds.items())
            )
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
        columns = tuple(
            (CategoryColumn if "categories" in c else NumberColumn)(**c) for c in stored["columns"]
        )
        sequences = {name: tuple(stored[name]) for name in ("seen", "centre")}
        return cls(**stored | sequences | {"task": task, "columns": columns})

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

    def unfamiliar(self, x: Rows) -> list[str]:
        """The categorical columns in which most cells hold something that training never saw."""
        if not isinstance(x, pd.DataFrame):
            return []
        columns = [
            c for c in self.columns if isinstance(c, CategoryColumn) and 1 < len(c.shares) < MOST_CATEGORIES
        ]
        return [c.name for c in columns if (c.codes(x[c.name]) < 0).sum() > len(x) / 2]

    def examples(self, data: Data, rows: Array) -> Examples:
        y = data.y[rows]
        if self.task.classes:
            y = np.searchsorted(self.seen, y)
        else:
            y = ((y - self.target_mean) / self.target_scale).astype(np.float32)
        domain = np.unique(data.domain[rows], return_inverse=True)[1]
        return Examples(self.features(data.inputs(rows)), y, domain, self.training_task)

    def predictions(self, outputs: Array) -> Array:
        """Probabilities of all the task's classes, or values in the target's own units."""
        predictions = self.training_task.predictions(outputs)
        if not self.task.classes:
            return predictions * self.target_scale + self.target_mean
        probabilities = np.zeros((len(outputs), len(self.task.classes)))
        probabilities[:, self.seen] = predictions
        return probabilities
