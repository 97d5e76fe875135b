"""What each row of the table predicted for the test domains, gathered from all the folds."""

from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TypeAlias

import numpy as np
import pandas as pd

from elsewhere.core.metrics import METRICS, Metric
from elsewhere.core.task import decide
from elsewhere.core.types import Array
from elsewhere.study.candidates import RESERVED_NAME
from elsewhere.study.execution.records import Records
from elsewhere.study.folds import Fold
from elsewhere.study.plan import Plan
from elsewhere.study.predictions import Part, Predicted, joined, predictions_at, scores_at, scores_by_domain
from elsewhere.study.selection import Entries, Entry, recommend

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
        folds, task = self.plan.folds.tests, self.plan.data.task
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
                parts = [each.part(plan.data.task, metric) for each in self.of_fold(name, fold, repeat)]
                found = scores_by_domain(plan.data, metric, parts) if parts else {}
                if not parts and metric == plan.metric:
                    found = self._recorded(name, fold, repeat)
                for domain in fold.scored:
                    scores[domain].append(found.get(domain))
        return scores

    def frame(self) -> pd.DataFrame:
        """Every name's predictions, with a line for each scored row of the source."""
        data, classes = self.plan.data, self.plan.data.task.classes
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
