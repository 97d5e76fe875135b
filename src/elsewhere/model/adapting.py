"""`adapt`: a pipeline adjusted to one site, and an account of what changed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elsewhere.core.errors import listing, row_listing
from elsewhere.core.examples import ENCODED
from elsewhere.core.numerals import number
from elsewhere.core.seeds import generator
from elsewhere.core.types import Array, Json
from elsewhere.features.preprocessing import some_rows
from elsewhere.io.rows import Columns
from elsewhere.model.pipeline import Pipeline
from elsewhere.stages import Adaptation, Intervals, Threshold, find_stage
from elsewhere.stages.adaptation import ROWS_FOR_A_SLOPE, adapted_stages
from elsewhere.stages.base import Local
from elsewhere.stages.intervals import USUAL_LEVEL
from elsewhere.stages.spread import bounded

MOST_ROWS = 20_000
ALARMING = 3  # times the usual error
MOST_NAMED = 3  # columns


def adapt(
    pipeline: Pipeline, columns: Columns, y: Array, labelled: Array, numbers: Array, target: str
) -> tuple[Pipeline, Json]:
    """The new pipeline and its account, from those rows that are `labelled`. `numbers` name the rows."""
    rows = np.sort(generator(0, "adapt").permutation(np.flatnonzero(labelled))[:MOST_ROWS])
    embedded = pipeline.preprocessor.embed(some_rows(columns, rows))
    outputs, x = pipeline.outputs(pipeline.features(embedded)), pipeline.preprocessor.flat(embedded)
    stages, local = adapted_stages(pipeline.stages, outputs, y[rows], x)
    adapted, used, changes = replace(pipeline, stages=stages), np.flatnonzero(local.is_used), []
    if pipeline.task.classes and len(used) == 0:
        only = pipeline.task.classes[y[rows[0]]]
        changes.append(
            f"Every row is {only}, and rows of one class may have been picked for it. Label more, at random."
        )
    elif len(used) < len(rows):
        wild = row_listing(numbers[rows[~local.is_used]])
        changes.append(
            f"Left out {wild}, whose {target} is far beyond the model's usual errors. Check the label."
        )
    if len(used):
        changes += _Changes(pipeline, adapted, some_rows(embedded, used), outputs[used], local, target)
    else:
        changes.append("Nothing was changed.")
    return adapted, {"rows": len(used), "changes": changes}


@dataclass(frozen=True)
class _Changes:
    """A sentence for each thing that changed. `embedded` and `outputs` are of the rows that were used."""

    before: Pipeline
    after: Pipeline
    embedded: Columns
    outputs: Array
    local: Local
    target: str

    def __iter__(self) -> Iterator[str]:
        yield self._intercept()
        yield self._slope()
        if self._stage.weights is not None:
            yield self._columns(self._stage.weights)
        yield from self._threshold()
        yield from self._intervals()

    @cached_property
    def _stage(self) -> Adaptation:
        stage = find_stage(self.after.stages, Adaptation)
        assert stage
        return stage

    @property
    def _score(self) -> str:
        return "log-odds" if self.after.task.classes else "prediction"

    def _intercept(self) -> str:
        """Of many classes, it tells of the one that moved most."""
        task, y = self.after.task, self.local.y
        adapted = self._stage.apply(self.outputs, self.after.preprocessor.flat(self.embedded))
        old, new = (task.predictions(each).mean(0) for each in (self.outputs, adapted))
        if not task.classes:
            return (
                f"Intercept: the mean prediction for these rows went from {number(old, 5)} to "
                f"{number(new, 5)}. Their mean {self.target} is {number(y.mean(), 5)}."
            )
        place = task.positive if len(task.classes) == 2 else int(np.abs(new - old).argmax())
        return (
            f"Intercept: the mean probability of {task.classes[place]} for these rows went from "
            f"{old[place]:.1%} to {new[place]:.1%}. Its share of them is {np.mean(y == place):.1%}."
        )

    def _slope(self) -> str:
        if len(self.local.y) < ROWS_FOR_A_SLOPE:
            return f"Slope: unchanged, since that takes {ROWS_FOR_A_SLOPE} rows."
        factor = f"{self.local.slope.mean():.2f}{' on average' if len(self.local.slope) > 1 else ''}"
        return f"Slope: differences in the {self._score} between rows were multiplied by {factor}."

    def _columns(self, weights: Array) -> str:
        blocks = self.after.preprocessor.blocks(self.embedded, ENCODED)
        by_block = np.split(weights, np.cumsum([block.shape[1] for block in blocks.values()])[:-1])
        effects = {name: bounded(blocks[name]) @ own for name, own in zip(blocks, by_block, strict=True)}
        names = {each.key: each.name for each in self.after.preprocessor.featurizers}
        ranked = sorted(effects, key=lambda key: -effects[key].std(0).mean())
        largest = list(dict.fromkeys(names[key] for key in ranked))[:MOST_NAMED]
        size = np.sum(list(effects.values()), 0).std(0).mean()
        move = f"a row's {self._score} by about {number(size, 2)} more"
        if len(largest) == 1:  # such as a folder's images, whose one column has no name that the user gave
            return f"Inputs: they move {move}."
        return f"Columns: they move {move}, most of all {listing(largest)}."

    def _threshold(self) -> Iterator[str]:
        old, new = (find_stage(each.stages, Threshold) for each in (self.before, self.after))
        if old and new and old.goal:
            yield f"Threshold: from {old.value:.3g} to {new.value:.3g}, to keep to {old.asked}."
            if new.shortfall:
                yield new.shortfall

    def _intervals(self) -> Iterator[str]:
        old, new = (find_stage(each.stages, Intervals) for each in (self.before, self.after))
        if old and new and old.reaches(USUAL_LEVEL):
            widths = (f"±{number(each.half_width(USUAL_LEVEL))}" for each in (old, new))
            yield f"Intervals: at {USUAL_LEVEL:.0%}, from {' to '.join(widths)}."
        if new and self.local.error_ratio > ALARMING:
            yield (
                f"The errors here are still {self.local.error_ratio:,.0f} times those at the training sites. "
                f"Check the units of {self.target}, and run monitor."
            )
