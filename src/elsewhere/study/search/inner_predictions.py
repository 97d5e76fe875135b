"""From the outputs that trials have kept to a choice's inner predictions, its stages and its scores.

The blend of a contest's methods, as one more row that can be recommended.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.features.preprocessing import Preprocessor
from elsewhere.learners import Constant
from elsewhere.model.stages import (
    FOR_A_NEW_SITE,
    Calibration,
    InnerPredictions,
    Stage,
    Threshold,
    apply_stages,
    find_stage,
    fit_stages,
)
from elsewhere.model.stages.ensemble import blend_weights, mean_score
from elsewhere.study.design.folds import ORACLE, Domains, Fold
from elsewhere.study.design.plan import Plan
from elsewhere.study.execution.trials import (
    MAJOR,
    MAJOR_SAMPLE,
    VALIDATION_SAMPLE,
    WHOLE,
    Merit,
    Record,
    Records,
    Trial,
)
from elsewhere.study.search.selection import Blend, Choice, Contest, Entries, Entry, Field
from elsewhere.targets import Target
from elsewhere.targets.metrics import Groups, Metric, defined, loss_for
from elsewhere.targets.uncertainty import Scored

Part: TypeAlias = tuple[Array, Array]  # some rows, and predictions for them
TIME_BLOCKS = 15


class Predicted(NamedTuple):
    """Some rows, with one model's logits or values for them after every stage, and its threshold."""

    rows: Array
    outputs: Array
    threshold: float | None

    @classmethod
    def of(cls, rows: Array, outputs: Array, stages: Sequence[Stage], x: Array | None = None) -> Self:
        threshold = find_stage(stages, Threshold)
        return cls(rows, apply_stages(stages, outputs, x), threshold.value if threshold else None)

    def part(self, task: Target, metric: Metric | None = None) -> Part:
        """The rows with their probabilities or values, or with what a metric is to score."""
        predictions = task.predictions(self.outputs)
        return self.rows, metric.view(predictions, task, self.threshold) if metric else predictions


def trials_for_stages(plan: Plan, entry: Entry) -> list[list[Trial]]:
    """For each of the plan's `folds_for_stages`, a trial for each member."""
    return [
        [Trial(member.candidate, fold.held_out, 0, refit=True) for member in entry.members]
        for fold in plan.folds_for_stages
    ]


def inner_predictions(plan: Plan, records: Records, entry: Entry, contest: Contest) -> InnerPredictions:
    """What the entry's members predicted for the training domains, in the runs that judged them."""
    held_out, repeat = contest
    part, folds = plan.selector.blind.evidence(held_out)
    runs = {
        fold: [records[Trial(member.candidate, fold.held_out, repeat)] for member in entry.members]
        for fold in folds
    }
    return _gathered(plan, held_out, entry, runs, MAJOR_SAMPLE if part == MAJOR else VALIDATION_SAMPLE)


def final_predictions(plan: Plan, records: Records, entry: Entry) -> InnerPredictions:
    """The inner predictions of the model that is saved, from its `trials_for_stages` if it has any."""
    runs = {
        fold: [records[trial] for trial in trials]
        for fold, trials in zip(plan.folds_for_stages, trials_for_stages(plan, entry), strict=True)
        if all(records[trial].has_outputs(MAJOR_SAMPLE) and not records[trial].failed for trial in trials)
    }
    if runs and len((inner := _gathered(plan, plan.folds.reserved, entry, runs, MAJOR_SAMPLE)).y):
        return inner
    return inner_predictions(plan, records, entry, (plan.folds.reserved, 0))


def stages_of(plan: Plan, records: Records, entry: Entry, contest: Contest) -> tuple[Stage, ...]:
    """The fitted stages that decide its scores. The ensemble alone needs no predictions."""
    if not plan.stages:
        return (entry.ensemble,)
    return fit_stages(_to_fit(plan, entry), inner_predictions(plan, records, entry, contest))


