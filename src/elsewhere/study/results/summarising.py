"""From the records to `summary.json`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean, mode

import numpy as np
import pandas as pd

from elsewhere.core.phrasing import without_quotes
from elsewhere.core.privacy import FEWEST_PEOPLE, count_people
from elsewhere.core.types import Array, Json
from elsewhere.data.dataset import Data
from elsewhere.data.tables.kinds import CATEGORY, SCALARS, TEXT
from elsewhere.model.stages import Threshold, find_stage
from elsewhere.study.design.folds import LEAVE_ONE_OUT, ORACLE, TRAINING_DOMAIN
from elsewhere.study.design.plan import Plan
from elsewhere.study.design.protocol import DOMAINBED
from elsewhere.study.execution.trials import Records
from elsewhere.study.results import estimates
from elsewhere.study.results.estimates import random_split_scores
from elsewhere.study.results.held_out import HeldOut
from elsewhere.study.results.scores import Results
from elsewhere.study.results.sites import small_domains
from elsewhere.study.search.candidates import BLEND, RESERVED_NAME
from elsewhere.study.search.inner_predictions import choose, scored
from elsewhere.study.search.selection import Blend, Choice, Entry
from elsewhere.targets import Target
from elsewhere.targets.metrics import Metric, metrics_for

SIMPLE = (1, 2)  # the `simplicity` of a linear model and of trees
AS_GOOD = 1.02  # a ratio of errors
NEAR_PERFECT_SCORE = 0.99  # of a metric whose best is 1
NEAR_PERFECT_ERROR = 0.1  # as a share of a constant's


def summarise(
    held_out: HeldOut, recommended: Entry | None, by: Sequence[pd.Series], save: str | None = None
) -> Json:
    """Return the summary of a study. The method that was named to `save` gets the `headline`.

    With nothing `recommended`, it tells of the folds alone: of no final choice, and in no other metric.
    """
    plan = held_out.plan
    final = held_out.entries[plan.folds.reserved, 0] if recommended else dict.fromkeys(plan.names)
    scores = _scores(held_out, final, recommended, plan.metric, by, save)
    for name, row in scores["methods"].items():
        row |= _training(plan, held_out.records, name, final[name])
    scores[RESERVED_NAME] |= {"method": recommended and recommended.name, "chosen": _chosen(held_out)}
    others = [metric for metric in metrics_for(plan.data.target) if metric.name != plan.metric.name]
    return {
        **scores,
        "criterion": plan.metric.criterion(plan.data.target).name,
        "selection": plan.selection,
        "inner_predictions": "held-out domains" if plan.selection == LEAVE_ONE_OUT else "validation rows",
        "repeats": plan.repeats,
        "trials": plan.trials,
        "seed": plan.seed,
        "encoder": plan.encoding.name,
        "views": [list(view) for view in plan.problems if view],
        "ordered": plan.folds.ordered,
        "links": plan.links.describe(),
        "arguments": _arguments(plan, by),
        "fixed": {
            f"{entry.name}.{key}": value
            for entry in plan.methods
            for key, value in entry.learner.given().items()
        },
        "data": _describe_data(plan),
        "folds": _folds(held_out),
        "unseen_classes": _unseen_classes(plan),
        "small_domains": small_domains(plan.data),
        "other_metrics": {
            metric.name: _scores(held_out, final, recommended, metric, by, save)
            for metric in others
            if recommended and plan.keeps_predictions
        },
    }


def under_other_rules(plan: Plan, records: Records, by: Sequence[pd.Series]) -> dict[str, Json]:
    """Every study has the runs that these two rules need, unless a budget has dropped some."""
    summaries = {}
    for rule in sorted({TRAINING_DOMAIN, ORACLE} - {plan.selection}) if plan.budget is None else ():
        other, tests = replace(plan, selection=rule), [fold.held_out for fold in plan.folds.tests]
        if plan.refits_for_tests and not plan.problem.can_ensemble:  # only the refits kept their outputs
            other = replace(other, blend=None, stages=())
        field = {contest: searches for contest, searches in plan.entrants.items() if contest[0] in tests}
        summaries[rule] = summarise(HeldOut(other, records, choose(other, records, field)), None, by)
    return summaries


def _scores(
    held_out: HeldOut,
    final: dict[str, Entry | None],
    recommended: Entry | None,
    metric: Metric,
    by: Sequence[pd.Series],
    save: str | None,
) -> Json:
    """Return all of a summary that depends on the metric."""
    plan, results = held_out.plan, _results(held_out, metric)
    split_domains, promised = _random_split(plan, held_out.records, final, results)
    rows = {name: {**results.row(name), "random_split": promised.get(name)} for name in plan.names}
    part = held_out.predictions(save or RESERVED_NAME, metric)
    return {
        "metric": metric.name,
        "higher_is_better": metric.higher_is_better,
        "interval_over": results.unit,
        "mean_over": results.defined,
        "random_split_over": split_domains,
        "methods": rows,
        RESERVED_NAME: {
            **_at_a_new_domain(held_out, results, RESERVED_NAME),
            "random_split": recommended and rows[recommended.name]["random_split"],
            "as_good": _simple_and_as_good(held_out, results) if isinstance(recommended, Blend) else None,
        },
        "headline": save and {"method": save, **rows[save], **_at_a_new_domain(held_out, results, save)},
        "comparisons": results.comparisons(plan.names),
        "subgroups": {
            column.name: estimates.in_subgroups(plan.data, metric, part, column) for column in by if part
        },
    }


def _at_a_new_domain(held_out: HeldOut, results: Results, name: str) -> Json:
    """Return a row of the table, with what its scores say about the next domain."""
    plan, row, part = held_out.plan, results.row(name), held_out.predictions(name, results.metric)
    complete = {} if row["mean"] is None else results.by_domain(name)
    return {
        **row,
        **estimates.across_domains(plan.data, results.metric, complete, part),
        "beats_constant": results.beats(name, "constant"),
        "near_perfect": _is_near_perfect(plan, results, name),
    }


def _results(held_out: HeldOut, metric: Metric) -> Results:
    """Return the table of scores.

    A small domain's score is mostly luck, so the means leave it out. Only where small domains are the rule
    do they count, since the next domain will then be small too.
    """
    data, scores = held_out.plan.data, {name: held_out.scores(name, metric) for name in held_out.names}
    defined = [
        domain
        for domain in held_out.plan.folds.scored
        if any(score is not None for of in scores.values() for score in of[domain])
    ]
    hidden = set(small_domains(data))
    small = tuple(domain for domain in defined if domain in hidden)
    if len(small) <= len(defined) / 2 or len(np.unique(data.subject[data.rows_of(small)])) < FEWEST_PEOPLE:
        defined = [domain for domain in defined if domain not in hidden]

    @cache
    def deviations(name: str) -> Array:
        if (part := held_out.predictions(name, metric)) is None:
            return np.zeros(1)
        means: Array = scored(data, *part).deviations(metric)[:, np.isin(data.domains, defined)].mean(1)
        return means

    return Results(scores, defined, metric, deviations, hidden)


def _training(plan: Plan, records: Records, name: str, final: Entry | None) -> Json:
    """Return how a method's trials went, and its choice on all domains."""
    own = sorted((trial for trial in records if trial.candidate.name == name), key=lambda trial: trial.split)
    error, applied = next(filter(None, (records[trial].error for trial in reversed(own))), None), {}
    if isinstance(final, Choice):
        candidate = final.candidate
        applied = {"inputs": "+".join(candidate.view)} if candidate.view else {}
        applied |= candidate.learner.values_in_effect(plan.problems[candidate.view])
    return {
        "failed": sum(records[trial].failed for trial in own),
        "error": error and _without_cells(error, plan.data),
        "final": final and describe(final),
        "applied": applied,
        "searched": next((list(each.learner.searches()) for each in plan.methods if each.name == name), []),
    }


