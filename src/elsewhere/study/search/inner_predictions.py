"""What is made of the outputs that trials have kept: inner predictions, fitted stages, blends and scores.

An entry is a method's choice of trials, or a blend of methods. A contest is the domains that are held out
while it is chosen, with the number of the repeat.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.features.preprocessing import Preprocessor
from elsewhere.model.stages import FOR_A_NEW_SITE, Calibration, InnerPredictions, Rules, Stage
from elsewhere.model.stages.blending import blend_weights, mean_score
from elsewhere.model.stages.stage import apply_stages, fit_stages
from elsewhere.model.unlabelled.judging import TrainingRows, can_be_judged, offer_of
from elsewhere.study.design.folds import ORACLE, WORST_GROUP, Domains, Fold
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
from elsewhere.study.search.plan import Plan
from elsewhere.study.search.selection import Blend, Choice, Contest, Entries, Entry, Field
from elsewhere.targets import Target
from elsewhere.targets.metrics import Groups, Metric, defined
from elsewhere.targets.uncertainty import Scored

Part: TypeAlias = tuple[Array, Array]  # some rows, and predictions for them
TIME_BLOCKS = 15


class StagedOutputs(NamedTuple):
    """Some rows, with one model's outputs for them after every stage, and that model's threshold."""

    rows: Array
    outputs: Array
    threshold: float | None

    @classmethod
    def of(cls, rows: Array, outputs: Array, stages: Sequence[Stage], x: Array | None = None) -> Self:
        """Return what some stages make of the rows' outputs."""
        return cls(rows, apply_stages(stages, outputs, x), Rules.of(stages).threshold)

    def part(self, target: Target, metric: Metric | None = None) -> Part:
        """Return the rows with their predictions, or with what a metric is to score under the threshold."""
        predictions = target.predictions(self.outputs)
        return self.rows, metric.view(predictions, target, self.threshold) if metric else predictions


# Inner predictions, and the stages that are fitted on them.


def inner_predictions(plan: Plan, records: Records, entry: Entry, contest: Contest) -> InnerPredictions:
    """Return what the entry's members predicted for the training domains, in the runs that judged them."""
    held_out, repeat = contest
    part, folds = plan.selector.blind.evidence(held_out)
    runs = {
        fold: [records[Trial(member.candidate, fold.held_out, repeat)] for member in entry.members]
        for fold in folds
    }
    return _gathered(plan, contest, entry, runs, MAJOR_SAMPLE if part == MAJOR else VALIDATION_SAMPLE)


def trials_for_stages(plan: Plan, entry: Entry) -> list[list[Trial]]:
    """Return a trial for each member, in each fold that is trained only for the saved model's stages."""
    return [
        [Trial(member.candidate, fold.held_out, 0, refit=True) for member in entry.members]
        for fold in plan.folds_for_stages
    ]


def final_predictions(plan: Plan, records: Records, entry: Entry) -> InnerPredictions:
    """Return the inner predictions of the saved model, from its `trials_for_stages` if it has any."""
    contest = plan.folds.reserved, 0
    runs = {
        fold: [records[trial] for trial in trials]
        for fold, trials in zip(plan.folds_for_stages, trials_for_stages(plan, entry), strict=True)
        if all(records[trial].has_outputs(MAJOR_SAMPLE) and not records[trial].failed for trial in trials)
    }
    if runs and len((inner := _gathered(plan, contest, entry, runs, MAJOR_SAMPLE)).y):
        return inner
    return inner_predictions(plan, records, entry, contest)


def stages_of(plan: Plan, records: Records, entry: Entry, contest: Contest) -> tuple[Stage, ...]:
    """Return the fitted stages that decide an entry's scores. The first is its ensemble."""
    if not plan.stages:  # the ensemble learns nothing, so no outputs may have been kept
        return (entry.ensemble,)
    return fit_stages(entry.stages(plan.stages), inner_predictions(plan, records, entry, contest))


