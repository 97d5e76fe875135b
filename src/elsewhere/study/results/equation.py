"""A linear model as an equation in its columns' own units, from which its predictions can be recomputed.

The model's output is a sum over its columns, so each term is read off by changing one column of a reference
row. A number acts through straight lines, which bend only at its bounds and at the knots of the model's warp.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from elsewhere.core.types import Array
from elsewhere.features import Featurizer
from elsewhere.features.categories import CategoryFeaturizer
from elsewhere.features.numeric import DateFeaturizer, NumberFeaturizer
from elsewhere.learners.linear import FittedLinear
from elsewhere.model import Pipeline
from elsewhere.model.stages.bounds import Bounds
from elsewhere.study.results.evidence import Equation, EquationTerm
from elsewhere.targets import Classification, Survival, is_binary

MOST_COLUMNS, MOST_CLASSES = 200, 8
DATE_PARTS = "days since 1970", "sine of the year", "cosine of the year", "weekday", "hour"
POINT_DIGITS = 4  # of the distance from a curve's point to the nearest other point
NOISE = 2e-5  # as a share of a term's size: what rounding and single precision leave

Adds = Callable[[Any], Array]  # from some cells of a column to what each adds, `[cells, outputs]`


def equation(pipeline: Pipeline) -> Equation | None:
    """Return a linear model's equation, or None for any other model or if the equation would be too large."""
    featurizers, target = pipeline.preprocessor.featurizers, pipeline.target
    linear = [each.predictor for each in pipeline.members if isinstance(each.predictor, FittedLinear)]
    inputs = list(_inputs(featurizers))
    is_readable = all(isinstance(each, NumberFeaturizer | CategoryFeaturizer) for each in inputs)
    if len(linear) < len(pipeline.members) or not any(each.weight.size for each in linear):
        return None
    if not is_readable or len(featurizers) > MOST_COLUMNS or len(target.classes) > MOST_CLASSES:
        return None
    # Bounds clip the sum, and so are no part of it.
    pipeline = replace(pipeline, stages=tuple(s for s in pipeline.stages if not isinstance(s, Bounds)))
    blocks = [np.asarray(each.transform(_reference_cell(each))) for each in inputs]
    reference, starts = np.hstack(blocks).astype(float), np.cumsum([0, *(b.shape[1] for b in blocks)])
    at_reference = _sums(pipeline, reference)[0]
    width = 1 if isinstance(target, Survival) else len(at_reference)  # the horizons share their terms

    def added(place: int, cells: Any) -> Array:
        x = reference.repeat(len(cells) + 1, 0)
        x[1:, starts[place] : starts[place + 1]] = inputs[place].transform(cells)
        sums = _sums(pipeline, x)[:, :width]
        return np.where(np.isclose(sums[1:], sums[0], 1e-12, 1e-12), 0, sums[1:] - sums[0])

    intercept, terms = at_reference, []
    for place, each in enumerate(inputs):
        if isinstance(each, CategoryFeaturizer):
            terms += _of_categories(each, partial(added, place))
        elif isinstance(each, NumberFeaturizer):
            knots = [one.warp.knots[starts[place]] for one in linear if one.warp.knots.size]
            own, at_origin = _of_numbers(each, np.concatenate([[], *knots]), partial(added, place))
            intercept, terms = intercept + at_origin, terms + own
    return Equation(_outputs(pipeline), intercept.tolist(), terms, is_exact=True)


def _inputs(featurizers: tuple[Featurizer, ...]) -> Iterator[Featurizer]:
    """Yield the featurizers in the order of their features, with a date as its five numbers."""
    for each in featurizers:
        if isinstance(each, DateFeaturizer):
            pairs = zip(each.parts, DATE_PARTS, strict=True)
            yield from (replace(part, name=f"{each.name} ({what})") for part, what in pairs)
        else:
            yield each


def _outputs(pipeline: Pipeline) -> list[Any]:
    """Return what the equation has an intercept for: the positive class, each class, or each horizon."""
    if isinstance(target := pipeline.target, Survival):
        return list(target.names)
    if isinstance(target, Classification) and not is_binary(target):
        return [target.classes[place] for place in target.seen]
    return [target.classes[target.positive]] if is_binary(target) else []


