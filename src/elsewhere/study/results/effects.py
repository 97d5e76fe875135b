"""What the saved model does with each column: how much it relies on it, its shape, and a linear equation.

All of it is found by changing cells and predicting again, so it is in the columns' own units, whatever the
preprocessing did to them.
"""

from collections.abc import Callable, Sequence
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
from elsewhere.core.reproducibility import generator
from elsewhere.core.types import Array
from elsewhere.data.dataset import Columns, Data
from elsewhere.data.tables.cells import days, key
from elsewhere.data.tables.kinds import TEXT
from elsewhere.features import Featurizer
from elsewhere.features.categories import CategoryFeaturizer
from elsewhere.features.numeric import DateFeaturizer, NumberFeaturizer
from elsewhere.features.preprocessing import side_by_side, some_rows
from elsewhere.learners.linear import FittedLinear
from elsewhere.model import Pipeline
from elsewhere.study.results.evidence import Dependence, Equation, EquationTerm
from elsewhere.targets import Classification, is_binary

MOST_COLUMNS = 200
RELIANCE_ROWS, SHAPE_ROWS = 1000, 200
MOST_SHAPES, SHAPE_POINTS = 6, 9
READABLE = NumberFeaturizer, CategoryFeaturizer, DateFeaturizer  # the columns that an equation can show
MOST_CLASSES, CURVE_POINTS = 8, 5  # in an equation
STEP = 0.1  # in standard deviations from the mean, which no bound is as near as

Adds = Callable[[Any], Array]  # from some cells of a column to what each adds, `[cells, outputs]`


@dataclass(frozen=True)
class Effects:
    """A model, and a sample of its training rows to question it with."""

    pipeline: Pipeline
    sample: Columns
    y: Array
    person: Array
    weight: Array | None

    @classmethod
    def of(cls, pipeline: Pipeline, data: Data, embedded: Columns, rows: Array) -> Self:
        """Draw the sample from the training `rows`. It is empty for images, arrays and very wide tables."""
        rows = generator(0, "reliance").permutation(rows)[:RELIANCE_ROWS]
        count = sum(each.has_cells for each in pipeline.preprocessor.featurizers)
        sample = pipeline.preprocessor.rows_of(embedded, rows) if 0 < count <= MOST_COLUMNS else {}
        return cls(pipeline, sample, data.y[rows], data.subject[rows], data.weight_of(rows))

    def reliance(self) -> dict[str, float]:
        """Return how far the loss rises when each column is shuffled, largest first."""
        if not self.sample:
            return {}
        pipeline, target = self.pipeline, self.pipeline.target
        featurizers, shuffled = (
            pipeline.preprocessor.featurizers,
            generator(0, "shuffle").permutation(len(self.y)),
        )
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
            return target.loss_metric(self.y, pipeline.of_features(features), target, self.weight) or 0.0

        before, names = loss(None), dict.fromkeys(each.name for each in featurizers)
        return dict(sorted(((name, loss(name) - before) for name in names), key=lambda item: -item[1]))

    def shapes(self, names: Sequence[str]) -> dict[str, Dependence]:
        """Return the partial dependence on the first few of these columns that have plain values.

        Of more than two classes, it is of the class whose probability moves most.
        """
        pipeline, target, found = self.pipeline, self.pipeline.target, {}
        rows = np.arange(min(len(self.y), SHAPE_ROWS))
        weight = None if self.weight is None else self.weight[rows]
        wide = {each.name for each in pipeline.preprocessor.featurizers if each.is_wide or each.kind == TEXT}
        for name in [name for name in names if name not in wide][:MOST_SHAPES]:
            column = self.sample[name]
            if column.ndim > 1 or len(values := _typical_values(column, self.person, SHAPE_POINTS)) < 2:
                continue
            columns = some_rows(self.sample, np.tile(rows, len(values))) | {name: values.repeat(len(rows))}
            predictions = pipeline.of_features(pipeline.features(columns))
            means = np.average(predictions.reshape(len(values), len(rows), -1), 1, weight)
            place = target.positive if is_binary(target) else int(np.ptp(means, axis=0).argmax())
            found[name] = Dependence(
                values=values.tolist() if values.dtype.kind == "f" else list(map(key, pd.Series(values))),
                predictions=means[:, place].tolist(),
                label=target.classes[place] if isinstance(target, Classification) else None,
            )
        return found


