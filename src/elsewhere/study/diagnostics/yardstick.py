"""The profile of a model's training sites, which `monitor` holds new rows against."""

from dataclasses import replace

import numpy as np

from elsewhere.core.metrics import places_by_group
from elsewhere.core.seeds import generator
from elsewhere.core.types import Array
from elsewhere.io.rows import Columns
from elsewhere.model import Pipeline
from elsewhere.monitoring.profile import FEWEST_ROWS, Profile, large_enough
from elsewhere.study.diagnostics.effects import Effects
from elsewhere.study.plan import Plan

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
