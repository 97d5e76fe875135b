"""`adapt`: a pipeline adjusted to one site, and an account of what changed.

What an adapted model may be used on: new rows of its own site. `account` is its `about["adapted"]`.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing, row_listing
from elsewhere.core.phrasing import number
from elsewhere.core.privacy import FEWEST_PEOPLE
from elsewhere.core.seeds import generator
from elsewhere.core.types import Array, Json
from elsewhere.data.rows import Columns
from elsewhere.data.schema import Schema
from elsewhere.data.tables import cells
from elsewhere.data.tables.table import Table
from elsewhere.features.examples import ENCODED
from elsewhere.features.preprocessing import some_rows
from elsewhere.model.evaluation import Labelled
from elsewhere.model.local_rows import LocalRows
from elsewhere.model.pipeline import Pipeline
from elsewhere.model.stages import Adaptation, Intervals, Threshold, find_stage
from elsewhere.model.stages.adaptation import ONE_CLASS, REVERSED, Adapted, adapted_stages
from elsewhere.model.stages.intervals import USUAL_LEVEL
from elsewhere.model.stages.site_terms import Site, bounded
from elsewhere.model.stages.stage import Local


def require_own_site(account: Json, sites: pd.Series) -> None:
    """Refuse rows that name another site than the adaptation's, or several sites if it has no name."""
    own = account["site"]
    named = {cells.casefold_key(name): name for name in cells.names(sites).dropna().unique()}
    if own is not None:
        named.pop(cells.casefold_key(own), None)
    if len(named) > (own is None):
        others = listing(named.values(), 5)
        raise InputError(
            f"This model is adapted to {own or 'one site'}, and these rows are from {others}. "
            "For another site, use the original model, or adapt it to that site. If the site is the same "
            "under another name, rename it in the rows or leave its name out."
        )


def require_own_domain(account: Json, given: Labelled, kept: Array) -> None:
    """Refuse labelled rows of other domains. A table's own column of domains is checked as it is read."""
    if given.are_files and len(files := given.sites(kept)) > 1:
        raise InputError(
            f"This model is adapted to one site, and these are {len(files)} domains: {listing(files, 5)}. "
            "If they are all of that site, join them into one, or add a column that names the site."
        )
    if not (given.are_files or isinstance(given.rows, Table)):
        require_own_site(account, given.domains)


def without_adaptation(
    account: Json, schema: Schema, columns: Columns, given: Labelled, y: Array, kept: Array
) -> Array:
    """Return the `kept` rows, less those that the model was adapted to and the others of their groups."""
    rows, is_seen = np.flatnonzero(kept), np.zeros(len(kept), bool)
    local = LocalRows.of(some_rows(columns, rows), y[rows], schema)
    is_seen[rows] = local.were_adapted_to(account["checksum"], account["rows"])
    if given.subjects is not None:
        is_seen = kept & np.isin(given.subjects, given.subjects[is_seen])
    if is_seen[rows].all():
        raise InputError(
            "The model was adapted to these rows, so its score on them would flatter it. Evaluate it on "
            "other rows of the site, or evaluate the original model on these."
        )
    if is_seen.any():
        groups = f", or that share their {schema.group}" if schema.group else ""
        warnings.warn(f"Left out {is_seen.sum():,} rows that the model was adapted to{groups}.", stacklevel=4)
    return np.asarray(kept & ~is_seen)


MOST_ROWS = 20_000
ALARMING = 3  # times the usual error
MOST_NAMED = 3  # columns


