"""The recommended procedure's score at each domain, at the next one, and in subgroups.

From the scores at some domains to what the next will score, by a random-effects meta-analysis.

Each domain's true score is normal around a common mean, with a deviation τ between domains. It is observed
with a sampling error of its own. Everything here is on the scale of `Estimates`.

What a random split would have promised: the final settings, scored on unseen rows of the same domains.

It stands beside the held-out scores, so it is measured as they are: in each domain, then the mean. Pooled
rows would earn AUROC from the domains' base rates alone.
"""

from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize_scalar
from scipy.special import ndtr, softmax, stdtrit

from elsewhere.core.privacy import FEWEST_PEOPLE, count_people, counts_to_show
from elsewhere.core.types import Array, Json
from elsewhere.data.dataset import Data
from elsewhere.data.subgroups import with_small_ones_joined
from elsewhere.study.design.plan import Plan
from elsewhere.study.execution.trials import VALIDATION, VALIDATION_SAMPLE, Record, Records, Trial
from elsewhere.study.results.sites import for_totals, small_domains
from elsewhere.study.search.inner_predictions import Part, Predicted, scored, scores_by_domain, stages_of
from elsewhere.study.search.selection import Blend, Choice, Entry
from elsewhere.targets.metrics import Groups, Metric, defined
from elsewhere.targets.uncertainty import Estimates, as_scores

LEVEL = 0.8
FEWEST_DOMAINS = 3
TAUS = np.geomspace(1e-3, 1e2, 300)


class Prior(NamedTuple):
    """A log-normal belief about τ: its median, and the deviation of its logarithm."""

    median: float
    spread: float

    def log_density(self) -> Array:
        """At `TAUS`, up to a constant."""
        return -((np.log(TAUS / self.median) / self.spread) ** 2) / 2


# How much the sites of twenty real tables differ, as `python -m perf intervals` prints it.
PRIORS = {
    "accuracy": Prior(0.35, 0.72),
    "balanced-accuracy": Prior(0.12, 1.10),
    "auroc": Prior(0.21, 0.62),
    "f1": Prior(0.46, 0.85),
    "log-loss": Prior(0.22, 0.64),
    "brier": Prior(0.23, 0.63),
    "rmse": Prior(0.25, 0.62),
    "mse": Prior(0.49, 0.62),
    "mae": Prior(0.26, 0.66),
    "r2": Prior(0.34, 1.29),
}


class Pooled(NamedTuple):
    """The common mean with its 95% interval, and the variance between domains."""

    mean: float
    low: float
    high: float
    tau2: float


class Fits(NamedTuple):
    """For each of some values of τ: the best mean, its variance, and the restricted log-likelihood."""

    means: Array
    variances: Array
    log_likelihoods: Array


def fits(values: Array, errors: Array, taus: Array = TAUS) -> Fits:
    weights = 1 / (errors**2 + taus[:, None] ** 2)
    totals = weights.sum(1)
    means = weights @ values / totals
    misfits = (weights * (values - means[:, None]) ** 2).sum(1)
    return Fits(means, 1 / totals, (np.log(weights).sum(1) - np.log(totals) - misfits) / 2)


def pooled(values: Array, errors: Array) -> Pooled:
    """By restricted maximum likelihood, with Hartung and Knapp's interval where that is the wider one."""
    taus = np.r_[0, TAUS]
    best = int(fits(values, errors, taus).log_likelihoods.argmax())
    tau = minimize_scalar(
        lambda tau: -fits(values, errors, np.array([tau])).log_likelihoods[0],
        bounds=(taus[max(best - 1, 0)], taus[min(best + 1, len(TAUS))]),
    ).x
    (mean,), (variance,), _ = fits(values, errors, np.array([tau]))
    misfit = np.sum((values - mean) ** 2 / (errors**2 + tau**2)) / (len(values) - 1)
    half = stdtrit(len(values) - 1, 0.975) * np.sqrt(variance * max(misfit, 1))
    return Pooled(float(mean), float(mean - half), float(mean + half), float(tau**2) if best else 0.0)


