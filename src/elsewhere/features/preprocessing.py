"""All of a model's featurizers together."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from elsewhere.core.examples import ENCODED, RAW, TABLE, Examples, as_floats
from elsewhere.core.streams import Inputs, taken
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.features.base import Featurizer
from elsewhere.features.target import TargetCoder
from elsewhere.io.rows import Columns

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph

MOST_FLAT_COLUMNS = 2048


@dataclass(frozen=True)
class Preprocessor:
    """Everything between typed rows and a learner. It is fitted on training rows alone."""

    featurizers: tuple[Featurizer, ...]
    target: TargetCoder

    @classmethod
    def fit(cls, featurizers: Iterable[Featurizer], embedded: Columns, data: Data, rows: Array) -> Self:
        """Fit on some `rows` of the data, whose columns are already `embedded`."""
        fitted = tuple(each.fit(taken(embedded[each.name], rows)) for each in featurizers)
        return cls(fitted, TargetCoder.fit(data, rows))

    def embed(self, columns: Columns) -> Columns:
        """The columns of new rows, after the step that learns nothing."""
        return {each.name: each.embed(columns[each.name]) for each in self.featurizers}

    def blocks(self, embedded: Columns, form: str) -> dict[str, Any]:
        """Each column in a form that learners take."""
        return {
            each.name: {ENCODED: each.transform, RAW: each.raw, TABLE: each.table}[form](embedded[each.name])
            for each in self.featurizers
        }

    def features(self, embedded: Columns, form: str = ENCODED) -> Inputs:
        """The rows as a learner takes them."""
        x: Inputs = side_by_side(list(self.blocks(embedded, form).values()))
        return x

    def flat(self, embedded: Columns) -> Array | None:
        """The encoded rows, if they are a matrix narrow enough for each column to get a weight."""
        first = self.blocks(some_rows(embedded, np.arange(1)), ENCODED).values()
        if (
            any(len(block.shape) > 2 for block in first)
            or sum(block.shape[1] for block in first) > MOST_FLAT_COLUMNS
        ):
            return None
        return self.features(embedded)[:]

    def examples(self, embedded: Columns, data: Data, rows: Array, form: str = ENCODED) -> Examples:
        """Some `rows` of the data, for a learner to train on."""
        blocks = list(self.blocks(some_rows(embedded, rows), form).values())
        starts = np.cumsum([0, *(block.shape[1] for block in blocks)]).tolist()
        coded = tuple(
            start for start, each in zip(starts, self.featurizers, strict=False) if each.gives_codes
        )
        return Examples(
            side_by_side(blocks),
            self.target.encode(data, rows),
            np.unique(data.domain[rows], return_inverse=True)[1],
            self.target.training_task,
            group=None if data.group is None else data.group[rows],
            categorical=coded if form == RAW else (),
            values=None if data.task.classes else data.y[rows],
            units=(self.target.mean, self.target.scale),
        )

    def onnx_features(self, graph: "Graph", embedded: Sequence[str], form: str) -> str:
        """`features`, from the values that the featurizers' `onnx_input` gave."""
        blocks = [
            (each.onnx_raw if form == RAW else each.onnx_transform)(graph, column)
            for each, column in zip(self.featurizers, embedded, strict=True)
        ]
        return graph("Concat", *blocks, axis=1)


def some_rows(columns: Columns, rows: Array) -> Columns:
    return {name: taken(column, rows) for name, column in columns.items()}


def side_by_side(blocks: Sequence[Any]) -> Any:
    """Blocks `[rows, width]` as one matrix. A lone block of more axes stays as it is, on disk too."""
    if isinstance(blocks[0], pd.DataFrame):
        return pd.concat([block.reset_index(drop=True) for block in blocks], axis="columns")
    if len(blocks) == 1 and len(blocks[0].shape) > 2:
        return blocks[0]
    return np.concatenate([as_floats(block[:]) for block in blocks], axis=1)
