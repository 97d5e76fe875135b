"""A study from start to finish: search, choose, refit."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

from elsewhere.core.errors import InputError
from elsewhere.core.types import Json
from elsewhere.model import Model
from elsewhere.study.plan import Plan, Trial
from elsewhere.study.progress import gauges
from elsewhere.study.records import Record
from elsewhere.study.selection import Choice, choose_each, needed, recommend
from elsewhere.study.store import RunFolder
from elsewhere.study.summary import describe, random_split_trial, summarise
from elsewhere.study.trials import refit
from elsewhere.study.workers import Workers, stacks


@dataclass
class Runner:
    plan: Plan
    workers: Workers
    folder: RunFolder | None = None
    records: dict[Trial, Record] = field(default_factory=dict)

    def compare(self) -> tuple[Json, Model]:
        final, recommended = self._search()
        self._run(
            [random_split_trial(self.plan, choice) for choice in final.values() if choice], "Random split"
        )
        return summarise(self.plan, self.records, final, recommended), self._refit(recommended)

    def fit(self) -> Model:
        return self._refit(self._search()[1])

    def _search(self) -> tuple[dict[str, Choice | None], Choice]:
        """Run the search, and choose on all domains as each fold does on its own."""
        if self.workers.progress:
            print(self.plan.data.overview(), file=sys.stderr)
        self._run(needed(self.plan), "Searching")
        final = choose_each(self.plan, self.records, self.plan.folds.reserved, repeat=0)
        recommended = recommend(final.values())
        if recommended is None:
            raise InputError(
                "Every trial diverged. Lower the learning rate or the penalties' weights with --set."
            )
        return final, recommended

    def _run(self, trials: Sequence[Trial], title: str) -> None:
        waiting = []
        for stack in stacks(self.plan, [trial for trial in trials if trial not in self.records]):
            stored = {trial: record for trial in stack if self.folder and (record := self.folder.read(trial))}
            if len(stored) == len(stack):
                self.records |= stored
            else:
                waiting.append(stack)  # all of it, to round as an uninterrupted run would
        for trial, record in self.workers.run(self.plan, waiting, title):
            self.records[trial] = record
            if self.folder:
                self.folder.write(trial, record)

    def _refit(self, choice: Choice) -> Model:
        plan, name = self.plan, choice.candidate.name
        with gauges(f"Refitting {name}", [1], self.workers.progress) as (tell,):
            preprocessor, predictor = refit(
                plan, choice.candidate, choice.checkpoint, self.workers.device, tell
            )
        about = {
            "method": name,
            **describe(choice),
            "metric": plan.metric.name,
            "selection": plan.selection,
            "seed": plan.seed,
            "domains": list(plan.folds.training(plan.folds.reserved)),
            "version": version("elsewhere"),
        }
        return Model(plan.data.schema, preprocessor, predictor, about)