def _without_cells(error: str, data: Data) -> str:
    """Return an estimator's error without the categories and texts that it quotes, which may be names."""
    cells = {cell for name in data.schema.columns_of(CATEGORY, TEXT) for cell in data.inputs[name].categories}
    return re.sub(r"""(?<!\w)(['"])(.*?)\1""", lambda found: "'…'" if found[2] in cells else found[0], error)


def _chosen(held_out: HeldOut) -> dict[str, str | None]:
    """The method that each test domain's fold recommended most often."""
    chosen: dict[str, str | None] = {}
    for fold in held_out.plan.folds.tests:
        winners = (held_out.entry(RESERVED_NAME, fold, turn) for turn in range(len(held_out.plan.candidates)))
        chosen |= dict.fromkeys(fold.scored, mode(winner.name if winner else None for winner in winners))
    return {domain: chosen[domain] for domain in held_out.plan.folds.scored}


def _folds(held_out: HeldOut) -> list[Json]:
    plan = held_out.plan
    return [
        {
            "held_out": list(fold.held_out),
            "repeat": repeat,
            "pass": number,
            "choices": {
                name: choice and describe(choice)
                for name, choice in held_out.entries[fold.held_out, turn].items()
            },
        }
        for repeat in range(plan.repeats)
        for number, turn in enumerate(plan.turns(repeat))
        for fold in plan.folds.tests
    ]


