"""`monitor`: new rows beside a model's profile of its training sites."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.files import as_path
from elsewhere.core.phrasing import printable
from elsewhere.core.privacy import FEWEST_PEOPLE
from elsewhere.core.seeds import generator
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data, subjects_of
from elsewhere.data.rows import Columns
from elsewhere.data.schema import Schema
from elsewhere.data.tables.columnar import as_column
from elsewhere.data.tables.packed_files import read_arrays
from elsewhere.features.preprocessing import some_rows
from elsewhere.model.monitoring import messages
from elsewhere.model.monitoring.departures import FEWEST_ROWS, Watched, gauge_departure, prediction_shift
from elsewhere.model.monitoring.measures import MISSING
from elsewhere.model.monitoring.messages import Departure
from elsewhere.model.monitoring.profile import Profile, gauged
from elsewhere.model.monitoring.site_sample import Batch
from elsewhere.model.pipeline import Pipeline
from elsewhere.targets.metrics import places_by_group

MOST_PREDICTED = 2000  # of a site's rows


def sites_told_by(rows: object) -> Array | None:
    """Each row's site, for `Data` and for an `.npz` file that has them."""
    if isinstance(rows, Data):
        return np.array(rows.domains, object)[rows.domain]
    if isinstance(rows, str | os.PathLike) and as_path(rows).suffix.lower() == ".npz":
        arrays = read_arrays(as_path(rows), ["x"])
        if "domain" in arrays:
            return as_column(arrays["domain"], "domain", len(arrays["x"])).astype(str).to_numpy(object)
    return None


@dataclass(frozen=True)
class Monitor:
    """Finds how rows depart from the training sites. Rows of several sites are judged site by site."""

    profile: Profile
    pipeline: Pipeline
    schema: Schema

    def of_batch(self, batch: Batch) -> list[Departure]:
        """Worst first: what stops `predict`, then by how much the model relies on what is wrong."""
        refused, explained = [], set()
        for (name, _), obstacle in batch.obstacles.items():
            column = self.profile.columns.get(name)
            refused.append(
                messages.refused(name, obstacle, batch.rows, column.usual[MISSING] if column else None)
            )
            explained |= {(name, site) for site in [None, *obstacle.sites]}
        refused.sort(key=lambda finding: -self.profile.importance(finding.columns[0]))
        return refused + [
            each
            for each in self.of_rows(batch.columns, batch.sites, subjects_of(pd.factorize(batch.groups)[0]))
            if each.kind != "empty-column" or (each.columns[0], each.domain) not in explained
        ]

    def of_rows(self, columns: Columns, sites: Array, person: Array | None = None) -> list[Departure]:
        """Return the findings, worst first. Sites that are too small to judge alone are judged together."""
        if len(sites) == 0:
            raise InputError("There are no rows to monitor.")
        sizes = pd.Series(sites).value_counts()
        if len(small := sizes.index[sizes < FEWEST_ROWS]) > 1:
            sites = np.where(pd.Series(sites).isin(small), f"{len(small):,} small sites", sites)
        codes, names = pd.factorize(sites)
        found, person = [], np.arange(len(sites)) if person is None else person
        for name, rows in zip(names, places_by_group(codes), strict=True):
            if len(rows) < FEWEST_ROWS:
                where = f" at '{name}'" if len(names) > 1 else ""
                warnings.warn(
                    printable(
                        f"With fewer than {FEWEST_ROWS} rows{where}, little can be found. "
                        "Monitor a larger batch."
                    ),
                    stacklevel=3,
                )
            for finding, harm in self._at_site(some_rows(columns, rows), person[rows]):
                if len(np.unique(person[rows])) < FEWEST_PEOPLE:
                    finding = finding.of_few_people()
                if len(names) > 1:
                    finding = finding.at_site(str(name))
                found.append((harm, finding))
        return [finding for _, finding in sorted(found, key=lambda pair: -pair[0])]

    def _at_site(self, columns: Columns, person: Array) -> Iterator[tuple[Departure, float]]:
        """Yield each finding, with a rough measure of its harm."""
        profile, pipeline, n_rows = self.profile, self.pipeline, len(person)
        for each in pipeline.preprocessor.featurizers:
            if each.has_cells and each.name in profile.columns:
                importance = profile.importance(each.name)
                if found := Watched(
                    each, columns[each.name], person, profile.columns[each.name], importance
                ).departure():
                    yield found[0], found[1] * (importance + 0.01)
        for name, gauges in gauged(pipeline.preprocessor.featurizers, columns).items():
            if n_rows >= FEWEST_ROWS and (
                unlike := gauge_departure(name, gauges, profile.gauges.get(name, {}))
            ):
                yield unlike, profile.importance(name) + 0.01
        some = np.sort(generator(0, "monitor").permutation(n_rows)[:MOST_PREDICTED])
        predictions = pipeline.unadapted().predictions(some_rows(columns, some))
        if shift := prediction_shift(predictions, profile.predictions, pipeline.target, self.schema.target):
            yield shift, 0
