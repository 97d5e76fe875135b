"""What a random split would have promised: the final settings, scored on unseen rows of the same domains.

It stands beside the held-out scores, so it is measured as they are: in each domain, then the mean. Pooled
rows would earn AUROC from the domains' base rates alone.
"""

from statistics import fmean

import numpy as np

from elsewhere.data.splits import ONE_IN
from elsewhere.study.execution.records import VALIDATION, CheckpointScores, Record, Records
from elsewhere.study.execution.trials import Trial
from elsewhere.study.plan import Plan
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
    # AUROC ranks rows, and two models' predictions are not on one scale.
    if len(runs) == 1 or plan.metric.name == "auroc":
        return _mean_over_parts([run.at(choice.checkpoint) for run in runs])
    return _over_joined_parts(plan, runs, choice.checkpoint)


def _mean_over_parts(parts: list[CheckpointScores]) -> dict[str, float]:
    found: dict[str, list[float]] = {}
    for part in parts:
        for name, score in part.scores[VALIDATION].items():
            if score.metric is not None:
                found.setdefault(name, []).append(score.metric)
    return {name: fmean(scores) for name, scores in found.items()}


def _over_joined_parts(plan: Plan, runs: list[Record], checkpoint: int) -> dict[str, float]:
    """On a small part alone, R² and the metrics that average over classes would be biased."""
    data, scores = plan.data, {}
    rows, outputs = map(
        np.concatenate, zip(*(run.outputs_at(checkpoint, VALIDATION) for run in runs), strict=True)
    )
    predictions = data.task.predictions(outputs.astype(float))
    for index in np.unique(data.domain[rows]):
        own = data.domain[rows] == index
        scores[data.domains[index]] = plan.metric(data.y[rows[own]], predictions[own], data.task)
    return {name: score for name, score in scores.items() if score is not None}