def _unseen_classes(plan: Plan) -> dict[str, float]:
    """Return the share of a test domain's rows whose class its fold lacked, if several people have one."""
    data, shares = plan.data, {}
    if not data.target.classes:
        return {}
    counts = dict(zip(data.domains, data.class_counts, strict=True))
    for fold in plan.folds.tests:
        is_unseen = np.sum([counts[name] for name in plan.folds.training(fold.held_out)], axis=0) == 0
        rows = np.flatnonzero(is_unseen[data.y])
        people = count_people(data.domain[rows], data.subject[rows], len(data.domains))
        for name in fold.scored:
            if people[data.domains.index(name)] >= FEWEST_PEOPLE:
                shares[name] = float(counts[name][is_unseen].sum() / counts[name].sum())
    return shares


def describe(choice: Entry) -> Json:
    if isinstance(choice, Blend):
        weights = {part.name: weight for part, weight in zip(choice.parts, choice.weights, strict=True)}
        return {"trial": 0, "checkpoint": 1, "settings": {}, "runners_up": [], "weights": weights}
    return {
        "trial": choice.candidate.number,
        "checkpoint": choice.checkpoint + 1,
        "settings": choice.candidate.learner.values(),
        "runners_up": [describe(other) for other in choice.runners_up],
        **({"inputs": list(choice.candidate.view)} if choice.candidate.view else {}),
    }


def _random_split(
    plan: Plan, records: Records, final: dict[str, Entry | None], results: Results
) -> tuple[list[str], dict[str, float]]:
    """Its domains, and each method's mean. They are the test domains, unless no model may train on those."""
    scores = {
        name: of
        for name, choice in final.items()
        if (of := random_split_scores(plan, records, choice, results.metric))
    }
    wanted = plan.folds.training(plan.folds.reserved) if plan.folds.reserved else results.defined
    domains = [domain for domain in wanted if scores and all(domain in of for of in scores.values())]
    if len(domains) < FEWEST_PEOPLE:  # a mean over so few would give a small domain's score away
        domains = [domain for domain in domains if domain not in results.hidden]
    return domains, {name: fmean(of[domain] for domain in domains) for name, of in scores.items() if domains}


