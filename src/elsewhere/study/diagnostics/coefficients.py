"""A linear model's equation, in its columns' own units.

The model works on standardised, bounded columns. Its score is a sum over them, so each term is read off by
changing one cell of a reference row.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from elsewhere.core.rounding import common_values
from elsewhere.core.types import Array, Json
from elsewhere.features import Featurizer
from elsewhere.features.category import CategoryFeaturizer
from elsewhere.features.date import DateFeaturizer
from elsewhere.features.number import NumberFeaturizer
from elsewhere.features.preprocessing import some_rows
from elsewhere.io.cells import key
from elsewhere.io.rows import Columns
from elsewhere.learners.linear import FittedLinear
from elsewhere.model import Pipeline
from elsewhere.study.diagnostics.effects import typical_values

READABLE = NumberFeaturizer, CategoryFeaturizer, DateFeaturizer
MOST_COLUMNS, MOST_CLASSES = 200, 8
POINTS = 5  # of a curve
STEP = 0.1  # standard deviations from the mean, which no bound is as near as

Score = Callable[[Any], Array]  # from a column's cells to what each adds, `[cells, outputs]`


def equation(pipeline: Pipeline, columns: Columns, rows: Array, person: Array) -> Json | None:
    """Return the `intercept` and `terms`, with a value for each of the `outputs`, if the model is linear.

    A term is a slope `per unit` within its `bounds`, or what a `level` adds. Of a `curve`, it is what a few
    of the values add. An output is the log-odds of the positive class, a class's logit, or the target.
    """
    (predictor, *_), *others = pipeline.members
    featurizers, task = pipeline.preprocessor.featurizers, pipeline.task
    if others or not isinstance(predictor, FittedLinear) or not predictor.weight.size:
        return None
    if (
        len(featurizers) > MOST_COLUMNS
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
        kind, cells = "curve", typical_values(column, person, POINTS)
    if len(cells) == 0:
        return
    for cell, values in zip(pd.Series(cells), add(cells), strict=True):
        yield {"kind": kind, "level": key(cell), "values": values}
