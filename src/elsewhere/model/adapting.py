"""`adapt`: a pipeline adjusted to one site, and an account of what changed."""

from dataclasses import replace

import numpy as np

from elsewhere.core.errors import listing, row_listing
from elsewhere.core.examples import ENCODED
from elsewhere.core.types import Array
from elsewhere.io.rows import Columns
from elsewhere.model.pipeline import Pipeline
from elsewhere.stages import Adaptation, Intervals, Threshold, find_stage
from elsewhere.stages.adaptation import ROWS_FOR_A_SLOPE, adapted_stages
from elsewhere.stages.base import Local
from elsewhere.stages.spread import bounded

MOST_NAMED = 3
LEVEL = 0.9


def adapt(
    pipeline: Pipeline, columns: Columns, y: Array, numbers: Array, target: str
) -> tuple[Pipeline, int, list[str]]:
    """The new pipeline, the count of rows that it learnt from, and what changed. `numbers` are the rows'."""
    embedded = pipeline.preprocessor.embed(columns)
    outputs, x = pipeline.outputs(pipeline.features(embedded)), pipeline.preprocessor.flat(embedded)
    stages, local = adapted_stages(pipeline.stages, outputs, y, x)
    adapted, task = replace(pipeline, stages=stages), pipeline.task
    if task.classes and not local.is_used.any():
        only = task.classes[y[0]]
        return (
            adapted,
            0,
            [
                f"Nothing was changed: every row is {only}, and rows of one class may have been picked for it. Label more rows, at random."
            ],
        )
    sentences = []
    if not local.is_used.all():
        sentences.append(
            f"Left out {row_listing(numbers[~local.is_used])}, whose {target} is far beyond any error that the model makes. Check the label."
        )
    if local.is_used.any():
        sentences += [
            _level(adapted, outputs, x, y, local, target),
            *_terms(adapted, embedded, local),
            *_rules(pipeline, adapted),
        ]
    return (
        adapted,
        int(local.is_used.sum()),
        sentences + ([] if local.is_used.any() else ["Nothing was changed."]),
    )


def _level(adapted: Pipeline, outputs: Array, x: Array | None, y: Array, local: Local, target: str) -> str:
    """Of many classes, it tells of the one that moved most."""
    stage, task, used = find_stage(adapted.stages, Adaptation), adapted.task, local.is_used
    assert stage
    before, after = (task.predictions(each)[used].mean(0) for each in (outputs, stage.apply(outputs, x)))
    if not task.classes:
        return f"Intercept: the mean prediction for these rows went from {before:.5g} to {after:.5g}. Their mean {target} is {y[used].mean():.5g}."
    place = task.positive if len(task.classes) == 2 else int(np.abs(after - before).argmax())
    return (
        f"Intercept: the mean probability of {task.classes[place]} for these rows went from {before[place]:.1%} to "
        f"{after[place]:.1%}. Its share of them is {np.mean(y == place):.1%}."
    )


def _terms(adapted: Pipeline, embedded: Columns, local: Local) -> list[str]:
    stage = find_stage(adapted.stages, Adaptation)
    assert stage
    if len(local.before) < ROWS_FOR_A_SLOPE:
        return [f"A slope needs {ROWS_FOR_A_SLOPE} rows."]
    what, on_average = (
        "log-odds" if adapted.task.classes else "prediction",
        " on average" if len(local.slope) > 1 else "",
    )
    sentences = [
        f"Slope: differences in the {what} between rows were multiplied by {local.slope.mean():.2f}{on_average}."
    ]
    if stage.weights is not None:
        effects, start = {}, 0
        for name, block in adapted.preprocessor.blocks(embedded, ENCODED).items():
            effects[name] = (
                (bounded(block[local.is_used]) @ stage.weights[start : start + block.shape[1]]).std(0).mean()
            )
            start += block.shape[1]
        largest = sorted(effects, key=lambda name: -effects[name])[:MOST_NAMED]
        size = (bounded(adapted.preprocessor.features(embedded)[local.is_used]) @ stage.weights).std(0).mean()
        sentences.append(
            f"Columns: their weights here move a row's {what} by about {size:.2g}, most of all {listing(largest)}."
        )
    return sentences


def _rules(before: Pipeline, after: Pipeline) -> list[str]:
    old, new = (find_stage(each.stages, Threshold) for each in (before, after))
    if old and new and old.goal:
        return [
            f"Threshold: from {old.value:.3g} to {new.value:.3g}, to keep to {old.asked}.",
            *filter(None, [new.shortfall]),
        ]
    wide, narrow = (find_stage(each.stages, Intervals) for each in (before, after))
    if wide and narrow and wide.reaches(LEVEL):
        return [
            f"Intervals: at {LEVEL:.0%}, from ±{wide.half_width(LEVEL):.3g} to ±{narrow.half_width(LEVEL):.3g}."
        ]
    return []