def all_stages(
    plan: Plan, entry: Entry, inner: InnerPredictions, preprocessor: Preprocessor, contest: Contest
) -> tuple[Stage, ...]:
    """Return the stages of `stages_of`, followed by the stages that a model needs at a new site."""
    later = [stage for stage in FOR_A_NEW_SITE if stage.suits(inner.target) and len(inner.y)]
    x = preprocessor.flat(preprocessor.rows_of(plan.splitter.embed(), inner.rows))
    inner = replace(inner, x=x)
    deciding = fit_stages(entry.stages(plan.stages), inner)
    inner = replace(inner, outputs=apply_stages(deciding, inner.outputs, x))
    if not (len(inner.y) and can_be_judged(inner.target)):
        return *deciding, *fit_stages(later, inner)
    rules = [stage for stage in plan.stages if stage.is_rule]
    offer = offer_of(inner, _training_rows(plan, preprocessor, contest), plan.metric, rules, later)
    return *deciding, offer, *fit_stages(later, inner)


def _training_rows(plan: Plan, preprocessor: Preprocessor, contest: Contest) -> TrainingRows:
    """Return the rows that a contest's model trains on, with their inner folds."""
    (held_out, turn), data, links = contest, plan.data, plan.design.links
    folds = [
        (links.training(fold.held_out, turn), np.flatnonzero(np.isin(data.domains, fold.scored)))
        for fold in plan.folds.inner(held_out)
    ]
    return TrainingRows(data, links.training(held_out, turn), folds, preprocessor, plan.splitter.embed())


# The blend.


def choose(plan: Plan, records: Records, field: Field) -> Entries:
    """Return each method's choice in each contest, and their blend if the study has one."""
    entries: Entries = {}
    for contest, choices in plan.selector.choose_all(records, field).items():
        entries[contest] = dict(choices)
        if plan.blend:
            chosen = list(filter(None, choices.values()))
            each = [inner_predictions(plan, records, choice, contest) for choice in chosen]
            entries[contest][plan.blend] = _blend(plan, plan.blend, chosen, each, contest) if chosen else None
    return entries


def choose_across_domains(plan: Plan, records: Records, choices: list[Choice]) -> dict[str, Entry]:
    """Return the final choices and their blend, judged by their `trials_for_stages`.

    Each method keeps its hyperparameters. The result is empty unless every method predicted every fold.
    """
    each, judged = [final_predictions(plan, records, choice) for choice in choices], []
    if any(of.from_validation or not np.array_equal(of.rows, each[0].rows) for of in each):
        return {}
    for choice in choices:
        runs = (records[best] for best, *_ in trials_for_stages(plan, choice))
        scores = [
            score
            for fold, run in zip(plan.folds_for_stages, runs, strict=True)
            if not run.failed
            for domain, score in run.at(choice.checkpoint).scores[MAJOR].items()
            if domain in fold.scored
        ]
        if (again := plan.selector.judged_again(choice, scores)) is None:
            return {}
        judged.append(again)
    blends = [_blend(plan, plan.blend, judged, each, (plan.folds.reserved, 0))] if plan.blend else []
    entries: list[Entry] = [*judged, *blends]
    return {entry.name: entry for entry in entries}


def _blend(
    plan: Plan, name: str, choices: list[Choice], each: list[InnerPredictions], contest: Contest
) -> Blend:
    """Return the blend of some choices, whose merit compares to theirs. `each` has inner predictions."""
    plain, even = [of.outputs.mean(0, dtype=float) for of in each], _even_weights(choices)
    inner, scalings = replace(each[0], keeps_decisions=any(of.keeps_decisions for of in each)), []
    if Calibration() in plan.stages:
        scalings = [Calibration.for_a_blend(replace(inner, outputs=outputs)) for outputs in plain]
    scaled = np.stack([of.apply(outputs) for of, outputs in zip(scalings, plain, strict=False)] or plain)
    weights = blend_weights(replace(inner, outputs=scaled), even)
    is_used = weights > 0
    blended = np.average(scaled[is_used], 0, weights[is_used])
    # The inner predictions may be of a sample, so it is the lead over the best method there that counts.
    best = max(range(len(choices)), key=lambda place: choices[place].merit)
    leads = (
        metric.sign * (mean_score(metric, inner, blended) - mean_score(metric, inner, plain[best]))
        for metric in (plan.metric.criterion(inner.target), inner.target.loss_metric)
    )
    merit = Merit(*(own + lead for own, lead in zip(choices[best].merit, leads, strict=True)))
    if worst := plan.selector.worst_group:
        merit = Merit.of([worst.score(inner.rows, blended)], plan.metric) or merit
    return Blend(
        name,
        tuple(compress(choices, is_used)),
        tuple(weights[is_used].tolist()),
        merit,
        tuple(compress(scalings, is_used)),
        sees_domains=len(plan.folds.training(contest[0])) > 1,
        noise=0.0 if worst else _noise_of_lead(plan.metric, inner, blended, plain[best]),
    )


