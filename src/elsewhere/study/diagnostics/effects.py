"""What the saved model does with each column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from elsewhere.core.metrics import loss_for
from elsewhere.core.people import FEWEST_PEOPLE, count_people, pooled_quantiles
from elsewhere.core.rounding import common_values, from_days, rounded
from elsewhere.core.seeds import generator
from elsewhere.core.streams import taken
from elsewhere.core.types import Array, Json
from elsewhere.data.dataset import Data
from elsewhere.features.preprocessing import side_by_side, some_rows
from elsewhere.io.cells import days, key
from elsewhere.io.kinds import TEXT
from elsewhere.io.rows import Columns
from elsewhere.model import Pipeline

RELIANCE_ROWS, SHAPE_ROWS, MOST_COLUMNS = 1000, 200, 200
MOST_SHAPES, POINTS = 6, 9


@dataclass(frozen=True)
class Effects:
    """A model, and a sample of its training rows to question it with."""

    pipeline: Pipeline
    sample: Columns
    y: Array
    person: Array

    @classmethod
    def of(cls, pipeline: Pipeline, data: Data, embedded: Columns, rows: Array) -> Self:
        """Images, arrays and very wide tables have no columns to speak of, and so no sample."""
        rows = generator(0, "reliance").permutation(rows)[:RELIANCE_ROWS]
        count = sum(each.has_cells for each in pipeline.preprocessor.featurizers)
        return cls(
            pipeline,
            pipeline.preprocessor.rows_of(embedded, rows) if 0 < count <= MOST_COLUMNS else {},
            data.y[rows],
            data.subject[rows],
        )

    def reliance(self) -> dict[str, float]:
        """How far the loss rises when one column is shuffled, largest first."""
        if not self.sample:
            return {}
        pipeline, shuffled = self.pipeline, generator(0, "shuffle").permutation(len(self.y))
        featurizers = pipeline.preprocessor.featurizers
        blocks = {
            (form, view): pipeline.preprocessor.of_view(view).blocks(self.sample, form)
            for form, view in pipeline.feeds
        }

        def loss(column: str | None) -> float:
            keys = {each.key for each in featurizers if each.name == column}
            features = {
                feed: side_by_side([taken(x, shuffled) if key in keys else x for key, x in of_feed.items()])
                for feed, of_feed in blocks.items()
            }
            return loss_for(pipeline.task)(self.y, pipeline.of_features(features), pipeline.task) or 0.0

        before, names = loss(None), dict.fromkeys(each.name for each in featurizers)
        return dict(sorted(((name, loss(name) - before) for name in names), key=lambda item: -item[1]))

    def shapes(self, names: Sequence[str]) -> dict[str, Json]:
        """Partial dependence: the mean prediction if every row had one value in a column, for some values.

        Of many classes, it is the probability of the one that moves most.
        """
        pipeline, task, found = self.pipeline, self.pipeline.task, {}
        rows = np.arange(min(len(self.y), SHAPE_ROWS))
        wide = {each.name for each in pipeline.preprocessor.featurizers if each.is_wide or each.kind == TEXT}
        for name in [name for name in names if name not in wide][:MOST_SHAPES]:
            column = self.sample[name]
            if column.ndim > 1 or len(values := typical_values(column, self.person, POINTS)) < 2:
                continue
            columns = some_rows(self.sample, np.tile(rows, len(values))) | {name: values.repeat(len(rows))}
            means = (
                pipeline.of_features(pipeline.features(columns)).reshape(len(values), len(rows), -1).mean(1)
            )
            place = task.positive if len(task.classes) == 2 else int(np.ptp(means, axis=0).argmax())
            found[name] = {
                "values": values.tolist()
                if values.dtype.kind == "f"
                else [key(value) for value in pd.Series(values)],
                "predictions": means[:, place].tolist(),
                "class": task.classes[place] if task.classes else None,
            }
        return found


def typical_values(column: Any, person: Array, count: int) -> Any:
    """Return the most frequent categories, or numbers and dates from the 5th to the 95th percentile.

    No value is one person's: `FEWEST_PEOPLE` have it, or it is their mean.
    """
    known, person = column[~pd.isna(column)], person[~pd.isna(column)]
    if isinstance(column, pd.Categorical):
        people = count_people(known.codes, person)
        frequent = np.argsort(-people, kind="stable")[: min(count, np.count_nonzero(people >= FEWEST_PEOPLE))]
        return pd.Categorical.from_codes(np.sort(frequent), dtype=column.dtype)
    are_dates = known.dtype.kind == "M"
    values = days(known) if are_dates else known
    if len(np.unique(values)) > count:
        quantiles = pooled_quantiles(values, np.linspace(0.05, 0.95, count), person)
        points = np.unique(rounded(quantiles, values, person))
    else:
        points = common_values(values, person)
    return from_days(points) if are_dates else points