def adapt(
    pipeline: Pipeline, schema: Schema, columns: Columns, given: Labelled, y: Array, labelled: Array
) -> tuple[Pipeline, Json]:
    """Return the pipeline for a site and an account of it, from the rows that are `labelled`."""
    seen = LocalRows.of(some_rows(columns, np.flatnonzero(labelled)), y[labelled], schema)
    some = np.sort(generator(0, "adapt").permutation(len(seen.y))[:MOST_ROWS])
    person = seen.people(None if given.subjects is None else given.subjects[labelled])[some]
    rows = np.flatnonzero(labelled)[some]
    embedded = pipeline.preprocessor.embed(some_rows(columns, rows))
    features, x = pipeline.features(embedded), pipeline.preprocessor.flat(embedded)

    def solve(start: Pipeline) -> tuple[Site, Adapted]:
        """Return the rows with a pipeline's outputs for them, and its stages once adapted to them."""
        site = Site(start.outputs(features), y[rows], start.target, person)
        return site, adapted_stages(start.stages, site, x)

    site, found = solve(pipeline)
    changes = []
    if found.is_wild.any():
        wild = row_listing(given.targets.index.to_numpy()[rows[found.is_wild]])
        changes.append(
            f"Left out {wild}, whose {schema.target} is far beyond the model's usual errors. Check the label."
        )
    bounds = pipeline.bounds
    if found.local and bounds and (wider := bounds.admitting(site.y[~found.is_wild])) != bounds:
        changes.append(
            f"Bounds: {schema.target} goes beyond its bounds of training here, so predictions may too."
        )
        pipeline = replace(
            pipeline, stages=tuple(wider if each is bounds else each for each in pipeline.stages)
        )
        site, found = solve(pipeline)
    used = np.flatnonzero(~found.is_wild)
    site = site.take(used)
    if found.local is None:
        reason = _obstacle(found.obstacle, site, schema.target)
        return pipeline, {"rows": 0, "changes": [*changes, reason, "Nothing was changed."]}
    if site.n_people < len(used):
        changes.append(
            f"The {len(used):,} rows count as {site.n_people:,}, since the rows of one group, and rows with "
            "the same inputs, count as one."
        )
    adapted = replace(pipeline, stages=found.stages)
    changes += _Changes(pipeline, adapted, some_rows(embedded, used), site, found.local, schema.target)
    seen.remember()
    return adapted, {"rows": len(used), "changes": changes, "checksum": seen.checksum}


def _obstacle(obstacle: str | None, site: Site, target: str) -> str:
    """Return a sentence on why nothing was learnt. Labels that look reversed are refused instead."""
    if obstacle == REVERSED:
        first, second = site.target.classes
        raise InputError(
            f"These labels run against the model, and fit it far better with {first} and {second} swapped. "
            f"Check how {target} is coded at this site. If the labels are right, the model does not hold "
            "here: train a new one that includes these rows."
        )
    if obstacle == ONE_CLASS:
        only = site.target.classes[site.y[0]]
        return (
            f"Every row is {only}, and rows of one class may have been picked for it. Label more, at random."
        )
    return (
        f"Adapting takes {FEWEST_PEOPLE} independent rows or groups, and these count as {site.n_people}. "
        "With fewer, the model would follow their luck and disclose their labels. Label more, at random."
    )


@dataclass(frozen=True)
class _Changes:
    """Yields a sentence for each thing that changed. `embedded` and `site` are of the rows that were used."""

    before: Pipeline
    after: Pipeline
    embedded: Columns
    site: Site
    local: Local
    target: str

    def __iter__(self) -> Iterator[str]:
        yield self._intercept()
        yield self._slope()
        if self._stage.weights is not None and self._stage.weights.any():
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
        return "log-odds" if self.after.target.classes else "prediction"

    def _intercept(self) -> str:
        """Return the change in the mean prediction. Of many classes, it is of the one that moved most."""
        task, site = self.after.target, self.site
        adapted = self._stage.apply(site.outputs, self.after.preprocessor.flat(self.embedded))
        if bounds := self.after.bounds:
            adapted = bounds.apply(adapted)
        old, new = (site.mean(task.predictions(each)) for each in (site.outputs, adapted))
        if not task.classes:
            return (
                f"Intercept: the mean prediction for these rows went from {number(float(old), 5)} to "
                f"{number(float(new), 5)}. Their mean {self.target} is {number(float(site.mean(site.y)), 5)}."
            )
        place = task.positive if len(task.classes) == 2 else int(np.abs(new - old).argmax())
        return (
            f"Intercept: the mean probability of {task.classes[place]} for these rows went from "
            f"{old[place]:.1%} to {new[place]:.1%}. Its share of them is {site.mean(site.y == place):.1%}."
        )

    def _slope(self) -> str:
        """Return the factor on the differences between rows."""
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
