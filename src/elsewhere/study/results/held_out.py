"""What each row of the table predicted for the test domains, gathered from all the folds.

Every trial's loss terms and scores, as one tidy frame.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TypeAlias

import numpy as np
import pandas as pd

from elsewhere.core.types import Array
from elsewhere.study.design.folds import LEAVE_ONE_OUT, Fold
from elsewhere.study.design.plan import Plan
from elsewhere.study.execution.trials import MAJOR, VALIDATION, WHOLE, CheckpointScores, Records, Trial
from elsewhere.study.search.candidates import RESERVED_NAME
from elsewhere.study.search.inner_predictions import (
    Part,
    Predicted,
    joined,
    predictions_at,
    scores_at,
    scores_by_domain,
)
from elsewhere.study.search.selection import Entries, Entry, recommend
from elsewhere.targets import decide
from elsewhere.targets.metrics import METRICS, Metric, loss_for

Scores: TypeAlias = dict[str, list[float | None]]  # for each test domain, a score in each repeat


@dataclass(frozen=True)
class HeldOut:
    """Answers for a method's name, or for `recommended`, which is each fold's own choice."""

    plan: Plan
    records: Records
    entries: Entries
    _parts: dict[tuple[str, Fold, int], Predicted | None] = field(default_factory=dict, init=False)

    @property
    def names(self) -> list[str]:
        return [*self.plan.names, RESERVED_NAME]

    def only(self, name: str) -> "HeldOut":
        """Return the same predictions, as if every fold had recommended this method."""
        return replace(self, entries={contest: {name: of[name]} for contest, of in self.entries.items()})

    def entry(self, name: str, fold: Fold, turn: int) -> Entry | None:
        choices = self.entries[fold.held_out, turn]
        return recommend(choices.values()) if name == RESERVED_NAME else choices[name]

    def predictions(self, name: str, metric: Metric | None = None) -> Part | None:
        """The first repeat's rows and predictions, or what a metric is to score. A failed fold has none."""
        folds, task = self.plan.folds.tests, self.plan.data.target
        parts = [each.part(task, metric) for fold in folds for each in self.of_fold(name, fold, 0)]
        return joined(parts) if parts else None

    def decisions(self, name: str) -> Array:
        """The class that was predicted for each row of `predictions`, by its own fold's threshold."""
        part = self.predictions(name, METRICS["accuracy"])
        return decide(part[1]) if part else np.zeros(0, int)

    def scores(self, name: str, metric: Metric) -> Scores:
        plan = self.plan
        scores: Scores = {domain: [] for domain in plan.folds.scored}
        for repeat in range(plan.repeats):
            for fold in plan.folds.tests:
                parts = [each.part(plan.data.target, metric) for each in self.of_fold(name, fold, repeat)]
                found = scores_by_domain(plan.data, metric, parts) if parts else {}
                if not parts and metric == plan.metric:
                    found = self._recorded(name, fold, repeat)
                for domain in fold.scored:
                    scores[domain].append(found.get(domain))
        return scores

    def frame(self) -> pd.DataFrame:
        """Every name's predictions, with a line for each scored row of the source."""
        data, classes = self.plan.data, self.plan.data.target.classes
        found = {name: part for name in self.names if (part := self.predictions(name))}
        nothing = np.zeros(0, int), np.zeros((0, len(classes)) if classes else 0)
        rows, predictions = map(np.concatenate, zip(nothing, *found.values(), strict=True))
        sizes = {name: len(own) for name, (own, _) in found.items()}
        del found  # a second copy of every prediction
        labels = pd.Series(classes).array
        columns = {
            "row": data.row_numbers[rows],
            "domain": pd.Series(data.domains).array[data.domain[rows]],
            "method": pd.Series(list(sizes), dtype=str).array.repeat(list(sizes.values())),
            "target": labels[data.y[rows]] if classes else data.y[rows],
            "prediction": labels[np.concatenate([rows[:0], *map(self.decisions, sizes)])]
            if classes
            else predictions,
            **{f"probability_{label}": predictions[:, place] for place, label in enumerate(classes)},
        }
        return pd.DataFrame(columns, copy=False)

    def of_fold(self, name: str, fold: Fold, repeat: int) -> list[Predicted]:
        """A part from each pass, or none if one is lacking."""
        parts = []
        for turn in self.plan.turns(repeat):
            entry = self.entry(name, fold, turn)
            if entry is None or not self.plan.keeps_predictions:
                return []
            if (key := (entry.name, fold, turn)) not in self._parts:
                self._parts[key] = predictions_at(self.plan, self.records, entry, fold, turn)
            if (part := self._parts[key]) is None:
                return []
            parts.append(part)
        return parts

    def _recorded(self, name: str, fold: Fold, repeat: int) -> dict[str, float | None]:
        """Without predictions, the mean of what the passes scored."""
        entries = {turn: self.entry(name, fold, turn) for turn in self.plan.turns(repeat)}
        if not all(entries.values()):
            return {}
        passes = [scores_at(self.plan, self.records, entry, fold, turn) for turn, entry in entries.items()]
        known = {domain: [s for of in passes if (s := of[domain]) is not None] for domain in fold.scored}
        return {domain: fmean(scores) for domain, scores in known.items() if scores}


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
        for place, quantity in enumerate(dict.fromkeys([plan.metric.name, loss_for(plan.data.target).name])):
            values = {domain: score[place] for domain, score in scores.items()}
            if len(values) > MOST_DOMAINS:
                values = {
                    "mean": fmean([value for value in values.values() if value is not None] or [float("nan")])
                }
            yield from ((label, domain, quantity, value) for domain, value in values.items())
