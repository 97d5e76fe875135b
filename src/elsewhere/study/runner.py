"""A study from start to finish: search, choose, refit."""

import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import NamedTuple

import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.progress import bar
from elsewhere.core.seeds import digest
from elsewhere.core.types import Json
from elsewhere.model import Member, Model, Pipeline, load
from elsewhere.study.blending import choose
from elsewhere.study.budget import BudgetedSearch
from elsewhere.study.diagnostics import diagnose
from elsewhere.study.execution.dispatch import Dispatcher
from elsewhere.study.execution.executors import CPU, Executor
from elsewhere.study.execution.records import Merit
from elsewhere.study.execution.stacks import Job
from elsewhere.study.execution.store import MODEL, RunFolder
from elsewhere.study.execution.trials import Trial
from elsewhere.study.held_out import HeldOut
from elsewhere.study.plan import Plan
from elsewhere.study.predictions import stages_of
from elsewhere.study.random_split import random_split_trials
from elsewhere.study.selection import Blend, Choice, Entries, Entry, recommend
from elsewhere.study.summary import describe, summarise, under_other_rules

BUDGET_TOLERANCE = 1.2
PACKAGES = ("elsewhere", "torch", "numpy", "pandas", "scikit-learn", "lightgbm")


class Comparison(NamedTuple):
    """What a study gives. `others` are its summaries under the other selection rules."""

    summary: Json
    others: dict[str, Json]
    model: Model
    predictions: pd.DataFrame


