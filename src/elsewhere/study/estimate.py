"""The recommended procedure's score at each domain, at the next one, and in subgroups."""

from statistics import fmean

import numpy as np
import pandas as pd

from elsewhere.core.metrics import Groups, Metric, defined
from elsewhere.core.people import FEWEST_PEOPLE, count_people
from elsewhere.core.rounding import counts_to_show
from elsewhere.core.types import Array, Json
from elsewhere.core.uncertainty import Estimates, as_scores
from elsewhere.data.dataset import Data
from elsewhere.data.subgroups import with_small_ones_joined
from elsewhere.study import random_effects
from elsewhere.study.predictions import Part, scored
from elsewhere.study.small_domains import for_totals, small_domains

ROWS_FOR_AN_EVENT = 3  # an AUROC of n events has a variance of 1 / (12 n), as a share of 3 n rows has


def across_domains(data: Data, metric: Metric, scores: dict[str, float | None], part: Part | None) -> Json:
    """Return each domain's interval, the pooled score, and what to `expect` at a new domain.

    Without the predictions in `part`, the data is so large that its sampling errors do not matter.
    """
    known = {name: score for name, score in scores.items() if score is not None}
    places = pd.Index(data.domains).get_indexer(pd.Index(list(known)))
    sizes = np.bincount(data.domain[part[0]] if part else data.domain, minlength=len(data.domains))
    deviations = scored(data, *part).deviations(metric) if part else np.zeros((1, len(data.domains)))
    each = Estimates.of(metric, np.array(list(known.values())), deviations[:, places], sizes[places])
    intervals = dict(zip(known, each.intervals().tolist(), strict=True)) if part else {}
    for name in small_domains(data):
        intervals.pop(name, None)
    found: Json = {
        "domain_intervals": intervals,
        "pooled": None,
        "expect": None,
    }
    # A benchmark's fixed test domains were made to differ, and are no sample of anything.
    if len(known) < random_effects.FEWEST_DOMAINS or (data.protocol and data.protocol.reserved):
        return found
    *ends, tau2 = random_effects.pooled(each.values, each.errors)
    mean, *interval = as_scores(metric, np.array(ends)).tolist()
    expected = random_effects.prediction_interval(
        each.values, each.errors, random_effects.PRIORS[metric.name]
    )
    low, high = as_scores(metric, np.array(expected)).tolist()
    # A noisy domain counts little here but fully in the plain mean, which is shown beside this interval.
    low, high = min(low, fmean(known.values())), max(high, fmean(known.values()))
    return found | {
        "pooled": {"score": mean, "interval": interval, "tau2": tau2},
        "expect": {"level": random_effects.LEVEL, "low": low, "high": high},
    }


def in_subgroups(data: Data, metric: Metric, part: Part, subgroups: pd.Series) -> dict[str, Json]:
    """Return each subgroup's counts, score and interval. A figure of too few people is None.

    Pooled rows would earn AUROC from base rates, so it is scored in each domain. In some it is tiny, so the
    mean over them is weighted by rows.
    """
    part = for_totals(data, part)
    rows, person = part[0], data.subject[part[0]]
    if len(rows) == 0:
        return {}
    subgroups = with_small_ones_joined(subgroups.iloc[rows], person)
    names = subgroups.cat.categories
    subgroup, shape = subgroups.cat.codes.to_numpy(int), (len(data.domains), len(names))
    cells = Groups(data.domain[rows] * len(names) + subgroup, len(data.domains) * len(names))
    apart = scored(data, *part)._replace(cells=cells)
    scores, sizes = apart.scores(metric).reshape(shape), cells.sums().reshape(shape)
    weights = np.where(np.isnan(scores), 0, sizes)

    def over_domains(values: Array) -> Array:
        totals = weights.sum(0)
        means: Array = (np.nan_to_num(values) * weights).sum(-2) / np.where(totals, totals, np.nan)
        return means

    deviations = over_domains(apart.deviations(metric).reshape(-1, *shape))
    evidence = weights.sum(0)
    if metric.name == "auroc":  # no bootstrap can vary a cell's only event, so the rarer rows set a floor
        rarer = sizes.sum(0) - Groups(subgroup, len(names)).counts(data.y[rows], len(data.task.classes)).max(
            1
        )
        evidence = np.minimum(evidence, ROWS_FOR_AN_EVENT * rarer)
    found = Estimates.of(metric, over_domains(scores), deviations, evidence)
    intervals = found.intervals().tolist()
    is_scored = weights.ravel()[cells.index_of] > 0
    people = count_people(subgroup, person, len(names))
    scored_people = count_people(subgroup[is_scored], person[is_scored], len(names))
    events = counts_to_show(subgroup, data.y[rows] == data.task.positive, person, len(names))
    return {
        name: {
            "rows": int(sizes[:, place].sum()),
            "events": events[place] if len(data.task.classes) == 2 else None,
            "score": score,
            "interval": None if score is None else intervals[place],
        }
        for place, (name, score) in enumerate(
            zip(names, defined(np.where(scored_people < FEWEST_PEOPLE, np.nan, found.scores)), strict=True)
        )
        if people[place] >= FEWEST_PEOPLE
    }
