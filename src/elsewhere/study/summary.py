"""From the records to `summary.json`."""

from collections import Counter
from dataclasses import dataclass, replace
from statistics import fmean, mode
from typing import TypeAlias

import numpy as np

from elsewhere.core.metrics import Metric
from elsewhere.core.types import Array, Json
from elsewhere.study import statistics
from elsewhere.study.blending import choose
from elsewhere.study.candidates import BLEND, RESERVED_NAME
from elsewhere.study.execution.records import Records
from elsewhere.study.folds import LEAVE_ONE_OUT, ORACLE, TRAINING_DOMAIN
from elsewhere.study.plan import Plan
from elsewhere.study.predictions import scores_at
from elsewhere.study.random_split import random_split_scores
from elsewhere.study.selection import Blend, Entries, Entry, recommend

FEWEST_DOMAINS_FOR_AN_INTERVAL = 3
REFERENCE = "erm"
SIMPLE, AS_GOOD = 2, 1.02  # the `simplicity` of trees, and a ratio of errors
NEAR_PERFECT_SCORE = 0.99  # of a metric whose best is 1
NEAR_PERFECT_ERROR = 0.1  # as a share of a constant's

Scores: TypeAlias = dict[str, list[float | None]]  # for each test domain, a score in each repeat


@dataclass(frozen=True)
class Results:
    """The scores of each method, and of the whole procedure, on the domains where the metric is defined."""

    scores: dict[str, Scores]
    defined: list[str]
    metric: Metric

    @property
    def unit(self) -> str:
        return "domains" if len(self.defined) >= FEWEST_DOMAINS_FOR_AN_INTERVAL else "repeats"

    def by_domain(self, name: str) -> dict[str, float | None]:
        return {
            domain: None if None in repeats else fmean(score or 0 for score in repeats)
            for domain, repeats in self.scores[name].items()
        }

    def samples(self, name: str) -> list[float]:
        """A mean for each unit, or nothing if one is lacking: the rest would not be comparable."""
        table = np.array([self.scores[name][domain] for domain in self.defined], dtype=float)
        if not self.defined or np.isnan(table).any():
            return []
        return [fmean(row) for row in (table if self.unit == "domains" else table.T)]

    def row(self, name: str) -> Json:
        domains, samples = self.by_domain(name), self.samples(name)
        values = sorted(score for score in domains.values() if samples and score is not None)
        return {
            "domains": domains,
            "mean": fmean(values) if values else None,
            "worst": values[0 if self.metric.higher_is_better else -1] if values else None,
            "range": [values[0], values[-1]] if values else None,
            "interval": statistics.interval(samples, self.metric.bounds),
            "by_repeat": self.scores[name],
        }

    def against(self, reference: str, others: list[str]) -> dict[str, Json]:
        """Paired differences from the reference, with verdicts corrected for their number."""
        base = np.array(self.samples(reference))
        differences = {name: (self.samples(name) - base).tolist() for name in others if name != reference}
        p_values = statistics.holm({name: statistics.p_value(values) for name, values in differences.items()})

        def verdict(name: str) -> str:
            if p_values[name] >= statistics.LEVEL:
                return "not separable"
            return "better" if self.metric.sign * fmean(differences[name]) > 0 else "worse"

        return {
            name: {
                "difference": fmean(values),
                "interval": statistics.interval(values),
                "p": p_values[name],
                "verdict": verdict(name),
            }
            for name, values in differences.items()
        }


def summarise(plan: Plan, records: Records, entries: Entries, recommended: Entry | None) -> Json:
    """With nothing `recommended`, it tells of the folds alone, and of no final choice."""
    names = plan.names
    final = entries[plan.folds.reserved, 0] if recommended else dict.fromkeys(names)
    scores: dict[str, Scores] = {name: {d: [] for d in plan.folds.scored} for name in [*names, RESERVED_NAME]}
    chosen: dict[str, list[str | None]] = {domain: [] for domain in plan.folds.scored}
    folds = []
    for repeat in range(plan.repeats):
        for fold in plan.folds.tests:
            choices = entries[fold.held_out, repeat]
            winner = recommend(choices.values())
            found = {name: scores_at(plan, records, choice, fold, repeat) for name, choice in choices.items()}
            found[RESERVED_NAME] = found[winner.name] if winner else dict.fromkeys(fold.scored)
            for name, of_fold in found.items():
                for domain, score in of_fold.items():
                    scores[name][domain].append(score)
            for domain in fold.scored:
                chosen[domain].append(winner.name if winner else None)
            described = {name: choice and describe(choice) for name, choice in choices.items()}
            folds.append({"held_out": list(fold.held_out), "repeat": repeat, "choices": described})

    defined = [d for d in plan.folds.scored if any(s is not None for of in scores.values() for s in of[d])]
    results = Results(scores, defined, plan.metric)
    failures = Counter(trial.candidate.name for trial, record in records.items() if record.failed)
    errors = {
        trial.candidate.name: record.error
        for trial, record in sorted(records.items(), key=lambda item: item[0].split)
        if record.error
    }
    split_domains, promised = _random_split(plan, records, final, defined)
    rows = {
        name: {
            **results.row(name),
            "failed": failures[name],
            "error": errors.get(name),
            "random_split": promised.get(name),
            "final": (choice := final[name]) and describe(choice),
        }
        for name in names
    }
    return {
        "metric": plan.metric.name,
        "higher_is_better": plan.metric.higher_is_better,
        "selection": plan.selection,
        "inner_predictions": "held-out domains" if plan.selection == LEAVE_ONE_OUT else "validation rows",
        "repeats": plan.repeats,
        "trials": plan.trials,
        "seed": plan.seed,
        "encoder": plan.encoding.name,
        "ordered": plan.folds.ordered,
        "arguments": _arguments(plan),
        "fixed": {
            f"{entry.name}.{key}": value
            for entry in plan.methods
            for key, value in entry.learner.given().items()
        },
        "data": _describe_data(plan),
        "interval_over": results.unit,
        "random_split_over": split_domains,
        "methods": rows,
        RESERVED_NAME: {
            "method": recommended and recommended.name,
            "chosen": {domain: mode(methods) for domain, methods in chosen.items()},
            **results.row(RESERVED_NAME),
            "random_split": recommended and rows[recommended.name]["random_split"],
            "as_good": _simple_and_as_good(plan, rows) if isinstance(recommended, Blend) else None,
            "near_perfect": _is_near_perfect(plan, results),
        },
        "comparisons": _comparisons(results, [name for name in names if rows[name]["mean"] is not None]),
        "folds": folds,
    }