def _noise_of_lead(metric: Metric, inner: InnerPredictions, outputs: Array, others: Array) -> float:
    """Return the standard error over the domains of one model's lead over another, or 0 on one domain."""
    target, domains = inner.target, Groups(inner.domain, inner.domain.max(initial=0) + 1, inner.weight)
    ours, theirs = (
        metric.criterion(target).by_group(inner.y, target.predictions(each), target, domains)
        for each in (outputs, others)
    )
    leads = (ours - theirs)[np.isfinite(ours - theirs)]
    return float(leads.std(ddof=1) / np.sqrt(len(leads))) if len(leads) > 1 else 0.0


def _even_weights(choices: list[Choice]) -> Array:
    """Return the weights of a blend of methods that are equally good.

    The networks differ only in their losses, so together they count as one method. A constant gets nothing.
    """
    families = [None if choice.candidate.learner.stepwise else choice.name for choice in choices]
    sizes = Counter(families)
    weights = np.array([1 / sizes[family] for family in families])
    is_constant = np.array([choice.is_constant for choice in choices])
    return weights if is_constant.all() else np.where(is_constant, 0, weights)


# Predictions and scores at the held-out domains.


def member_outputs_at(
    plan: Plan, records: Records, entry: Entry, fold: Fold, turn: int
) -> tuple[Array, Array] | None:
    """Return a fold's scored rows and each member's outputs for them, or None if those were not kept."""
    runs = _tested_runs(plan, records, entry, (fold.held_out, turn))
    if not all(run.has_outputs(WHOLE) for run in runs):
        return None
    rows, outputs = _outputs(plan.data, entry, runs, WHOLE, fold.scored)
    if _scored_part(plan) == WHOLE:
        return rows, outputs
    is_scored = np.isin(rows, plan.design.major_rows(fold.scored, turn))
    return rows[is_scored], outputs[:, is_scored]


def predictions_at(plan: Plan, records: Records, entry: Entry, fold: Fold, turn: int) -> StagedOutputs | None:
    """Return an entry's predictions for a fold's scored rows, or None if their outputs were not kept."""
    found = member_outputs_at(plan, records, entry, fold, turn)
    return found and StagedOutputs.of(*found, stages_of(plan, records, entry, (fold.held_out, turn)))


def scores_at(
    plan: Plan, records: Records, entry: Entry | None, fold: Fold, turn: int
) -> dict[str, float | None]:
    """Return an entry's score at each of a fold's test domains, or None where it has none."""
    scores: dict[str, float | None] = {}
    if entry and len(entry.members) == 1 and not plan.stages:  # the trial has recorded these very scores
        (run,) = _tested_runs(plan, records, entry, (fold.held_out, turn))
        own = run.at(entry.members[0].checkpoint).scores.get(_scored_part(plan), {})
        scores = {name: score.metric for name, score in own.items()}
    elif entry and (found := predictions_at(plan, records, entry, fold, turn)):
        scores = scores_by_domain(plan.data, plan.metric, [found.part(plan.data.target, plan.metric)])
    return {name: scores.get(name) for name in fold.scored}


