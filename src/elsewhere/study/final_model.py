"""The model that is saved: a choice trained on all rows, with its stages and the profile of its sites."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version

from elsewhere.core.errors import InputError
from elsewhere.core.metrics import places_by_group
from elsewhere.core.progress import bar
from elsewhere.core.seeds import digest
from elsewhere.core.types import Array
from elsewhere.model import Member, Model, Pipeline, load
from elsewhere.monitoring.profile import Profile
from elsewhere.stages import Threshold, apply_stages, find_stage
from elsewhere.study.diagnostics.effects import Effects
from elsewhere.study.execution.dispatch import Dispatcher
from elsewhere.study.execution.executors import CPU
from elsewhere.study.execution.store import MODEL
from elsewhere.study.execution.trials import Trial
from elsewhere.study.plan import Plan
from elsewhere.study.predictions import all_stages, final_predictions, trials_for_stages
from elsewhere.study.selection import Blend, Entry
from elsewhere.study.summary import describe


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
        stored = self._stored_model()
        trained = stored.pipeline if stored and stored.about == about else self._train(entry, ends)
        return self._with_stages(entry, Model(plan.data.schema, trained, about))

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
        ensemble = entry.ensemble.of_members([outcome.predictor is not None for outcome in outcomes])
        preprocessor = plan.splitter.preprocessor(next(iter(ends)).split, plan.seed_of(0))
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
            predictions = plan.data.task.predictions(apply_stages(stages, inner.outputs))
            profile = _profile(plan, pipeline, [predictions[own] for own in inner.by_domain()])
        if (threshold := find_stage(stages, Threshold)) and threshold.shortfall:
            warnings.warn(threshold.shortfall, stacklevel=6)
        return replace(model, pipeline=pipeline, profile=profile)

    def _stored_model(self) -> Model | None:
        encoder = self.plan.problem.encoder
        with suppress(InputError):
            return load(
                self.dispatcher.folder.path / MODEL, encoder=None if isinstance(encoder, str) else encoder
            )
        return None


def _profile(plan: Plan, pipeline: Pipeline, predictions: list[Array]) -> Profile:
    """`predictions` are the inner ones, by domain."""
    data, columns = plan.data, plan.splitter.embed()
    rows = data.rows_of(plan.folds.training(plan.folds.reserved))
    sites = [rows[own] for own in places_by_group(data.domain[rows])]
    reliance = Effects.of(pipeline, data, columns, rows).reliance()
    return Profile.of(pipeline.preprocessor.featurizers, columns, data.inputs, sites, reliance, predictions)


@contextmanager
def on_one_thread(entry: Entry) -> Iterator[None]:
    """So that what is computed from a model does not depend on the machine's cores."""
    with ExitStack() as contexts:
        for part in entry.parts:
            contexts.enter_context(part.candidate.learner.computing(1, CPU))
        yield
