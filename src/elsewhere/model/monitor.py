"""`monitor`: new rows beside a model's profile of its training sites."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.core.metrics import places_by_group
from elsewhere.core.seeds import generator
from elsewhere.core.types import Array
from elsewhere.data.schema import Schema
from elsewhere.features.preprocessing import some_rows
from elsewhere.io import cells
from elsewhere.io.rows import Columns
from elsewhere.io.tables import Table
from elsewhere.model.pipeline import Pipeline
from elsewhere.monitoring import words
from elsewhere.monitoring.batch import Batch
from elsewhere.monitoring.departures import FEWEST_ROWS, Watched, prediction_shift
from elsewhere.monitoring.measures import MISSING
from elsewhere.monitoring.profile import Profile
from elsewhere.monitoring.words import Departure

MOST_PREDICTED = 2000  # of a site's rows


def sites_of(table: Table, schema: Schema) -> Array:
    """Each row's site: its cell in training's column of domains, or else its file."""
    name = schema.domain_among(table.names)
    names = (
        cells.names(table.column(name), missing=frozenset({""})).astype(object).fillna("")
        if name
        else table.files
    )
    return names.to_numpy(object)


@dataclass(frozen=True)
class Monitor:
    """Finds how rows depart from the training sites. Rows of several sites are judged site by site."""

    profile: Profile
    pipeline: Pipeline
    schema: Schema

    def of_batch(self, batch: Batch) -> list[Departure]:
        """Worst first: what stops `predict`, then by how much the model relies on what is wrong."""
        usual = {name: column.usual[MISSING] for name, column in self.profile.columns.items()}
        refused = [
            *(
                words.absent(name, batch.absent[name], usual.get(name))
                for name in self.schema.columns
                if name in batch.absent
            ),
            *(
                words.unreadable(name, problem, batch.unread[name] / batch.rows)
                for name, problem in batch.faults.items()
            ),
        ]
        refused.sort(key=lambda finding: -self.profile.importance(finding.columns[0]))
        named = {finding.columns for finding in refused}
        return refused + [
            finding for finding in self.of_rows(batch.columns, batch.sites) if finding.columns not in named
        ]

    def of_rows(self, columns: Columns, sites: Array) -> list[Departure]:
        codes, names = pd.factorize(sites)
        if len(codes) == 0:
            raise InputError("There are no rows to monitor.")
        by_site, found = dict(zip(names, places_by_group(codes), strict=True)), []
        for name, rows in by_site.items():
            for finding, harm in self._at_site(some_rows(columns, rows), len(rows)):
                if len(names) > 1:
                    finding = replace(finding, message=f"At '{name}': {finding.message}", domain=str(name))
                found.append((harm, finding))
        if few := [name for name, rows in by_site.items() if len(rows) < FEWEST_ROWS]:
            where = f" at {listing(few, 5)}" if len(names) > 1 else ""
            warnings.warn(
                f"With fewer than {FEWEST_ROWS} rows{where}, little can be found. Monitor a larger batch.",
                stacklevel=3,
            )
        return [finding for _, finding in sorted(found, key=lambda pair: -pair[0])]

    def _at_site(self, columns: Columns, n_rows: int) -> Iterator[tuple[Departure, float]]:
        """Each finding, with a rough measure of its harm."""
        profile, pipeline = self.profile, self.pipeline
        for each in pipeline.preprocessor.featurizers:
            if each.name in profile.columns:
                importance = profile.importance(each.name)
                if found := Watched(
                    each, columns[each.name], profile.columns[each.name], importance
                ).departure():
                    yield found[0], found[1] * (importance + 0.01)
        some = np.sort(generator(0, "monitor").permutation(n_rows)[:MOST_PREDICTED])
        predictions = pipeline.unadapted().predictions(some_rows(columns, some))
        if shift := prediction_shift(predictions, profile.predictions, pipeline.task, self.schema.target):
            yield shift, 0
