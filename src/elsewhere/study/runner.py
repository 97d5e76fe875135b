"""A study from start to finish: search, choose, refit."""

import time
import warnings
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version

from elsewhere.core.errors import InputError
from elsewhere.core.progress import bar
from elsewhere.core.seeds import digest
from elsewhere.core.types import Json
from elsewhere.model import Member, Model, Pipeline, load
from elsewhere.study.budget import BudgetedSearch
from elsewhere.study.diagnostics import diagnose
from elsewhere.study.execution.dispatch import Dispatcher
from elsewhere.study.execution.executors import CPU, Executor
from elsewhere.study.execution.records import Merit
from elsewhere.study.execution.store import MODEL, RunFolder
from elsewhere.study.execution.trials import Trial
from elsewhere.study.plan import Plan
from elsewhere.study.predictions import stages_of
from elsewhere.study.random_split import random_split_trials
from elsewhere.study.selection import Choice, Choices, recommend
from elsewhere.study.summary import describe, summarise, under_other_rules

BUDGET_TOLERANCE = 1.2
PACKAGES = ("elsewhere", "torch", "numpy", "pandas", "scikit-learn", "lightgbm")


class Runner:
    """`began` is the `time.monotonic` from which a budget counts."""

    def __init__(
        self, plan: Plan, folder: RunFolder, executor: Executor, progress: bool, began: float
    ) -> None:
        self.plan, self.progress, self.began = plan, progress, began
        self.dispatcher = Dispatcher(plan, folder, executor)
        self.budget: Json | None = None

    def compare(self, findings: list[Json]) -> tuple[Json, dict[str, Json], Model]:
        """The summary, those under the other selection rules, and the recommended model."""
        plan, dispatcher = self.plan, self.dispatcher
        choices, recommended = self._search()
        jobs = []
        for choice in filter(None, choices[plan.folds.reserved, 0].values()):
            missing = [
                trial for trial in random_split_trials(plan, choice) if trial not in dispatcher.records
            ]
            jobs += dispatcher.jobs(missing, choice.checkpoint, last=False)
        with bar("Random split", self.progress and bool(jobs)) as tell:
            dispatcher.run(sorted(jobs, key=lambda job: job.split), tell)
        model, records = self._refit(recommended), dispatcher.records
        with recommended.candidate.learner.computing(1, CPU):
            diagnostics = diagnose(plan, records, choices, model.pipeline)
        versions = {package: version(package) for package in PACKAGES}
        shared = {"budget": self.budget, "findings": findings, "diagnostics": None, "versions": versions}
        others = {rule: summary | shared for rule, summary in under_other_rules(plan, records).items()}
        return (
            summarise(plan, records, choices, recommended) | shared | {"diagnostics": diagnostics},
            others,
            model,
        )

    def fit(self) -> Model:
        plan = self.plan
        ((only, *others),) = plan.candidates[0].values()
        if others or plan.last_checkpoint or plan.stages:
            return self._refit(self._search()[1])
        return self._refit(Choice(only, 0, Merit(0, 0), 0))  # there is nothing to choose

    def _search(self) -> tuple[Choices, Choice]:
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
        choices = plan.selector.choose_all(dispatcher.records, field)
        recommended = recommend(choices[plan.folds.reserved, 0].values())
        if recommended is None:
            raise InputError(
                "Every trial diverged. Lower the learning rate or the penalties' weights with --set."
            )
        return choices, recommended

    def _refit(self, choice: Choice) -> Model:
        """Train on every row of every domain that is not reserved, up to the chosen checkpoint."""
        plan, name = self.plan, choice.candidate.name
        trial = Trial(choice.candidate, plan.folds.reserved, 0, refit=True)
        about = {
            "method": name,
            **describe(choice),
            "metric": plan.metric.name,
            "selection": plan.selection,
            "seed": plan.seed,
            "domains": list(plan.folds.training(plan.folds.reserved)),
            "version": version("elsewhere"),
            "key": digest(plan.key(trial), plan.encoding.scale),
        }
        stages = stages_of(plan, self.dispatcher.records, choice, (plan.folds.reserved, 0))
        if (model := self._stored_model()) and model.about == about:
            return replace(model, pipeline=replace(model.pipeline, stages=stages))
        ends = {replace(trial, candidate=member.candidate): member.checkpoint for member in choice.members}
        with bar(f"Refitting {name}", self.progress) as tell:
            predictors = self.dispatcher.refit(ends, tell)
        if predictors[0] is None:
            raise InputError(f"{name} diverged when refitted on all rows. Try a lower --set lr=...")
        members = tuple(
            Member(predictor, member.candidate.learner.takes)
            for predictor, member in zip(predictors, choice.members, strict=True)
            if predictor is not None
        )
        if plan.budget and (spent := time.monotonic() - self.began) > BUDGET_TOLERANCE * plan.budget:
            warnings.warn(
                f"This took {spent:.0f} s, over the budget of {plan.budget:g} s. Every method needs at least "
                "one trial in each fold: try fewer --methods, or --selection training-domain.",
                stacklevel=4,
            )
        preprocessor = plan.splitter.preprocessor(trial.split, plan.seed_of(0))
        return Model(plan.data.schema, Pipeline(preprocessor, members, stages), about)

    def _stored_model(self) -> Model | None:
        encoder = self.plan.problem.encoder
        with suppress(InputError):
            return load(
                self.dispatcher.folder.path / MODEL, encoder=None if isinstance(encoder, str) else encoder
            )
        return None