def _sums(pipeline: Pipeline, x: Array) -> Array:
    """Return what an equation adds up to: the log-odds, each class's logit, or the link of the prediction."""
    target, outputs = pipeline.target, pipeline.outputs(dict.fromkeys(pipeline.feeds, x)).reshape(len(x), -1)
    if is_binary(target):
        return np.asarray(outputs[:, [target.positive]] - outputs[:, [1 - target.positive]])
    if isinstance(target, Classification):  # a level that training lacks has no logit
        return np.asarray(outputs[:, target.seen] - outputs[:, target.seen].mean(1, keepdims=True))
    return outputs


def _reference_cell(featurizer: Any) -> Any:
    """Return a column of one cell: the most frequent category, or the mean."""
    if isinstance(featurizer, NumberFeaturizer):
        return np.array([featurizer.mean])
    known = [
        (share, name) for name, share in zip(featurizer.categories, featurizer.shares, strict=True) if name
    ]
    return pd.Categorical([max(known)[1] if known else None])


def _of_categories(featurizer: CategoryFeaturizer, adds: Adds) -> list[EquationTerm]:
    """Return a term for each category, one for any other category, and one for a missing cell."""
    if not featurizer.is_used:
        return []
    names = [featurizer.spelling(code) for code, name in enumerate(featurizer.categories) if name]
    unknown = "?" * (1 + max(map(len, featurizer.categories)))
    *values, other, missing = adds(pd.Categorical([*names, unknown, None])).tolist()
    return [
        *(EquationTerm(featurizer.name, "level", name, own) for name, own in zip(names, values, strict=True)),
        EquationTerm(featurizer.name, "other", None, other),
        EquationTerm(featurizer.name, "missing", None, missing),
    ]


def _of_numbers(featurizer: NumberFeaturizer, knots: Array, adds: Adds) -> tuple[list[EquationTerm], Array]:
    """Return a number's line or curve with its term for a missing cell, and what they leave to the intercept.

    `knots` are those of the warps, on the standardised scale.
    """
    name, (missing,) = featurizer.name, adds(np.array([np.nan]))
    points = _points(featurizer, knots)
    values = adds(points)
    bends = _bends(points, values)
    points, values = points[bends], values[bends]
    if len(points) < 2:  # only whether the cell is missing can matter
        return [EquationTerm(name, "missing", None, missing.tolist())] if missing.any() else [], 0 * missing
    if len(points) == 2:
        slope = (values[1] - values[0]) / (points[1] - points[0])
        terms = [EquationTerm(name, "per unit", None, slope.tolist(), points.tolist())]
        origin = values[0] - slope * points[0]
    else:
        origin = values[np.abs(points - featurizer.mean).argmin()]
        terms = [
            EquationTerm(name, "curve", np.format_float_positional(point, trim="-"), own)
            for point, own in zip(points, (values - origin).tolist(), strict=True)
        ]
    return [*terms, EquationTerm(name, "missing", None, (missing - origin).tolist())], origin


def _points(featurizer: NumberFeaturizer, knots: Array) -> Array:
    """Return, in rising order, short numbers among which are all that the column's term bends at.

    A column of a few whole numbers has a jump at each of them, so it is given at whole numbers only.
    """
    if not (extent := featurizer.extent):
        return np.array([featurizer.mean])
    points = np.unique(np.r_[extent.bounds, featurizer.mean + knots / featurizer.scale].clip(*extent.bounds))
    if featurizer.levels:
        beside = np.add.outer(featurizer.levels, [-1, 0, 1]).ravel()
        return np.unique(np.r_[np.floor(points), np.ceil(points), beside] + 0.0)
    points = points[np.r_[True, np.diff(points) * featurizer.scale > 1e-6]]  # ties, but for their rounding
    gaps = np.diff(points, prepend=-np.inf, append=np.inf)
    nearest = np.minimum(gaps[:-1], gaps[1:]).clip(max=1 / featurizer.scale)
    pairs = zip(points.tolist(), nearest, strict=True)
    return np.array([round(point, POINT_DIGITS - math.floor(math.log10(gap))) + 0.0 for point, gap in pairs])


def _bends(points: Array, values: Array) -> list[int]:
    """Return the places of the points that are needed to draw a curve that is flat beyond its ends."""
    kept, tolerance = list(range(len(points))), NOISE * np.ptp(values, axis=0).max()
    for place in range(len(points)):
        if others := [each for each in kept if each != place]:
            drawn = np.column_stack([np.interp(points, points[others], own[others]) for own in values.T])
            kept = others if np.abs(drawn - values).max() <= tolerance else kept
    return kept
