"""Who is at each domain, and which domains are too small for a report to show.

The figures here describe the rows of the data, so every row counts once, whatever its weight.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from elsewhere.core.privacy import FEWEST_PEOPLE, count_people, counts_to_show, n_people, rounded
from elsewhere.core.seeds import generator
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.rows import Columns
from elsewhere.data.tables.kinds import CATEGORY, NUMBER, SCALARS
from elsewhere.model import Pipeline
from elsewhere.model.monitoring.profile import FEWEST_ROWS, Profile, large_enough
from elsewhere.study.results.effects import Effects
from elsewhere.study.results.summary import Characteristic, SiteTable
from elsewhere.study.search.plan import Plan
from elsewhere.targets import Classification, is_binary
from elsewhere.targets.metrics import Groups, defined, places_by_group

MOST_CHARACTERISTICS = 6


def small_domains(data: Data) -> list[str]:
    """Return the domains whose own figures would describe a person. A published benchmark has none."""
    people = count_people(data.domain, data.subject, len(data.domains))
    is_small = (people < FEWEST_PEOPLE) & (not data.is_benchmark)
    return [data.domains[place] for place in np.flatnonzero(is_small)]


def for_totals(data: Data, part: tuple[Array, Array]) -> tuple[Array, Array]:
    """Return the rows, and their predictions, that a figure over all domains may rest on.

    If the small domains hold only a few people in all, the total less the other domains would describe them.
    """
    rows, predictions = part
    is_small = np.isin(data.domains, small_domains(data))[data.domain[rows]]
    if n_people(is_small, data.subject[rows]) >= FEWEST_PEOPLE:
        return part
    return rows[~is_small], predictions[~is_small]


def count_events(data: Data, rows: Array, groups: Groups) -> list[int | None] | None:
    """Return how many of the rows in each group have the positive class, if there are two classes.

    A count is None if one to four people have that class, or lack it.
    """
    if not is_binary(data.target):
        return None
    is_event = data.y[rows] == data.target.positive
    return counts_to_show(groups.index_of, is_event, data.subject[rows], groups.size)


def site_table(data: Data, important: Sequence[str]) -> SiteTable:
    """Return each domain's outcomes, its missing cells, and its figures in the most `important` columns."""
    suitable = data.schema.columns_of(NUMBER, CATEGORY)
    names = [name for name in dict.fromkeys([*important, *suitable]) if name in suitable]
    columns, sizes = data.schema.columns_of(*SCALARS), np.bincount(data.domain)
    gaps = {name: np.bincount(data.domain, pd.isna(data.inputs[name])) / sizes for name in columns}
    worst = sorted((name for name in gaps if gaps[name].any()), key=lambda name: -gaps[name] @ sizes)
    events = count_events(data, np.arange(len(data)), Groups(data.domain, len(sizes)))
    is_small = np.isin(data.domains, small_domains(data))

    def shown(shares: Array) -> list[float | None]:
        return defined(np.where(is_small, np.nan, shares))

    return SiteTable(
        domains=list(data.domains),
        events=events,
        target=None if events else _characteristic(_outcomes(data), data),
        characteristics={
            name: found
            for name in names[:MOST_CHARACTERISTICS]
            if (found := _characteristic(pd.Series(data.inputs[name]), data))
        },
        missing_cells=shown(np.mean(list(gaps.values()), 0)) if gaps else None,
        missing={name: shown(gaps[name]) for name in worst[:MOST_CHARACTERISTICS]},
        columns_with_gaps=len(worst),
    )


def _outcomes(data: Data) -> pd.Series:
    """Return the target as a column of categories or of numbers."""
    if isinstance(data.target, Classification):
        return pd.Series(pd.Categorical.from_codes(data.y, pd.Index(map(str, data.target.classes))))
    return pd.Series(data.target.labels(data.y))


def _characteristic(column: pd.Series, data: Data) -> Characteristic | None:
    """Return each domain's share of one level, or else its quartiles, among the column's known cells."""
    is_known = column.notna().to_numpy()
    column, domain, person = column[is_known], data.domain[is_known], data.subject[is_known]
    is_category, n_domains = isinstance(column.dtype, pd.CategoricalDtype), len(data.domains)
    if len(column) and (is_category or column.nunique() <= 2):
        level = column.mode()[0] if is_category else column.max()
        has_level = (column == level).to_numpy()
        if n_people(has_level, person) < FEWEST_PEOPLE:
            return None
        counts = np.array(counts_to_show(domain, has_level, person, n_domains), float)
        sizes = np.bincount(domain, minlength=n_domains)
        shares = defined(counts / np.where(sizes, sizes, np.nan))
        return Characteristic(str(level) if is_category else f"{level:g}", list(shares))
    values, quartiles = column.to_numpy(float), [None] * n_domains
    for place, own in enumerate(places_by_group(domain)):
        if len(np.unique(person[own])) >= FEWEST_PEOPLE:
            exact = np.quantile(values[own], [0.25, 0.5, 0.75])
            quartiles[place] = rounded(exact, values[own], person[own]).tolist()
    return Characteristic(None, list(quartiles))


# SHIM: moves to final_model.py
MOST_PREDICTED = 5000  # of the training rows, in all sites together


def profile_of(plan: Plan, pipeline: Pipeline, inner_rows: Array, inner_predictions: Array) -> Profile:
    """Return the profile of the sites that a model was trained on, given its out-of-fold predictions.

    A model knows its own training sites better than a held-out one, above all if a column names the site.
    So the usual range of the mean prediction also covers what the model itself predicts there.
    """
    data, columns = plan.data, plan.splitter.embed()
    rows = data.rows_of(plan.folds.training(plan.folds.reserved))
    sites = [rows[own] for own in places_by_group(data.domain[rows])]
    held_out = large_enough(places_by_group(data.domain[inner_rows]), data.subject[inner_rows])
    effects, featurizers = Effects.of(pipeline, data, columns, rows), pipeline.preprocessor.featurizers
    predictions = [inner_predictions[own] for own in held_out]
    profile = Profile.of(
        featurizers, columns, data.inputs, sites, effects.reliance(), predictions, data.subject
    )
    if not (effects.sample and profile.predictions):
        return profile
    means = _mean_predictions(pipeline, columns, large_enough(sites, data.subject))
    widened = [
        usual._replace(low=min(usual.low, float(own.min())), high=max(usual.high, float(own.max())))
        for usual, own in zip(profile.predictions, means.T, strict=True)
    ]
    return replace(profile, predictions=widened)


def _mean_predictions(pipeline: Pipeline, columns: Columns, sites: list[Array]) -> Array:
    """Return the model's mean prediction on a sample of each site's rows, `[sites, outputs]`."""
    rng, most = generator(0, "profile"), max(MOST_PREDICTED // len(sites), FEWEST_ROWS)
    samples = [rng.permutation(rows)[:most] for rows in sites]
    rows = np.concatenate(samples)
    predictions = pipeline.of_features(pipeline.features(pipeline.preprocessor.rows_of(columns, rows)))
    by_site = np.split(predictions.reshape(len(rows), -1), np.cumsum(list(map(len, samples)))[:-1])
    return np.array([own.mean(0) for own in by_site])
