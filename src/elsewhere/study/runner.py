"""A study from start to finish: search, choose, test, and refit on all domains."""

import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import pandas as pd
from msgspec import structs

from elsewhere.core.errors import InputError
from elsewhere.core.finding import Finding
from elsewhere.core.phrasing import option
from elsewhere.core.progress import bar
from elsewhere.model import Model
from elsewhere.study.design.folds import TRAINING_DOMAIN
from elsewhere.study.execution.dispatch import Dispatcher, Job
from elsewhere.study.execution.executors import Executor
from elsewhere.study.execution.run_folder import RunFolder
from elsewhere.study.execution.trials import Trial
from elsewhere.study.final_model import Refitter, advice_on_diverging, on_one_thread
from elsewhere.study.results.diagnostics import trials_frame
from elsewhere.study.results.held_out import HeldOut, random_split_trials
from elsewhere.study.results.summarising import (
    summaries_under_other_rules,
    summary_of,
    with_its_promise,
    with_saved_model,
)
from elsewhere.study.results.summary import BudgetUse, Summary
from elsewhere.study.search.budget import BudgetedSearch
from elsewhere.study.search.dropping import Dropping
from elsewhere.study.search.inner_predictions import choose, choose_across_domains
from elsewhere.study.search.plan import Plan
from elsewhere.study.search.selection import Blend, Choice, Entries, Entry, recommend
from elsewhere.study.search.workload import PlannedWork

BUDGET_TOLERANCE = 1.2  # a study that takes more times its budget than this warns
FAR_WORSE = 1.25  # a ratio of losses at held-out domains


class StudyResults(NamedTuple):
    """What a comparison gives. `others` has its summaries under the other selection rules."""

    summary: Summary
    others: dict[str, Summary]
    model: Model | None
    predictions: pd.DataFrame
    trials: pd.DataFrame


