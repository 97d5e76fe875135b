"""What a random split would have promised: the final settings, scored on unseen rows of the same domains.

It stands beside the held-out scores, so it is measured as they are: in each domain, then the mean. Pooled
rows would earn AUROC from the domains' base rates alone.
"""

from statistics import fmean

import numpy as np

from elsewhere.data.splits import ONE_IN, split
from elsewhere.study.ensembles import combined
from elsewhere.study.execution.records import VALIDATION, CheckpointScores, Records
from elsewhere.study.plan import Plan, Trial
from elsewhere.study.selection import Choice


def random_split_trials(plan: Plan, choice: Choice) -> list[Trial]:
    """Each trains on 80% of every domain. In small data one 20% part is noisy, so all five take turns."""
    parts = ONE_IN if plan.cross_validates and plan.budget is None else 1
    return [Trial(choice.candidate, plan.folds.reserved, 0, part=part) for part in range(parts)]


def random_split_scores(plan: Plan, records: Records, choice: Choice | None) -> dict[str, float]:
    """The score in each training domain where it is defined."""
    if choice is None:
        return {}
    runs = [records[trial] for trial in random_split_trials(plan, choice)]
    if any(run.failed for run in runs):
        return {}
    readings = [run.at(choice.checkpoint) for run in runs]
    # AUROC ranks rows, and two models' predictions are not on one scale.
    if len(readings) == 1 or plan.metric.name == "auroc":
        return _mean_over_parts(readings)
    return _over_joined_parts(plan, readings)


def _mean_over_parts(readings: list[CheckpointScores]) -> dict[str, float]:
    found: dict[str, list[float]] = {}
    for reading in readings:
        for name, score in reading.scores[VALIDATION].items():
            if score.metric is not None:
                found.setdefault(name, []).append(score.metric)
    return {name: fmean(scores) for name, scores in found.items()}


def _over_joined_parts(plan: Plan, readings: list[CheckpointScores]) -> dict[str, float]:
    """On a small part alone, R² and the metrics that average over classes would be biased."""
    data, domains = plan.data, plan.folds.training(plan.folds.reserved)
    trained_on = data.rows_of(domains)
    rows = np.concatenate([split(data, trained_on, plan.seed_of(0), part)[1] for part in range(ONE_IN)])
    scores = {}
    for name in domains:
        parts = [r.predictions[name] for r in readings if r.predictions and name in r.predictions]
        if parts:
            y = data.y[rows[data.domain[rows] == data.domains.index(name)]]
            scores[name] = plan.metric(
                y, np.concatenate([combined([p], data.task) for p in parts]), data.task
            )
    return {name: score for name, score in scores.items() if score is not None}
