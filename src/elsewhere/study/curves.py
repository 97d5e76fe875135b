"""Every trial's loss terms and scores, as one tidy frame."""

from collections.abc import Iterator
from statistics import fmean

import pandas as pd

from elsewhere.core.metrics import loss_for
from elsewhere.study.execution.records import MAJOR, VALIDATION, WHOLE, CheckpointScores, Records
from elsewhere.study.execution.trials import Trial
from elsewhere.study.folds import LEAVE_ONE_OUT
from elsewhere.study.plan import Plan

COLUMNS = ["method", "trial", "repeat", "held_out", "step", "part", "domain", "quantity", "value"]
TRAINING, INNER, TEST = "training", "inner", "test, not for selection"
MOST_DOMAINS = 20  # of a part, beyond which only their mean is given


def trials_frame(plan: Plan, records: Records) -> pd.DataFrame:
    """A line for each number. The settings that were searched follow, each as `setting.<name>`."""
    searched = {entry.name: list(entry.learner.searches()) for entry in plan.methods}
    trials = [trial for trial in plan.selector.needed(plan.entrants) if trial in records]
    lines = [
        (place, scores.step, *line)
        for place, trial in enumerate(trials)
        for scores in records[trial].checkpoints
        for line in _lines(plan, trial, scores)
    ]
    about = pd.DataFrame(
        {"method": c.name, "trial": c.number, "repeat": trial.repeat, "held_out": ", ".join(trial.held_out)}
        | {f"setting.{name}": c.learner.values()[name] for name in searched[c.name]}
        for trial in trials
        for c in [trial.candidate]
    )
    about = about.apply(lambda column: column.astype("string") if column.dtype == object else column)
    frame = pd.DataFrame(lines, columns=["place", *COLUMNS[4:]]).join(about, on="place")
    return frame[[*COLUMNS, *about.columns[4:]]].astype({"value": float})


def _lines(
    plan: Plan, trial: Trial, found: CheckpointScores
) -> Iterator[tuple[str, str | None, str, float | None]]:
    yield from ((TRAINING, None, name, value) for name, value in found.terms.items())
    parts = {VALIDATION: VALIDATION}
    if not any(fold.held_out == trial.held_out for fold in plan.folds.tests):
        parts |= {INNER: MAJOR} if plan.selection == LEAVE_ONE_OUT else {}
    elif plan.test_curves:
        parts[TEST] = MAJOR if plan.data.protocol else WHOLE
    for label, part in parts.items():
        scores = found.scores.get(part, {})
        for place, quantity in enumerate(dict.fromkeys([plan.metric.name, loss_for(plan.data.task).name])):
            values = {domain: score[place] for domain, score in scores.items()}
            if len(values) > MOST_DOMAINS:
                values = {
                    "mean": fmean([value for value in values.values() if value is not None] or [float("nan")])
                }
            yield from ((label, domain, quantity, value) for domain, value in values.items())