def equation(pipeline: Pipeline, columns: Columns, rows: Array, person: Array) -> Equation | None:
    """Return a linear model's equation, or None for any other model or if the equation would be too large.

    The model's output is a sum over its columns, so each term is read off by changing one cell of a
    reference row. `rows` are the model's training rows among the `columns`, and `person` has their people.
    """
    (predictor, *_), *others = pipeline.members
    featurizers, target = pipeline.preprocessor.featurizers, pipeline.target
    if others or not isinstance(predictor, FittedLinear) or not predictor.weight.size:
        return None
    is_small = len(featurizers) <= MOST_COLUMNS and target.width <= MOST_CLASSES
    if not (is_small and all(isinstance(each, READABLE) for each in featurizers)):
        return None
    training = pipeline.preprocessor.rows_of(columns, rows)
    reference = {name: _usual_cell(column) for name, column in training.items()}
    at_reference = _sums(pipeline, reference, 1)

    def added(name: str, cells: Any) -> Array:
        changed = some_rows(reference, np.zeros(len(cells), int)) | {name: cells}
        return np.asarray(_sums(pipeline, changed, len(cells)) - at_reference)

    intercept, terms = at_reference[0], []
    is_ranked = predictor.warp.knots.shape[1] > 2
    for featurizer in (each for each in featurizers if each.is_used):
        adds, column, at_zero = partial(added, featurizer.name), training[featurizer.name], np.zeros(1)
        if isinstance(featurizer, NumberFeaturizer) and not (
            is_ranked or _levels(featurizer, column, person)
        ):
            line, at_zero = _line(featurizer, adds)
            terms.append(line)
        else:
            terms += _points(featurizer, column, person, adds)
        intercept = intercept + at_zero
        if len(gaps := column[pd.isna(column)]):
            terms.append(
                EquationTerm(featurizer.name, "missing", None, (adds(gaps[:1])[0] - at_zero).tolist())
            )
    outputs = [target.classes[target.positive]] if is_binary(target) else list(target.classes)
    return Equation(outputs, intercept.tolist(), terms)


def _sums(pipeline: Pipeline, cells: Columns, n_rows: int) -> Array:
    """Return what an equation adds up to: the log-odds, each class's logit, or the link of the prediction."""
    target, outputs = pipeline.target, pipeline.outputs(pipeline.features(cells)).reshape(n_rows, -1)
    if is_binary(target):
        return np.asarray(outputs[:, [target.positive]] - outputs[:, [1 - target.positive]])
    return outputs - outputs.mean(1, keepdims=True) if isinstance(target, Classification) else outputs


def _usual_cell(column: Any) -> Any:
    """Return a column of one cell: the most frequent category, the lower of two values, or the median."""
    known = column[~pd.isna(column)]
    if len(known) == 0:
        return column[:1]
    if isinstance(column, pd.Categorical):
        return known[[np.argmax(known.codes == np.bincount(known.codes).argmax())]]
    return np.sort(known)[[0 if len(np.unique(known)) == 2 else len(known) // 2]]


def _levels(featurizer: NumberFeaturizer, column: Array, person: Array) -> list[float]:
    """Return the values of a number that has a term for each value, without those of too few people."""
    is_known = ~np.isnan(column)
    if not featurizer.levels and len(np.unique(column[is_known])) != 2:
        return []
    levels: list[float] = common_values(column[is_known], person[is_known]).tolist()
    return levels


def _line(featurizer: NumberFeaturizer, adds: Adds) -> tuple[EquationTerm, Array]:
    """Return the term of a straight line, and what the line would add at zero if it had no bounds."""
    mean, step = featurizer.mean, STEP / featurizer.scale
    widest = featurizer.extent.bounds if featurizer.extent else featurizer.range
    at_mean, beside, *ends = adds(np.array([mean, mean + step, *widest]))
    slope = (beside - at_mean) / step
    steepest = np.abs(slope).argmax()
    bounds = (
        [float(mean + (end - at_mean)[steepest] / slope[steepest]) for end in ends] if slope.any() else None
    )
    return EquationTerm(featurizer.name, "per unit", None, slope.tolist(), bounds), at_mean - slope * mean


def _points(featurizer: Featurizer, column: Any, person: Array, adds: Adds) -> list[EquationTerm]:
    """Return a term for each level of a column, or for some points of its curve."""
    kind = "level"
    cells: Any
    if isinstance(featurizer, CategoryFeaturizer):
        cells = pd.Categorical([spelling for spelling in featurizer.spellings if spelling])
    elif isinstance(featurizer, NumberFeaturizer) and (levels := _levels(featurizer, column, person)):
        cells = np.array(levels)
    else:
        kind, cells = "curve", _typical_values(column, person, CURVE_POINTS)
    if len(cells) == 0:
        return []
    pairs = zip(pd.Series(cells), adds(cells).tolist(), strict=True)
    return [EquationTerm(featurizer.name, kind, key(cell), values) for cell, values in pairs]


def _typical_values(column: Any, person: Array, count: int) -> Any:
    """Return the most frequent categories, or numbers and dates from the 5th to the 95th percentile.

    No value is one person's: five people have it, or it is their mean.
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
