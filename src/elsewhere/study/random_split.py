"""What a random split would have promised: the final settings, scored on unseen rows of the same domains.

It stands beside the held-out scores, so it is measured as they are: in each domain, then the mean. Pooled
rows would earn AUROC from the domains' base rates alone.
"""

import numpy as np

from elsewhere.core.metrics import Metric
from elsewhere.core.types import Array
from elsewhere.study.execution.records import VALIDATION, VALIDATION_SAMPLE, Record, Records
from elsewhere.study.execution.trials import Trial
from elsewhere.study.plan import Plan
from elsewhere.study.predictions import Predicted, scores_by_domain, stages_of
from elsewhere.study.selection import Blend, Choice, Entry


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
        Predicted.of(*_outputs(plan, entry, runs), later).part(plan.data.task, metric) for runs in by_part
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
