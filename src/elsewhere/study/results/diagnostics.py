"""The evidence beyond the scores, which no choice reads: the `Diagnostics`, and how each trial went."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

import numpy as np
import pandas as pd
from msgspec import UNSET
from msgspec.structs import replace

from elsewhere.core.inputs import spaced
from elsewhere.model import Model
from elsewhere.study.design.folds import LEAVE_ONE_OUT
from elsewhere.study.execution.prepared import domain_accuracy
from elsewhere.study.execution.trials import MAJOR, VALIDATION, WHOLE, CheckpointScores, Records, Trial
from elsewhere.study.results.effects import Effects
from elsewhere.study.results.equation import equation
from elsewhere.study.results.evidence import Diagnostics, DomainInformation, TrainingCurve
from elsewhere.study.results.held_out import HeldOut, random_split_trials
from elsewhere.study.results.site_calibration import at_domains, pooled_calibration
from elsewhere.study.results.sites import site_table
from elsewhere.study.search.plan import Plan
from elsewhere.study.search.selection import Choice
from elsewhere.targets import Classification

LABEL_ROWS, LABEL_BINS = 20_000, 8  # for telling a row's domain from its target
TRIAL_COLUMNS = ["method", "trial", "repeat", "held_out"]
FIGURE_COLUMNS = ["step", "part", "domain", "quantity", "value"]
TRAINING, INNER, TEST = "training", "inner", "test, not for selection"
MOST_DOMAINS = 20  # in a part of the trials' frame, beyond which only their mean is given


def diagnostics_of(held_out: HeldOut, model: Model, name: str) -> Diagnostics:
    """Return the evidence from the first repeat about the saved `model`, whose row has this `name`."""
    plan, records, pipeline = held_out.plan, held_out.records, model.pipeline
    data, columns = plan.data, plan.splitter.embed()
    entries = held_out.entries[plan.folds.reserved, 0]
    final = {method: entry for method, entry in entries.items() if isinstance(entry, Choice)}
    trained_on = data.rows_of(plan.folds.training(plan.folds.reserved))
    reliance = model.profile.reliance if model.profile else {}
    by_domain, overall, decision_curve = at_domains(data, held_out.predictions(name))
    return Diagnostics(
        profiles={domain: fit.profile or [] for domain, fit in by_domain.items()},
        calibration={domain: replace(fit, profile=UNSET) for domain, fit in by_domain.items()},
        overall_calibration=overall,
        pooled_calibration=pooled_calibration(list(by_domain.values())),
        decision_curve=decision_curve,
        sites=site_table(data, list(reliance)),
        reliance=reliance,
        coefficients=equation(pipeline),
        shapes=Effects.of(pipeline, data, columns, trained_on).shapes(
            [column for column, rise in reliance.items() if rise > 0]
        ),
        curves={
            method: _training_curve(plan, records, choice)
            for method, choice in final.items()
            if choice.candidate.learner.stepwise
        },
        domain_information=_domain_information(plan, records, final),
    )


def trials_frame(plan: Plan, records: Records) -> pd.DataFrame:
    """Return the content of `trials.parquet`: a line for each loss term or score at each checkpoint.

    The settings that were searched follow, each in a column `setting.<name>`.
    """
    searched = {entry.name: list(entry.learner.searches()) for entry in plan.methods}
    trials = [trial for trial in plan.selector.needed(plan.entrants) if trial in records]

    def describe(trial: Trial) -> dict[str, object]:
        method, settings = trial.candidate.name, trial.candidate.learner.values()
        facts = method, trial.candidate.number, trial.repeat, ", ".join(trial.held_out)
        named = dict(zip(TRIAL_COLUMNS, facts, strict=True))
        return named | {f"setting.{name}": settings[name] for name in searched[method]}

    about = pd.DataFrame(map(describe, trials))
    about = about.apply(lambda column: column.astype("string") if column.dtype == object else column)
    lines = [
        (place, checkpoint.step, *figure)
        for place, trial in enumerate(trials)
        for checkpoint in records[trial].checkpoints
        for figure in _figures(plan, trial, checkpoint)
    ]
    frame = pd.DataFrame(lines, columns=["place", *FIGURE_COLUMNS]).join(about, on="place")
    settings = about.columns[len(TRIAL_COLUMNS) :]
    return frame[[*TRIAL_COLUMNS, *FIGURE_COLUMNS, *settings]].astype({"value": float})


def _figures(
    plan: Plan, trial: Trial, checkpoint: CheckpointScores
) -> Iterator[tuple[str, str | None, str, float | None]]:
    """Yield the part, domain, quantity and value of each figure that a checkpoint may show."""
    yield from ((TRAINING, None, name, value) for name, value in checkpoint.terms.items())
    parts = {VALIDATION: VALIDATION}
    if not plan.folds.is_test(trial.held_out):
        parts |= {INNER: MAJOR} if plan.selection == LEAVE_ONE_OUT else {}
    elif plan.options.test_curves:
        parts[TEST] = WHOLE if plan.options.score_whole_domains else MAJOR
    quantities = dict.fromkeys([plan.metric.name, plan.data.target.loss_metric.name])
    for label, part in parts.items():
        for place, quantity in enumerate(quantities):
            values = {domain: score[place] for domain, score in checkpoint.scores.get(part, {}).items()}
            if len(values) > MOST_DOMAINS:
                values = {
                    "mean": fmean([value for value in values.values() if value is not None] or [np.nan])
                }
            yield from ((label, domain, quantity, value) for domain, value in values.items())


def _training_curve(plan: Plan, records: Records, choice: Choice) -> TrainingCurve:
    """Return the mean course of the runs that judged a network's final settings."""
    part, folds = plan.selector.evidence(plan.folds.reserved)
    part = part if part == MAJOR else VALIDATION
    runs = [records[Trial(choice.candidate, fold.held_out, 0)] for fold in folds]
    steps, loss, terms = [], [], defaultdict(list)
    for index in range(max(len(run.checkpoints) for run in runs)):
        checkpoints = [run.at(index) for run in runs]
        losses = [
            score.loss or 0
            for checkpoint, fold in zip(checkpoints, folds, strict=True)
            for domain, score in checkpoint.scores[part].items()
            if part != MAJOR or domain in fold.scored
        ]
        steps.append(round(fmean(checkpoint.step for checkpoint in checkpoints)))
        loss.append(fmean(losses or [0]))
        for name in checkpoints[0].terms.keys() - {"loss"}:
            terms[name].append(fmean(each.terms[name] for each in checkpoints if name in each.terms))
    return TrainingCurve(choice.checkpoint, steps, loss, dict(sorted(terms.items())))


def _domain_information(plan: Plan, records: Records, final: dict[str, Choice]) -> DomainInformation:
    """Return how well each final choice's representation tells the domains apart.

    The target alone is the yardstick, since it too tells domains apart if their outcomes differ.
    """
    data, domains = plan.data, plan.folds.training(plan.folds.reserved)
    rows = spaced(data.rows_of(domains), LABEL_ROWS)
    labels = data.target.numbers(data.y[rows])
    if not isinstance(data.target, Classification):
        labels = np.searchsorted(np.quantile(labels, np.arange(1, LABEL_BINS) / LABEL_BINS), labels)
    methods = {}
    for name, choice in final.items():
        run = records[random_split_trials(plan, choice)[0]]
        if not run.failed and (accuracy := run.at(choice.checkpoint).domain_accuracy) is not None:
            methods[name] = accuracy
    from_target = domain_accuracy(labels[:, None] == np.unique(labels), data.domain[rows])
    return DomainInformation(chance=1 / len(domains), label=from_target, methods=methods)