def under_other_rules(plan: Plan, records: Records) -> dict[str, Json]:
    """Every study has the runs that these two rules need, unless a budget has dropped some."""
    summaries = {}
    for rule in sorted({TRAINING_DOMAIN, ORACLE} - {plan.selection}) if plan.budget is None else ():
        other, tests = replace(plan, selection=rule), [fold.held_out for fold in plan.folds.tests]
        if plan.refits_for_tests and not plan.problem.can_ensemble:  # only the refits kept their outputs
            other = replace(other, blend=None, stages=())
        field = {contest: searches for contest, searches in plan.entrants.items() if contest[0] in tests}
        summaries[rule] = summarise(other, records, choose(other, records, field), None)
    return summaries


def describe(choice: Entry) -> Json:
    if isinstance(choice, Blend):
        weights = {part.name: weight for part, weight in zip(choice.parts, choice.weights, strict=True)}
        return {"trial": 0, "checkpoint": 1, "settings": {}, "runners_up": [], "weights": weights}
    return {
        "trial": choice.candidate.number,
        "checkpoint": choice.checkpoint + 1,
        "settings": choice.candidate.learner.values(),
        "runners_up": [describe(other) for other in choice.runners_up],
    }


def _random_split(
    plan: Plan, records: Records, final: dict[str, Entry | None], defined: list[str]
) -> tuple[list[str], dict[str, float]]:
    """Its domains, and each method's mean. They are the test domains, unless no model may train on those."""
    scores = {
        name: of for name, choice in final.items() if (of := random_split_scores(plan, records, choice))
    }
    wanted = plan.folds.training(plan.folds.reserved) if plan.folds.reserved else defined
    domains = [domain for domain in wanted if scores and all(domain in of for of in scores.values())]
    return domains, {name: fmean(of[domain] for domain in domains) for name, of in scores.items() if domains}


def _simple_and_as_good(plan: Plan, rows: dict[str, Json]) -> str | None:
    """The simplest method whose held-out error is hardly above the blend's."""

    def error(name: str) -> float:
        mean: float = rows[name]["mean"]
        return 1 - mean if plan.metric.higher_is_better else mean

    if plan.blend is None or rows[plan.blend]["mean"] is None:
        return None
    ranks = {
        entry.name: entry.learner.simplicity for entry in plan.methods if rows[entry.name]["mean"] is not None
    }
    simple = sorted((rank, name) for name, rank in ranks.items() if rank is not None and rank <= SIMPLE)
    return next((name for _, name in simple if error(name) <= AS_GOOD * error(plan.blend)), None)


def _is_near_perfect(plan: Plan, results: Results) -> bool:
    """Whether the procedure scores so well that a leak is the likelier cause. Benchmarks are trusted."""
    data, metric, mean = plan.data, plan.metric, results.row(RESERVED_NAME)["mean"]
    if mean is None or data.protocol:
        return False
    constant = fmean(_score_of_a_constant(plan, data.y[data.rows_of((name,))]) for name in results.defined)
    if metric.higher_is_better:
        return bool(mean >= NEAR_PERFECT_SCORE and 1 - mean < NEAR_PERFECT_ERROR * (1 - constant))
    share = NEAR_PERFECT_ERROR**2 if metric.name == "mse" else NEAR_PERFECT_ERROR
    return bool(mean < share * constant)


def _score_of_a_constant(plan: Plan, y: Array) -> float:
    """What these rows' own class shares or mean would score."""
    task = plan.data.task
    usual = np.bincount(y, minlength=len(task.classes)) / len(y) if task.classes else y.mean()
    return plan.metric(y, np.broadcast_to(usual, (len(y), *np.shape(usual))), task) or 0


def _comparisons(results: Results, complete: list[str]) -> Json | None:
    if len(complete) < 2:
        return None
    reference = REFERENCE if REFERENCE in complete else complete[0]
    leader = max(complete, key=lambda name: results.metric.sign * fmean(results.samples(name)))
    chasers = results.against(leader, complete)
    return {
        "reference": reference,
        "differences": results.against(reference, complete),
        "leader": leader,
        "not_separable_from_leader": [name for name, test in chasers.items() if test["verdict"] != "worse"],
    }


def _arguments(plan: Plan) -> Json:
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
    }


def _describe_data(plan: Plan) -> Json:
    data = plan.data
    return {
        "name": data.name,
        "task": data.task.name,
        "target": data.schema.target,
        "classes": list(data.task.classes),
        "positive": data.task.classes[data.task.positive] if len(data.task.classes) == 2 else None,
        "rows": data.sizes,
        "reserved": list(plan.folds.reserved),
        "notes": list(data.notes),
    }