def scores_by_domain(data: Data, metric: Metric, parts: Sequence[Part]) -> dict[str, float | None]:
    """Return each domain's score, from parts of its rows that different models have predicted.

    On a small part alone, R² and the metrics that average over classes would be biased, so the parts are
    joined. But AUROC ranks rows, and two models' predictions are not on one scale, so it is their mean.
    """
    if not metric.ranks:
        parts = [joined(parts)]
    scores = np.array([scored(data, *part).scores(metric) for part in parts])
    counts = np.isfinite(scores).sum(0)
    means = np.nansum(scores, 0) / np.where(counts, counts, np.nan)
    return dict(zip(data.domains, defined(means), strict=True))


def scored(data: Data, rows: Array, predictions: Array) -> Scored:
    """Return some rows' predictions beside their outcomes, ready to be scored in each domain."""
    domains = Groups(data.domain[rows], len(data.domains), data.weight_of(rows))
    return Scored(data.y[rows], predictions, data.target, domains, _resampled_together(data, rows))


def joined(parts: Sequence[Part]) -> Part:
    """Return the rows of all the parts in the data's order, with their predictions."""
    rows, predictions = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rows, kind="stable")
    return rows[order], predictions[order]


def _resampled_together(data: Data, rows: Array) -> Array:
    """Return each row's subject, or its block of time if days are held out, since those vary together."""
    if not data.time or not len(rows):
        return data.subject[rows]
    times = np.nan_to_num(data.time.values[rows])
    return np.digitize(times, np.quantile(times, np.linspace(0, 1, TIME_BLOCKS, endpoint=False)))


def _scored_part(plan: Plan) -> str:
    """Return which part of a test domain is scored.

    A benchmark is scored on each domain's 80%, as in DomainBed. So is the oracle, which has seen the rest.
    """
    return WHOLE if plan.options.score_whole_domains and plan.selection != ORACLE else MAJOR


def _tested_runs(plan: Plan, records: Records, entry: Entry, contest: Contest) -> list[Record]:
    """Return each member's run that is tested: its refit on all the training rows, if it has one."""
    runs = []
    for trial in (Trial(member.candidate, *contest) for member in entry.members):
        refit = records.get(replace(trial, refit=True)) if plan.economy.refits_for_tests else None
        runs.append(refit if refit and not refit.failed else records[trial])
    return runs


def _gathered(
    plan: Plan, contest: Contest, entry: Entry, runs: dict[Fold, list[Record]], part: str
) -> InnerPredictions:
    """Return the runs' outputs for their folds' scored domains, none of which the contest holds out."""
    data, metric = plan.data, plan.metric
    training = data.target.numbers(data.y[plan.design.links.training(*contest)])
    found = [_outputs(data, entry, of_fold, part, fold.scored) for fold, of_fold in runs.items()]
    rows = np.concatenate([rows for rows, _ in found])
    weighs_classes = any(choice.candidate.learner.weighs_classes for choice in entry.parts)
    are_shaped = weighs_classes or plan.selection == WORST_GROUP or (metric.decides and metric.of_labels)
    return InnerPredictions(
        np.concatenate([outputs for _, outputs in found], axis=1),
        data.y[rows],
        data.domain[rows],
        data.target,
        part == VALIDATION_SAMPLE,
        rows,
        subject=data.subject[rows],
        extremes=(float(training.min()), float(training.max())),
        weight=data.weight_of(rows),
        keeps_decisions=are_shaped and Rules.of(plan.stages).threshold is None,
    )


def _outputs(
    data: Data, entry: Entry, runs: list[Record], part: str, domains: Domains
) -> tuple[Array, Array]:
    """Return the rows of a part that are in some domains, and each member's outputs for them."""
    kept = [run.outputs_at(member.checkpoint, part) for member, run in zip(entry.members, runs, strict=True)]
    rows, wanted = kept[0][0], set(domains)
    is_wanted = np.array([name in wanted for name in data.domains])[data.domain[rows]]
    return rows[is_wanted], np.stack([outputs[is_wanted] for _, outputs in kept])