class Runner:
    """`began` is the `time.monotonic` from which a budget counts."""

    def __init__(
        self, plan: Plan, folder: RunFolder, executor: Executor, progress: bool, began: float
    ) -> None:
        self.plan, self.progress, self.began = plan, progress, began
        self.dispatcher = Dispatcher(plan, folder, executor)
        self.budget: Json | None = None

    def compare(self, findings: list[Json], save: str | None, by: Sequence[pd.Series]) -> Comparison:
        """The model is the recommended one, or `save`. Each of `by` gives every row's subgroup."""
        plan, records = self.plan, self.dispatcher.records
        entries, recommended = self._search()
        final = entries[plan.folds.reserved, 0]
        jobs = sorted(
            [*self._random_split(final), *self._refits_for_tests(entries)], key=lambda job: job.split
        )
        with bar("Testing", self.progress and bool(jobs)) as tell:
            self.dispatcher.run(jobs, tell)
        if (saved := final[save] if save else recommended) is None:
            raise InputError(f"Every trial of {save} failed, so it cannot be saved.")
        model, held_out = self._refit(saved), HeldOut(plan, records, entries)
        with ExitStack() as contexts:
            for part in saved.parts:
                contexts.enter_context(part.candidate.learner.computing(1, CPU))
            diagnostics = diagnose(held_out, model.pipeline)
        versions = {package: version(package) for package in PACKAGES}
        shared = {"budget": self.budget, "findings": findings, "diagnostics": None, "versions": versions}
        others = {rule: summary | shared for rule, summary in under_other_rules(plan, records, by).items()}
        summary = (
            summarise(held_out, recommended, by) | shared | {"diagnostics": diagnostics, "saved": saved.name}
        )
        return Comparison(summary, others, model, held_out.frame())

    def fit(self) -> Model:
        """The model of the plan's one method, or of its blend."""
        plan = self.plan
        if plan.blend:
            entries, recommended = self._search()
            return self._refit(entries[plan.folds.reserved, 0][plan.blend] or recommended)
        ((only, *others),) = plan.candidates[0].values()
        if others or plan.last_checkpoint or plan.stages:
            return self._refit(self._search()[1])
        return self._refit(Choice(only, 0, Merit(0, 0), 0))  # there is nothing to choose

    def _search(self) -> tuple[Entries, Entry]:
        """Run the search, and choose on all domains as each fold does on its own."""
        plan, dispatcher = self.plan, self.dispatcher
        field = plan.entrants
        trials = plan.selector.needed(field)
        with bar(f"Searching ({'up to ' * bool(plan.budget)}{len(trials)} trials)", self.progress) as tell:
            if plan.budget:
                search = BudgetedSearch(plan, dispatcher, plan.budget, self.began, tell)
                field, self.budget = search.run(), {"seconds": plan.budget, "kept": search.kept}
            else:
                dispatcher.run(dispatcher.jobs(trials), tell)
        dispatcher.prepared_splits.clear()
        entries = choose(plan, dispatcher.records, field)
        recommended = recommend(entries[plan.folds.reserved, 0].values())
        if recommended is None:
            if error := next((record.error for record in dispatcher.records.values() if record.error), None):
                raise InputError(f"Every trial failed. {error}")
            raise InputError(
                "Every trial diverged. Lower the learning rate or the penalties' weights with --set."
            )
        return entries, recommended

    def _random_split(self, final: dict[str, Entry | None]) -> Iterator[Job]:
        for choice in final.values():
            if isinstance(choice, Choice):
                missing = [
                    t for t in random_split_trials(self.plan, choice) if t not in self.dispatcher.records
                ]
                yield from self.dispatcher.jobs(missing, choice.checkpoint, last=False)

    def _refits_for_tests(self, entries: Entries) -> Iterator[Job]:
        for contest, choices in entries.items():
            if self.plan.refits_for_tests and contest[0] != self.plan.folds.reserved:
                for choice in (each for each in choices.values() if isinstance(each, Choice)):
                    trials = [Trial(member.candidate, *contest, refit=True) for member in choice.members]
                    yield from self.dispatcher.jobs(
                        trials, max(m.checkpoint for m in choice.members), last=False
                    )

    def _refit(self, entry: Entry) -> Model:
        """Train on every row of every domain that is not reserved, up to the chosen checkpoints."""
        plan, reserved = self.plan, self.plan.folds.reserved
        ends = {
            Trial(member.candidate, reserved, 0, refit=True): member.checkpoint for member in entry.members
        }
        about = {
            "method": entry.name,
            **describe(entry),
            **(
                {"parts": {part.name: describe(part) for part in entry.parts}}
                if isinstance(entry, Blend)
                else {}
            ),
            "metric": plan.metric.name,
            "selection": plan.selection,
            "seed": plan.seed,
            "domains": list(plan.folds.training(reserved)),
            "version": version("elsewhere"),
            "key": digest(list(map(plan.key, ends)), plan.encoding.scale),
        }
        _, *later = stages_of(plan, self.dispatcher.records, entry, (reserved, 0))
        if (model := self._stored_model()) and model.about == about:
            return replace(model, pipeline=replace(model.pipeline, stages=(model.pipeline.stages[0], *later)))
        with bar(f"Refitting {entry.name}", self.progress) as tell:
            outcomes = self.dispatcher.refit(ends, tell)
        members = tuple(
            Member(outcome.predictor, member.candidate.learner.form)
            for outcome, member in zip(outcomes, entry.members, strict=True)
            if outcome.predictor
        )
        if not members:
            reason = outcomes[0].records[0].error or "It diverged: try a lower --set lr=..."
            raise InputError(f"{entry.name} failed when refitted on all rows. {reason}")
        stages = entry.ensemble.of_members([outcome.predictor is not None for outcome in outcomes]), *later
        if plan.budget and (spent := time.monotonic() - self.began) > BUDGET_TOLERANCE * plan.budget:
            warnings.warn(
                f"This took {spent:.0f} s, over the budget of {plan.budget:g} s. Every method needs at least "
                "one trial in each fold: try fewer --methods, or --selection training-domain.",
                stacklevel=4,
            )
        preprocessor = plan.splitter.preprocessor(next(iter(ends)).split, plan.seed_of(0))
        return Model(plan.data.schema, Pipeline(preprocessor, members, stages), about)

    def _stored_model(self) -> Model | None:
        encoder = self.plan.problem.encoder
        with suppress(InputError):
            return load(
                self.dispatcher.folder.path / MODEL, encoder=None if isinstance(encoder, str) else encoder
            )
        return None
