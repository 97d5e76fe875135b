"""The model that is saved: a choice trained on all rows, with its stages and the profile of its sites."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import product
from pathlib import Path
from urllib.parse import quote

from elsewhere.core.errors import InputError
from elsewhere.core.progress import bar
from elsewhere.core.seeds import digest
from elsewhere.core.types import Json
from elsewhere.model import Member, Model, Pipeline, load
from elsewhere.model.stages import Threshold, apply_stages, find_stage
from elsewhere.study.design.plan import Plan
from elsewhere.study.execution.dispatch import Dispatcher
from elsewhere.study.execution.placement import CPU
from elsewhere.study.execution.run_folder import MODEL, WEIGHTS
from elsewhere.study.execution.trials import Trial
from elsewhere.study.execution.units import Outcome
from elsewhere.study.results.held_out import HeldOut
from elsewhere.study.results.sites import profile_of
from elsewhere.study.results.summarising import describe
from elsewhere.study.search.inner_predictions import (
    all_stages,
    final_predictions,
    stages_of,
    trials_for_stages,
)
from elsewhere.study.search.selection import Blend, Entry


@dataclass(frozen=True)
class Refitter:
    """Makes a model of an entry of the search. What the run folder has already is not trained again."""

    plan: Plan
    dispatcher: Dispatcher
    progress: bool

    def model(self, entry: Entry) -> Model:
        """Train on every row of every domain that is not reserved, up to the chosen checkpoints."""
        plan, reserved = self.plan, self.plan.folds.reserved
        ends = {
            Trial(member.candidate, reserved, 0, refit=True): member.checkpoint for member in entry.members
        }
        about, stored = self._about(entry, ends), self._stored_model(self.dispatcher.folder.path / MODEL)
        trained = stored.pipeline if stored and stored.about == about else self._train(entry, ends)
        return self._with_stages(entry, Model(plan.data.schema, trained, about))

    def save_tested(self, held_out: HeldOut) -> None:
        """Write the model behind each score. Only scores were kept, so each chosen trial trains once more."""
        plan, folder = self.plan, self.dispatcher.folder.path / WEIGHTS
        for entry, fold, turn in product(plan.methods, plan.folds.tests, range(len(plan.candidates))):
            if (choice := held_out.entry(entry.name, fold, turn)) is None:
                continue
            contest = (fold.held_out, turn)
            place = folder / quote(f"{entry.name}_{fold.scored[0]}_{turn}", safe=" +")
            ends = {Trial(m.candidate, *contest, plan.refits_for_tests): m.checkpoint for m in choice.members}
            about = self._about(choice, ends)
            if (stored := self._stored_model(place)) is None or stored.about != about:
                pipeline = self._train(choice, ends)
                stages = (pipeline.stages[0], *stages_of(plan, held_out.records, choice, contest)[1:])
                Model(plan.data.schema, replace(pipeline, stages=stages), about).write(place, replace=True)

    def _about(self, entry: Entry, ends: dict[Trial, int]) -> Json:
        plan = self.plan
        parts = (
            {"parts": {part.name: describe(part) for part in entry.parts}} if isinstance(entry, Blend) else {}
        )
        return {
            "method": entry.name,
            **describe(entry),
            **parts,
            "metric": plan.metric.name,
            "metric_is_named": plan.metric.decides,
            "selection": plan.selection,
            "seed": plan.seed,
            "domains": list(plan.folds.training(next(iter(ends)).held_out)),
            "version": version("elsewhere"),
            "key": digest(list(map(plan.key, ends)), plan.encoding.scale),
        }

    def _train(self, entry: Entry, ends: dict[Trial, int]) -> Pipeline:
        plan = self.plan
        with bar(f"Refitting {entry.name}", self.progress) as tell:
            outcomes = self.dispatcher.refit(ends, tell)
        members = tuple(
            Member(outcome.predictor, member.candidate.learner.form, member.candidate.view)
            for outcome, member in zip(outcomes, entry.members, strict=True)
            if outcome.predictor
        )
        if not members:
            reason = outcomes[0].records[0].error or "It diverged: try a lower --set lr=..."
            raise InputError(f"{entry.name} failed when refitted on all rows. {reason}")
        if self.progress and (note := _about_emphasis(outcomes[0])):
            print(note, file=sys.stderr)
        ensemble = entry.ensemble.of_members([outcome.predictor is not None for outcome in outcomes])
        split = next(iter(ends)).split
        preprocessor = plan.splitter.preprocessor(split, plan.seed_of(split.repeat))
        return Pipeline(preprocessor.for_views([member.view for member in members]), members, (ensemble,))

    def _with_stages(self, entry: Entry, model: Model) -> Model:
        """Add all that follows training: the stages after the ensemble, and the profile of the sites."""
        plan, pipeline = self.plan, model.pipeline
        last = max(member.checkpoint for member in entry.members)
        jobs = [
            job
            for trials in trials_for_stages(plan, entry)
            for job in self.dispatcher.jobs(trials, last, last=False)
        ]
        with bar("Holding out each domain", self.progress and bool(jobs)) as tell:
            self.dispatcher.run(jobs, tell)
        with on_one_thread(entry):
            inner = final_predictions(plan, self.dispatcher.records, entry)
            stages = all_stages(plan, entry, inner, pipeline.preprocessor)
            pipeline = replace(pipeline, stages=(pipeline.stages[0], *stages[1:]))
            predictions = plan.data.target.predictions(apply_stages(stages, inner.outputs))
            profile = profile_of(plan, pipeline, inner.rows, predictions)
        if (threshold := find_stage(stages, Threshold)) and threshold.shortfall:
            warnings.warn(threshold.shortfall, stacklevel=6)
        return replace(model, pipeline=pipeline, profile=profile)

    def _stored_model(self, folder: Path) -> Model | None:
        encoders = self.plan.encoding.encoders
        with suppress(InputError):
            return load(
                folder, encoder=encoders.own if isinstance(encoders.network, str) else encoders.network
            )
        return None


def _about_emphasis(outcome: Outcome) -> str | None:
    """Return a line on what the check of the shortcut has decided for a refit, if there was a check."""
    terms = [scores.terms for scores in outcome.records[0].checkpoints]
    if not terms or "emphasised" not in terms[0]:
        return None
    if terms[0]["emphasised"]:
        return "Emphasis is on: the easiest cue in the images looks like a shortcut, and is cancelled."
    return "Emphasis is off: the training rows show no shortcut that another cue could replace."


@contextmanager
def on_one_thread(entry: Entry) -> Iterator[None]:
    """So that what is computed from a model does not depend on the machine's cores."""
    with ExitStack() as contexts:
        for part in entry.parts:
            contexts.enter_context(part.candidate.learner.computing(1, CPU))
        yield