def prediction_interval(values: Array, errors: Array, prior: Prior) -> tuple[float, float]:
    """Where `LEVEL` of new domains' observed values will fall.

    It allows for four things: the doubt about τ, that about the mean, the new domain's own deviation, and a
    sampling error like that of one of these domains.
    """
    means, variances, log_likelihoods = fits(values, errors)
    beliefs = softmax(log_likelihoods + prior.log_density())
    deviations = np.sqrt(variances + TAUS**2 + errors[:, None] ** 2)
    reach = 10 * deviations.max()

    def quantile(share: float) -> float:
        def excess(value: float) -> float:
            return float(ndtr((value - means) / deviations).mean(0) @ beliefs) - share

        return float(brentq(excess, values.min() - reach, values.max() + reach))

    return quantile((1 - LEVEL) / 2), quantile((1 + LEVEL) / 2)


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
    if len(known) < FEWEST_DOMAINS or (data.protocol and data.protocol.reserved):
        return found
    *ends, tau2 = pooled(each.values, each.errors)
    mean, *interval = as_scores(metric, np.array(ends)).tolist()
    expected = prediction_interval(each.values, each.errors, PRIORS[metric.name])
    low, high = as_scores(metric, np.array(expected)).tolist()
    # A noisy domain counts little here but fully in the plain mean, which is shown beside this interval.
    low, high = min(low, fmean(known.values())), max(high, fmean(known.values()))
    return found | {
        "pooled": {"score": mean, "interval": interval, "tau2": tau2},
        "expect": {"level": LEVEL, "low": low, "high": high},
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
        rarer = sizes.sum(0) - Groups(subgroup, len(names)).counts(
            data.y[rows], len(data.target.classes)
        ).max(1)
        evidence = np.minimum(evidence, ROWS_FOR_AN_EVENT * rarer)
    found = Estimates.of(metric, over_domains(scores), deviations, evidence)
    intervals = found.intervals().tolist()
    is_scored = weights.ravel()[cells.index_of] > 0
    people = count_people(subgroup, person, len(names))
    scored_people = count_people(subgroup[is_scored], person[is_scored], len(names))
    events = counts_to_show(subgroup, data.y[rows] == data.target.positive, person, len(names))
    return {
        name: {
            "rows": int(sizes[:, place].sum()),
            "events": events[place] if len(data.target.classes) == 2 else None,
            "score": score,
            "interval": None if score is None else intervals[place],
        }
        for place, (name, score) in enumerate(
            zip(names, defined(np.where(scored_people < FEWEST_PEOPLE, np.nan, found.scores)), strict=True)
        )
        if people[place] >= FEWEST_PEOPLE
    }


def random_split_trials(plan: Plan, choice: Choice) -> list[Trial]:
    """Each trains on 80% of every domain. In small data one 20% part is noisy, so all five take turns."""
    parts = plan.splitter.random_parts[: None if plan.cross_validates and plan.budget is None else 1]
    return [Trial(choice.candidate, plan.folds.reserved, 0, part=part) for part in parts]


def random_split_scores(
    plan: Plan, records: Records, entry: Entry | None, metric: Metric
) -> dict[str, float]:
    """The score in each training domain where it is defined. A method is represented by its best trial."""
    if entry is None:
        return {}
    by_method = [[records[trial] for trial in random_split_trials(plan, choice)] for choice in entry.parts]
    if any(run.failed for runs in by_method for run in runs):
        return {}
    by_part = list(zip(*by_method, strict=True))
    if isinstance(entry, Choice) and len(by_part) == 1 and metric == plan.metric and not plan.stages:
        own = by_part[0][0].at(entry.checkpoint).scores[VALIDATION]
        return {name: score.metric for name, score in own.items() if score.metric is not None}
    _, *later = stages_of(plan, records, entry, (plan.folds.reserved, 0))
    parts = [
        Predicted.of(*_outputs(plan, entry, runs), later).part(plan.data.target, metric) for runs in by_part
    ]
    scores = scores_by_domain(plan.data, metric, parts)
    return {name: score for name, score in scores.items() if score is not None}


def _outputs(plan: Plan, entry: Entry, runs: tuple[Record, ...]) -> tuple[Array, Array]:
    """One part's rows and outputs, from a run for each of the entry's methods."""
    part = VALIDATION if plan.cross_validates else VALIDATION_SAMPLE
    kept = [run.outputs_at(choice.checkpoint, part) for choice, run in zip(entry.parts, runs, strict=True)]
    weights = entry.weights if isinstance(entry, Blend) else (1,)  # without any, NumPy fails on no rows
    outputs = np.average([outputs.astype(float) for _, outputs in kept], 0, weights)
    return kept[0][0], outputs