class Runner:
    """Carries out a plan: `compare`, `fit` or `train_shard`. Trials that the folder has do not run again.

    Args:
        plan: what to train.
        folder: where the trials are kept.
        executor: where they run.
        began: the `time.monotonic` from which a budget counts. By default, now.
    """

    def __init__(self, plan: Plan, folder: RunFolder, executor: Executor, began: float | None = None) -> None:
        self.plan = _in_its_precision(plan, folder, executor)
        self._dispatcher = Dispatcher(PlannedWork(self.plan), folder, executor)
        self._progress = plan.options.progress
        self._refitter = Refitter(self.plan, self._dispatcher, self._progress)
        self._began = time.monotonic() if began is None else began
        self._budget: BudgetUse | None = None
        self._chose_across_domains = False

    def compare(self, findings: list[Finding], by: Sequence[pd.Series]) -> StudyResults:
        """Search, test and refit, and return all the results.

        Args:
            findings: what the checks of the data have found, for the summary.
            by: columns that give every row's subgroup.
        """
        plan, records = self.plan, self._dispatcher.records
        held_out, recommended = self.test()
        saved = self._to_save(held_out, recommended) if recommended else None
        model = self._refit(saved) if saved else None  # before the summary, which counts its failures too
        summary = summary_of(held_out, recommended, by, findings, self._budget)
        summary = structs.replace(summary, chosen_across_domains=self._chose_across_domains)
        if saved and model:
            with on_one_thread(saved):
                summary = with_saved_model(summary, held_out, saved, model)
            model = with_its_promise(model, summary)
        is_stored = plan.options.out is not None  # only a run folder has a place for the other summaries
        others = summaries_under_other_rules(plan, records, by, findings) if is_stored else {}
        return StudyResults(summary, others, model, held_out.frame(), trials_frame(plan, records))

    def test(self) -> tuple[HeldOut, Entry | None]:
        """Search and test. Return the held-out results, and the recommended entry if a model is wanted."""
        plan, (entries, recommended) = self.plan, self._search()
        jobs = [*self._random_split(entries), *self._refits_for_tests(entries)]
        with bar("Testing", self._progress and bool(jobs)) as tell:
            self._dispatcher.run(sorted(jobs, key=lambda job: job.split), tell)
        held_out = HeldOut(plan, self._dispatcher.records, entries)
        if plan.options.keep_weights:
            self._refitter.save_tested(held_out)
        return held_out, recommended if plan.folds.has_final else None

    def fit(self) -> Model:
        """Search, and return the model of the plan's one method or of its blend, trained on all domains."""
        plan, (entries, recommended) = self.plan, self._search()
        blend = entries[plan.folds.reserved, 0][plan.blend] if plan.blend else None
        return self._refit(blend or recommended)

    def train_shard(self, number: int, count: int) -> int:
        """Train one shard of the search, and return its number of trials.

        Shards deal the jobs alike. None sees the others' scores, so they also train the trials that the merge
        will drop.
        """
        self._embed()
        jobs = self._dispatcher.jobs(self.plan.selector.needed(self.plan.entrants))[number - 1 :: count]
        size = sum(len(job.trials) for job in jobs)
        with bar(f"Searching ({_trials(size)})", self._progress) as tell:
            self._dispatcher.run(jobs, tell)
        return size

    def _embed(self) -> None:
        """Take the featurizers' slow step, whose time no budget counts."""
        options, began = self.plan.options, time.monotonic()
        # With Ray, the device that was asked for is the cluster's and not this machine's.
        self.plan.splitter.embed("auto" if options.ray else str(options.device), self._progress)
        self._began += time.monotonic() - began

    def _search(self) -> tuple[Entries, Entry]:
        """Run the search. Return every contest's entries, and the entry recommended for all domains."""
        self._embed()
        plan, dispatcher, seconds = self.plan, self._dispatcher, self.plan.options.seconds
        dropping, count = Dropping(plan), len(plan.selector.needed(plan.entrants))
        at_most = "up to " if seconds or dropping.kept else ""
        with bar(f"Searching ({at_most}{_trials(count)})", self._progress) as tell:
            if seconds:
                search = BudgetedSearch(plan, dispatcher, seconds, self._began, tell)
                field, self._budget = search.run(), BudgetUse(seconds, search.kept)
            else:
                field = dropping.search(dispatcher, tell)
        dispatcher.prepared_splits.clear()
        entries = choose(plan, dispatcher.records, field)
        # With no final choice to make, any fold's choice shows that something has trained.
        for contest in [(plan.folds.reserved, 0)] if plan.folds.has_final else entries:
            if recommended := recommend(entries[contest].values()):
                return entries, self._across_domains(entries[contest], recommended)
        if error := self._first_error():
            raise InputError(f"Every trial failed. {error}")
        raise InputError(f"Every trial diverged. {advice_on_diverging()}")

    def _across_domains(self, final: dict[str, Entry | None], recommended: Entry) -> Entry:
        """Return the entry to recommend, and update the `final` entries if held-out domains overrule them.

        So few domains are a noisy judge, so they overrule only a choice that fails badly there. They never
        decide for a constant, which could win by their base rates alone.
        """
        if not self.plan.checks_across_domains or all(part.is_constant for part in recommended.parts):
            return recommended
        choices = [entry for entry in final.values() if isinstance(entry, Choice) and not entry.is_constant]
        self._refitter.hold_out_each_domain(choices)
        judged = choose_across_domains(self.plan, self._dispatcher.records, choices)
        if not (judged and _fails_badly(recommended, judged)):
            return recommended
        final |= judged
        self._chose_across_domains = True
        return recommend(judged.values()) or recommended

    def _random_split(self, entries: Entries) -> Iterator[Job]:
        """Yield the jobs that score each method's final choice on random rows of its training domains."""
        final = entries[self.plan.folds.reserved, 0] if self.plan.folds.has_final else {}
        for choice in final.values():
            if isinstance(choice, Choice):
                trials = random_split_trials(self.plan, choice)
                missing = [trial for trial in trials if trial not in self._dispatcher.records]
                yield from self._dispatcher.jobs(missing, choice.checkpoint, last=False)

    def _refits_for_tests(self, entries: Entries) -> Iterator[Job]:
        """Yield the jobs that train each fold's choices again, on all the fold's training rows."""
        for (held_out, turn), choices in entries.items():
            if self.plan.economy.refits_for_tests and held_out != self.plan.folds.reserved:
                for choice in (each for each in choices.values() if isinstance(each, Choice)):
                    trials = [Trial(each.candidate, held_out, turn, refit=True) for each in choice.members]
                    until = max(each.checkpoint for each in choice.members)
                    yield from self._dispatcher.jobs(trials, until, last=False)

    def _to_save(self, held_out: HeldOut, recommended: Entry) -> Entry:
        """Return the entry whose model is saved: the method that the user named, or the recommended entry."""
        save = self.plan.options.save
        saved = held_out.entries[self.plan.folds.reserved, 0][save] if save else recommended
        if saved is None:
            cause = self._first_error(save) or f"They diverged. {advice_on_diverging()}"
            raise InputError(f"Every trial of {save} failed, so it cannot be saved. {cause}")
        return saved

    def _refit(self, entry: Entry) -> Model:
        """Return an entry's model for all domains. This ends the training, so warn of an overrun budget."""
        model, seconds = self._refitter.model(entry), self.plan.options.seconds
        if seconds and (spent := time.monotonic() - self._began) > BUDGET_TOLERANCE * seconds:
            warnings.warn(
                f"This took {spent:.0f} s, over the budget of {seconds:g} s. Every method needs at least one "
                f"trial in each fold: try fewer methods, or {option('selection', TRAINING_DOMAIN)}.",
                stacklevel=4,
            )
        return model

    def _first_error(self, method: str | None = None) -> str | None:
        """Return the first error that a trial of this method has raised, or that any trial has."""
        records = self._dispatcher.records
        errors = (records[trial].error for trial in records if method in (None, trial.candidate.name))
        return next(filter(None, errors), None)


def _fails_badly(entry: Entry, judged: dict[str, Entry]) -> bool:
    """Return whether the mean loss of an entry's methods is far above the best method's, as `judged`."""
    losses = {name: -each.merit.loss for name, each in judged.items() if isinstance(each, Choice)}
    weights = entry.weights if isinstance(entry, Blend) else None
    return fmean([losses[part.name] for part in entry.parts], weights) > FAR_WORSE * min(losses.values())


def _trials(count: int) -> str:
    return "1 trial" if count == 1 else f"{count} trials"


def _in_its_precision(plan: Plan, folder: RunFolder, executor: Executor) -> Plan:
    """Return the plan in the precision that its folder began in, so that changing machines mixes none."""
    if not any(entry.learner.values().get("precision") == "auto" for entry in plan.methods):
        return plan
    folder.remember("precision", precision := folder.recall("precision", None) or executor.precision())
    return replace(plan, precision=precision)