def all_stages(
    plan: Plan, entry: Entry, inner: InnerPredictions, preprocessor: Preprocessor
) -> tuple[Stage, ...]:
    """Those of `stages_of`, and those that a model needs at a new site."""
    later = [stage for stage in FOR_A_NEW_SITE if stage.suits(inner.target) and len(inner.y)]
    x = preprocessor.flat(preprocessor.rows_of(plan.splitter.embed(), inner.rows))
    return fit_stages([*_to_fit(plan, entry), *later], replace(inner, x=x))


def runs_for_test(plan: Plan, records: Records, entry: Entry, contest: Contest) -> list[Record]:
    """For each member, the run that is tested: its refit on all the training domains' rows, if it has one."""
    runs = []
    for member in entry.members:
        refit = records.get(Trial(member.candidate, *contest, refit=True)) if plan.refits_for_tests else None
        runs.append(refit if refit and not refit.failed else records[Trial(member.candidate, *contest)])
    return runs


def predictions_at(plan: Plan, records: Records, entry: Entry, fold: Fold, turn: int) -> Predicted | None:
    """For a fold's scored rows, if their outputs were kept."""
    contest = fold.held_out, turn
    runs = runs_for_test(plan, records, entry, contest)
    if not all(run.has_outputs(WHOLE) for run in runs):
        return None
    rows, outputs = _outputs(plan.data, entry, runs, WHOLE, fold.scored)
    if _scored_part(plan) == MAJOR:
        is_scored = np.isin(rows, plan.splitter.major_rows(fold.scored, plan.seed_of(turn)))
        rows, outputs = rows[is_scored], outputs[:, is_scored]
    return Predicted.of(rows, outputs, stages_of(plan, records, entry, contest))


def scores_at(
    plan: Plan, records: Records, entry: Entry | None, fold: Fold, turn: int
) -> dict[str, float | None]:
    """What an entry scores on the fold's test domains. A single trial needs no outputs for that."""
    scores: dict[str, float | None] = {}
    if entry and len(entry.members) == 1 and not plan.stages:
        (run,) = runs_for_test(plan, records, entry, (fold.held_out, turn))
        own = run.at(entry.members[0].checkpoint).scores.get(_scored_part(plan), {})
        scores = {name: score.metric for name, score in own.items()}
    elif entry and (found := predictions_at(plan, records, entry, fold, turn)):
        scores = scores_by_domain(plan.data, plan.metric, [found.part(plan.data.target, plan.metric)])
    return {name: scores.get(name) for name in fold.scored}


def scored(data: Data, rows: Array, predictions: Array) -> Scored:
    """Some rows' predictions, to be scored in each domain."""
    domains = Groups(data.domain[rows], len(data.domains))
    return Scored(data.y[rows], predictions, data.target, domains, _resampled_together(data, rows))


def _resampled_together(data: Data, rows: Array) -> Array:
    """Return each row's subject, or its block of time if days are held out, since those vary together."""
    if not data.time or not len(rows):
        return data.subject[rows]
    times = np.nan_to_num(data.time.values[rows])
    return np.digitize(times, np.quantile(times, np.linspace(0, 1, TIME_BLOCKS, endpoint=False)))


def scores_by_domain(data: Data, metric: Metric, parts: Sequence[Part]) -> dict[str, float | None]:
    """Each domain's score, from parts of its rows with their predictions, which different models have made.

    On a small part alone, R² and the metrics that average over classes would be biased, so the parts are
    joined. But AUROC ranks rows, and two models' predictions are not on one scale, so it is their mean.
    """
    if metric.name != "auroc":
        parts = [joined(parts)]
    scores = pd.DataFrame([scored(data, *part).scores(metric) for part in parts]).mean()
    return dict(zip(data.domains, defined(scores.to_numpy()), strict=True))


def joined(parts: Sequence[Part]) -> Part:
    """The rows of all the parts in the data's order, and their predictions."""
    rows, predictions = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rows, kind="stable")
    return rows[order], predictions[order]


