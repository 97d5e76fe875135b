"""A study from start to finish: search, choose, refit."""

import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import NamedTuple

import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.progress import bar
from elsewhere.core.types import Json
from elsewhere.model import Model
from elsewhere.study.design.plan import Plan
from elsewhere.study.execution.dispatch import Dispatcher, Job
from elsewhere.study.execution.placement import Executor
from elsewhere.study.execution.run_folder import RunFolder
from elsewhere.study.execution.trials import Trial
from elsewhere.study.final_model import Refitter, on_one_thread
from elsewhere.study.results import new_site
from elsewhere.study.results.diagnostics import diagnose
from elsewhere.study.results.estimates import random_split_trials
from elsewhere.study.results.held_out import HeldOut, trials_frame
from elsewhere.study.results.summarising import summarise, under_other_rules
from elsewhere.study.search.budget import BudgetedSearch
from elsewhere.study.search.inner_predictions import choose
from elsewhere.study.search.selection import Choice, Entries, Entry, recommend

BUDGET_TOLERANCE = 1.2
PACKAGES = ("elsewhere", "torch", "numpy", "pandas", "scikit-learn", "lightgbm")


class Comparison(NamedTuple):
    """What a study gives. `others` are its summaries under the other selection rules."""

    summary: Json
    others: dict[str, Json]
    model: Model | None
    predictions: pd.DataFrame
    trials: pd.DataFrame


def in_its_precision(plan: Plan, folder: RunFolder, executor: Executor) -> Plan:
    """A folder keeps to the precision that it began in, so that a run that changes machines mixes none."""
    if not any(entry.learner.values().get("precision") == "auto" for entry in plan.methods):
        return plan
    folder.remember("precision", precision := folder.recall("precision", None) or executor.precision())
    return replace(plan, precision=precision)


class Runner:
    """`began` is the `time.monotonic` from which a budget counts."""

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        executor: Executor,
        progress: bool,
        began: float,
        keeps_weights: bool = False,
    ) -> None:
        self.plan, self.progress, self.began = plan, progress, began
        self.dispatcher, self.keeps_weights = Dispatcher(plan, folder, executor), keeps_weights
        self.budget: Json | None = None

    def compare(self, findings: list[Json], save: str | None, by: Sequence[pd.Series]) -> Comparison:
        """The model is the recommended one, or `save`. Each of `by` gives every row's subgroup."""
        plan, records = self.plan, self.dispatcher.records
        held_out, recommended = self.test()
        versions = {package: version(package) for package in PACKAGES}
        shared = {"budget": self.budget, "findings": findings, "diagnostics": None, "versions": versions}
        model, of_model = self._final(held_out, recommended, save) if recommended else (None, {"saved": None})
        others = {rule: summary | shared for rule, summary in under_other_rules(plan, records, by).items()}
        summary = summarise(held_out, recommended, by, save) | shared | of_model
        return Comparison(summary, others, model, held_out.frame(), trials_frame(plan, records))

    def _final(self, held_out: HeldOut, recommended: Entry, save: str | None) -> tuple[Model, Json]:
        """The model for all domains, and what the summary says of it."""
        final = held_out.entries[self.plan.folds.reserved, 0]
        if (saved := final[save] if save else recommended) is None:
            records = self.dispatcher.records
            errors = (records[trial].error for trial in records if trial.candidate.name == save)
            cause = next(filter(None, errors), "They diverged: try a lower --set lr=...")
            raise InputError(f"Every trial of {save} failed, so it cannot be saved. {cause}")
        model = self._refit(saved)
        with on_one_thread(saved):
            diagnostics = diagnose(held_out, model, save)
            at_new_sites = new_site.describe(
                held_out.only(save) if save else held_out, saved, model.pipeline.stages
            )
        return model, {"diagnostics": diagnostics, "saved": saved.name, "new_site": at_new_sites}

    def test(self) -> tuple[HeldOut, Entry | None]:
        """Search, and train what the choices are tested by. With the recommended entry, if one is chosen."""
        plan, (entries, recommended) = self.plan, self._search()
        jobs = list(self._refits_for_tests(entries))
        if plan.folds.has_final:
            jobs = [*self._random_split(entries[plan.folds.reserved, 0]), *jobs]
        with bar("Testing", self.progress and bool(jobs)) as tell:
            self.dispatcher.run(sorted(jobs, key=lambda job: job.split), tell)
        held_out = HeldOut(plan, self.dispatcher.records, entries)
        if self.keeps_weights:
            Refitter(plan, self.dispatcher, self.progress).save_tested(held_out)
        return held_out, recommended if plan.folds.has_final else None

    def train_shard(self, number: int, count: int) -> int:
        """Every shard deals the same jobs, and takes its own. Returns how many trials that is."""
        jobs = self.dispatcher.jobs(self.plan.selector.needed(self.plan.entrants))[number - 1 :: count]
        size = sum(len(job.trials) for job in jobs)
        with bar(f"Searching ({size} trials)", self.progress) as tell:
            self.dispatcher.run(jobs, tell)
        return size

    def fit(self) -> Model:
        """The model of the plan's one method, or of its blend."""
        plan, (entries, recommended) = self.plan, self._search()
        if plan.blend:
            return self._refit(entries[plan.folds.reserved, 0][plan.blend] or recommended)
        return self._refit(recommended)

    def _search(self) -> tuple[Entries, Entry]:
        """Run the search, and choose on all domains as each fold does on its own."""
        plan, dispatcher = self.plan, self.dispatcher
        field = plan.entrants
        trials = plan.selector.needed(field)
        count = f"up to {len(trials)}" if plan.budget else len(trials)
        with bar(f"Searching ({count} trials)", self.progress) as tell:
            if plan.budget:
                search = BudgetedSearch(plan, dispatcher, plan.budget, self.began, tell)
                field, self.budget = search.run(), {"seconds": plan.budget, "kept": search.kept}
            else:
                dispatcher.run(dispatcher.jobs(trials), tell)
        dispatcher.prepared_splits.clear()
        entries = choose(plan, dispatcher.records, field)
        # With no final choice to make, any fold's shows that something has trained.
        contests = [(plan.folds.reserved, 0)] if plan.folds.has_final else list(entries)
        recommended = next(filter(None, (recommend(entries[contest].values()) for contest in contests)), None)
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
        plan, model = self.plan, Refitter(self.plan, self.dispatcher, self.progress).model(entry)
        if plan.budget and (spent := time.monotonic() - self.began) > BUDGET_TOLERANCE * plan.budget:
            warnings.warn(
                f"This took {spent:.0f} s, over the budget of {plan.budget:g} s. Every method needs at least "
                "one trial in each fold: try fewer --methods, or --selection training-domain.",
                stacklevel=5,
            )
        return model