def _simple_and_as_good(held_out: HeldOut, results: Results) -> str | None:
    """The simplest model whose held-out error is hardly above the blend's, and by the criterion too."""
    plan, tables = held_out.plan, [results]
    if not plan.metric.decides and plan.keeps_predictions:
        tables.append(_results(held_out, plan.metric.criterion(plan.data.target)))

    def is_as_good(name: str, table: Results) -> bool:
        means = [table.row(each)["mean"] for each in (name, plan.blend or name)]
        if None in means:
            return False
        own, blended = (1 - mean if table.metric.higher_is_better else mean for mean in means)
        return bool(own <= AS_GOOD * blended)

    ranks = {entry.name: entry.learner.simplicity for entry in plan.methods}
    simple = sorted((rank, name) for name, rank in ranks.items() if rank in SIMPLE)
    return next((name for _, name in simple if all(is_as_good(name, table) for table in tables)), None)


def _is_near_perfect(plan: Plan, results: Results, row: str) -> bool:
    """Return whether a row scores so well that a leak is the likelier cause. Benchmarks are trusted."""
    data, metric, mean = plan.data, results.metric, results.row(row)["mean"]
    if mean is None or data.is_benchmark:
        return False
    constant = fmean(
        _score_of_a_constant(metric, data.target, data.y[data.rows_of((name,))]) for name in results.defined
    )
    if metric.higher_is_better:
        return bool(mean >= NEAR_PERFECT_SCORE and 1 - mean < NEAR_PERFECT_ERROR * (1 - constant))
    share = NEAR_PERFECT_ERROR**2 if metric.name in ("mse", "brier") else NEAR_PERFECT_ERROR
    return bool(mean < share * constant)


def _score_of_a_constant(metric: Metric, task: Target, y: Array) -> float:
    """What these rows' own class shares or mean would score."""
    usual = np.bincount(y, minlength=len(task.classes)) / len(y) if task.classes else y.mean()
    return metric(y, np.broadcast_to(usual, (len(y), *np.shape(usual))), task) or 0


def _arguments(plan: Plan, by: Sequence[pd.Series]) -> Json:
    """What the rest of the summary does not tell of the call. A user's own method is its class's name."""
    kinds = {entry.name: type(entry.learner.method) for entry in plan.methods}
    is_ours = {
        name: kind.__module__.startswith("elsewhere.") and hasattr(kind, "name")
        for name, kind in kinds.items()
    }
    return {
        "methods": {
            name: kind.name if is_ours[name] else {"class": kind.__name__} for name, kind in kinds.items()
        }
        | ({plan.blend: BLEND} if plan.blend else {}),
        **plan.encoding.arguments,
        **({"ordered": list(plan.folds.periods)} if plan.folds.ordered else {}),
        **(
            {"ordered": False}
            if plan.data.timeline and not (plan.folds.ordered or plan.data.protocol)
            else {}
        ),
        **({"protocol": DOMAINBED} if plan.problem.as_domainbed else {}),
        **({"refit": plan.folds.has_final} if plan.folds.has_final == plan.problem.as_domainbed else {}),
        **({"one_at_a_time": True} if plan.folds.singly else {}),
        **({"threshold": rule.asked} if (rule := find_stage(plan.stages, Threshold)) else {}),
        **({"by": [column.name for column in by]} if by else {}),
    }


def _describe_data(plan: Plan) -> Json:
    data = plan.data
    return {
        "name": data.name,
        "task": data.target.name,
        "target": data.schema.target,
        "domain": data.schema.domain,
        "inputs": len(data.schema.columns_of(*SCALARS, TEXT)),
        "classes": list(data.target.classes),
        "positive": data.target.classes[data.target.positive] if len(data.target.classes) == 2 else None,
        "rows": data.sizes,
        "domain_groups": len(plan.folds.groups),
        "reserved": list(plan.folds.reserved),
        "notes": list(map(without_quotes, [*data.notes, *plan.encoding.notes])),
    }