def _scored_part(plan: Plan) -> str:
    """A benchmark is scored on each domain's 80%, as in DomainBed. So is the oracle, which saw the rest."""
    return MAJOR if plan.data.protocol or plan.selection == ORACLE else WHOLE


def _to_fit(plan: Plan, entry: Entry) -> list[Stage]:
    """Without a threshold, a learner's own weighing of the classes is the user's rule for deciding."""
    stages = [entry.ensemble, *plan.stages]
    if find_stage(stages, Threshold) or not any(
        part.candidate.learner.weighs_classes for part in entry.parts
    ):
        return stages
    return [Calibration(keeps_decisions=True) if isinstance(each, Calibration) else each for each in stages]


def _gathered(
    plan: Plan, held_out: Domains, entry: Entry, runs: dict[Fold, list[Record]], part: str
) -> InnerPredictions:
    """Return the runs' outputs for their folds' scored domains, none of which is `held_out`."""
    data = plan.data
    targets = data.y[data.rows_of(plan.folds.training(held_out))]
    found = [_outputs(data, entry, of_fold, part, fold.scored) for fold, of_fold in runs.items()]
    rows = np.concatenate([rows for rows, _ in found])
    outputs = np.concatenate([outputs for _, outputs in found], axis=1)
    return InnerPredictions(
        outputs,
        data.y[rows],
        data.domain[rows],
        data.target,
        part == VALIDATION_SAMPLE,
        rows,
        subject=data.subject[rows],
        extremes=(float(targets.min()), float(targets.max())),
    )


def _outputs(
    data: Data, entry: Entry, runs: list[Record], part: str, domains: Domains
) -> tuple[Array, Array]:
    """The rows of a part that are in some domains, and each member's outputs for them, from its run."""
    kept = [run.outputs_at(member.checkpoint, part) for member, run in zip(entry.members, runs, strict=True)]
    rows = kept[0][0]
    is_wanted = np.isin(data.domains, domains)[data.domain[rows]]
    return rows[is_wanted], np.stack([outputs[is_wanted] for _, outputs in kept])


def choose(plan: Plan, records: Records, field: Field) -> Entries:
    """In each contest, each method's choice, and their blend if the study has one."""
    entries: Entries = {}
    for contest, choices in plan.selector.choose_all(records, field).items():
        entries[contest] = dict(choices)
        if plan.blend:
            entries[contest][plan.blend] = _blend(
                plan, records, list(filter(None, choices.values())), contest
            )
    return entries


def _blend(plan: Plan, records: Records, choices: list[Choice], contest: Contest) -> Blend | None:
    if not (choices and plan.blend):
        return None
    each = [inner_predictions(plan, records, choice, contest) for choice in choices]
    inner = replace(each[0], outputs=np.stack([of.outputs.mean(0) for of in each]))
    weights = blend_weights(inner, _even_weights(choices))
    is_used = weights > 0
    blended = np.average(inner.outputs[is_used], 0, weights[is_used])
    # The inner predictions may be of a sample, so it is the lead over the best method there that counts.
    best = max(range(len(choices)), key=lambda place: choices[place].merit)
    leads = (
        metric.sign * (mean_score(metric, inner, blended) - mean_score(metric, inner, inner.outputs[best]))
        for metric in (plan.metric.criterion(inner.target), loss_for(inner.target))
    )
    merit = Merit(*(own + lead for own, lead in zip(choices[best].merit, leads, strict=True)))
    parts = tuple(choice for choice, used in zip(choices, is_used, strict=True) if used)
    return Blend(plan.blend, parts, tuple(weights[is_used].tolist()), merit)


def _even_weights(choices: list[Choice]) -> Array:
    """The networks differ only in their losses, and count as one. A constant has to earn its weight."""
    families = [None if choice.candidate.learner.stepwise else choice.name for choice in choices]
    sizes = Counter(families)
    weights = np.array([1 / sizes[family] for family in families])
    is_constant = np.array([isinstance(choice.candidate.learner, Constant) for choice in choices])
    return weights if is_constant.all() else np.where(is_constant, 0, weights)
