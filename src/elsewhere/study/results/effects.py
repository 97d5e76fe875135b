"""A linear model's equation, in its columns' own units.

The model works on standardised, bounded columns. Its score is a sum over them, so each term is read off by
changing one cell of a reference row.

What the saved model does with each column.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from elsewhere.core.inputs import taken
from elsewhere.core.privacy import (
    FEWEST_PEOPLE,
    common_values,
    count_people,
    from_days,
    pooled_quantiles,
    rounded,
)
from elsewhere.core.seeds import generator
from elsewhere.core.types import Array, Json
from elsewhere.data.dataset import Data
from elsewhere.data.rows import Columns
from elsewhere.data.tables.cells import days, key
from elsewhere.data.tables.kinds import TEXT
from elsewhere.features import Featurizer
from elsewhere.features.categories import CategoryFeaturizer
from elsewhere.features.numeric import DateFeaturizer, NumberFeaturizer
from elsewhere.features.preprocessing import side_by_side, some_rows
from elsewhere.learners.linear import FittedLinear
from elsewhere.model import Pipeline
from elsewhere.targets.metrics import loss_for

READABLE = NumberFeaturizer, CategoryFeaturizer, DateFeaturizer
MOST_EQUATION_COLUMNS, MOST_CLASSES = 200, 8
EQUATION_POINTS = 5  # of a curve
STEP = 0.1  # standard deviations from the mean, which no bound is as near as

Score = Callable[[Any], Array]  # from a column's cells to what each adds, `[cells, outputs]`


def equation(pipeline: Pipeline, columns: Columns, rows: Array, person: Array) -> Json | None:
    """Return the `intercept` and `terms`, with a value for each of the `outputs`, if the model is linear.

    A term is a slope `per unit` within its `bounds`, or what a `level` adds. Of a `curve`, it is what a few
    of the values add. An output is the log-odds of the positive class, a class's logit, or the target.
    """
    (predictor, *_), *others = pipeline.members
    featurizers, task = pipeline.preprocessor.featurizers, pipeline.target
    if others or not isinstance(predictor, FittedLinear) or not predictor.weight.size:
        return None
    if (
        len(featurizers) > MOST_EQUATION_COLUMNS
        or len(task.classes) > MOST_CLASSES
        or not all(isinstance(each, READABLE) for each in featurizers)
    ):
        return None
    training = pipeline.preprocessor.rows_of(columns, rows)
    reference = {name: _usual(column) for name, column in training.items()}

    def scores(changed: Columns, count: int) -> Array:
        cells = some_rows(reference, np.zeros(count, int)) | changed
        outputs = pipeline.outputs(pipeline.features(cells)).reshape(count, -1)
        if len(task.classes) == 2:
            return np.asarray(outputs[:, [task.positive]] - outputs[:, [1 - task.positive]])
        return outputs - outputs.mean(1, keepdims=True) if task.classes else outputs

    at_reference = scores({}, 1)

    def added(name: str, cells: Any) -> Array:
        return np.asarray(scores({name: cells}, len(cells)) - at_reference)

    intercept, terms = at_reference[0], []
    is_ranked = predictor.warp.knots.shape[1] > 2
    for each in (each for each in featurizers if each.is_used):
        add, column = partial(added, each.name), training[each.name]
        if isinstance(each, NumberFeaturizer) and not (is_ranked or _levels(each, column, person)):
            found, at_zero = _line(each, add)
        else:
            found, at_zero = list(_points(each, column, person, add)), np.zeros(1)
        intercept = intercept + at_zero
        if len(gaps := column[pd.isna(column)]):
            found.append({"kind": "missing", "level": None, "values": add(gaps[:1])[0] - at_zero})
        terms += [{"column": each.name} | term | {"values": term["values"].tolist()} for term in found]
    outputs = [task.classes[task.positive]] if len(task.classes) == 2 else list(task.classes)
    return {"outputs": outputs, "intercept": intercept.tolist(), "terms": terms}


def _usual(column: Any) -> Any:
    """A column of one cell: the most frequent category, the lower of two values, or the median."""
    known = column[~pd.isna(column)]
    if len(known) == 0:
        return column[:1]
    if isinstance(column, pd.Categorical):
        return known[[np.argmax(known.codes == np.bincount(known.codes).argmax())]]
    return np.sort(known)[[0 if len(np.unique(known)) == 2 else len(known) // 2]]


def _levels(featurizer: NumberFeaturizer, column: Array, person: Array) -> list[float]:
    """Return the values of a number that has a term for each, without those of too few people."""
    is_known = ~np.isnan(column)
    if not featurizer.levels and len(np.unique(column[is_known])) != 2:
        return []
    levels: list[float] = common_values(column[is_known], person[is_known]).tolist()
    return levels


def _line(featurizer: NumberFeaturizer, add: Score) -> tuple[list[Json], Array]:
    """The term of a straight line, and what the line would add at zero, without its bounds."""
    mean, step = featurizer.mean, STEP / featurizer.scale
    widest = featurizer.extent.bounds if featurizer.extent else featurizer.range
    at_mean, beside, *ends = add(np.array([mean, mean + step, *widest]))
    slope = (beside - at_mean) / step
    steepest = np.abs(slope).argmax()
    bounds = (
        [float(mean + (end - at_mean)[steepest] / slope[steepest]) for end in ends] if slope.any() else None
    )
    return [{"kind": "per unit", "level": None, "values": slope, "bounds": bounds}], at_mean - slope * mean


def _points(featurizer: Featurizer, column: Any, person: Array, add: Score) -> Iterator[Json]:
    """Yield what each level of a column adds, or some points of its curve."""
    kind = "level"
    cells: Any
    if isinstance(featurizer, CategoryFeaturizer):
        cells = pd.Categorical([spelling for spelling in featurizer.spellings if spelling])
    elif isinstance(featurizer, NumberFeaturizer) and (levels := _levels(featurizer, column, person)):
        cells = np.array(levels)
    else:
        kind, cells = "curve", typical_values(column, person, EQUATION_POINTS)
    if len(cells) == 0:
        return
    for cell, values in zip(pd.Series(cells), add(cells), strict=True):
        yield {"kind": kind, "level": key(cell), "values": values}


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
            return loss_for(pipeline.target)(self.y, pipeline.of_features(features), pipeline.target) or 0.0

        before, names = loss(None), dict.fromkeys(each.name for each in featurizers)
        return dict(sorted(((name, loss(name) - before) for name in names), key=lambda item: -item[1]))

    def shapes(self, names: Sequence[str]) -> dict[str, Json]:
        """Partial dependence: the mean prediction if every row had one value in a column, for some values.

        Of many classes, it is the probability of the one that moves most.
        """
        pipeline, task, found = self.pipeline, self.pipeline.target, {}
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
