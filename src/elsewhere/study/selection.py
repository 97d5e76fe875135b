"""The three rules that choose a trial and a checkpoint, and which trials each one needs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from elsewhere.data.splits import split
from elsewhere.learners import BASELINES
from elsewhere.study.candidates import Candidate
from elsewhere.study.ensembles import combined
from elsewhere.study.execution.records import MAJOR, MINOR, VALIDATION, WHOLE, Merit, Records
from elsewhere.study.folds import LEAVE_ONE_OUT, ORACLE, Domains, Fold
from elsewhere.study.plan import Plan, Trial


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    checkpoint: int
    merit: Merit
    noise: float  # the standard error of merit.metric; -inf where that is undefined, so that nothing is near
    runners_up: tuple["Choice", ...] = ()  # those that predict with it, as an ensemble

    @property
    def members(self) -> tuple["Choice", ...]:
        return self, *self.runners_up


Contest: TypeAlias = tuple[Domains, int]  # the domains that a choice must do without, and the repeat
Field: TypeAlias = dict[Contest, dict[str, list[Candidate]]]
Choices: TypeAlias = dict[Contest, dict[str, Choice | None]]

ORACLE_SO_FAR = "the oracle's runs, by their training domains"


def evidence(plan: Plan, held_out: Domains, rule: str) -> tuple[str, list[Fold]]:
    """What judges a candidate that trains without `held_out`: a part, of the scored domains of some runs."""
    if rule == LEAVE_ONE_OUT:
        return MAJOR, plan.folds.inner(held_out)
    # The oracle's final model has no test domain of its own, so it looks at every fold's.
    tests = [fold for fold in plan.folds.tests if fold.held_out == held_out or not held_out]
    if rule == ORACLE:
        return MINOR, tests
    runs = [fold.held_out for fold in tests] if rule == ORACLE_SO_FAR else [held_out]
    return VALIDATION, [Fold(run, plan.folds.training(run)) for run in runs]


def entrants(plan: Plan) -> Field:
    """All the candidates, for every fold of every repeat and for the final choice."""
    tests = [fold.held_out for fold in plan.folds.tests]
    return {
        (held_out, repeat): searches
        for repeat, searches in enumerate(plan.candidates)
        for held_out in (tests if repeat else plan.folds.choices)
    }


def needed(plan: Plan, field: Field) -> list[Trial]:
    """The trials that judge and test the field. A run that several folds need is listed once."""
    tests = [fold.held_out for fold in plan.folds.tests]
    trials = []
    for (held_out, repeat), searches in field.items():
        runs = [held_out] * (held_out in tests) + [
            f.held_out for f in evidence(plan, held_out, plan.selection)[1]
        ]
        trials += [
            Trial(each, run, repeat) for run in runs for search in searches.values() for each in search
        ]
    return list(dict.fromkeys(trials))


def judge(plan: Plan, records: Records, candidate: Candidate, contest: Contest, rule: str) -> Choice | None:
    """A candidate's best checkpoint, or None if it diverged."""
    held_out, repeat = contest
    part, folds = evidence(plan, held_out, rule)
    runs = [records[Trial(candidate, fold.held_out, repeat)] for fold in folds]
    is_a_test = any(fold.held_out == held_out for fold in plan.folds.tests)
    if any(run.failed for run in runs) or (is_a_test and records[Trial(candidate, held_out, repeat)].failed):
        return None
    last = max(len(run.readings) for run in runs) - 1
    choices = []
    # Latest first: of equals, the longer-trained wins.
    for checkpoint in [last] if rule == ORACLE else range(last, -1, -1):
        parts = [run.at(checkpoint).scores[part] for run in runs]
        scores = [
            of[name] for of, fold in zip(parts, folds, strict=True) for name in fold.scored if name in of
        ]
        if merit := Merit.of(scores, plan.metric):
            noises = [score.noise or 0 for score in scores if score.metric is not None]
            noise = math.hypot(*noises) / len(noises) if noises else -math.inf
            choices.append(Choice(candidate, checkpoint, merit, noise))
    return max(choices, key=lambda choice: choice.merit, default=None)


def _standings(
    plan: Plan, records: Records, search: list[Candidate], contest: Contest, rule: str
) -> list[Choice]:
    """Best first, and of equals the earlier trial. Those that diverged are left out."""
    choices = filter(None, (judge(plan, records, candidate, contest, rule) for candidate in search))
    return sorted(choices, key=lambda choice: (choice.merit, -choice.candidate.number), reverse=True)


def ranked(plan: Plan, records: Records, field: Field) -> Field:
    """The field, best first so far. Even under the oracle rule, no test domain has a say in this."""
    rule = ORACLE_SO_FAR if plan.selection == ORACLE else plan.selection
    return {
        contest: {
            name: [choice.candidate for choice in _standings(plan, records, search, contest, rule)]
            for name, search in searches.items()
        }
        for contest, searches in field.items()
    }


def choose_all(plan: Plan, records: Records, field: Field) -> Choices:
    """In each contest, each method's best trial and checkpoint, or None if all its trials failed."""
    return {
        contest: {
            name: _best(_standings(plan, records, search, contest, plan.selection))
            for name, search in searches.items()
        }
        for contest, searches in field.items()
    }


def _best(standings: list[Choice]) -> Choice | None:
    if not standings:
        return None
    recipe = standings[0].candidate.recipe
    return replace(standings[0], runners_up=tuple(standings[1 : recipe.ensemble if recipe else 1]))


def recommend(choices: Iterable[Choice | None]) -> Choice | None:
    """The best of the methods' choices, or the simplest baseline within one standard error of it.

    A network's score is the highest of many noisy checkpoints, so a narrow lead is mostly luck.
    """
    present = list(filter(None, choices))
    if not present:
        return None
    best = max(present, key=lambda choice: choice.merit)
    for kind in BASELINES:
        for choice in present:
            if (
                isinstance(choice.candidate.method, kind)
                and choice.merit.metric + choice.noise >= best.merit.metric
            ):
                return choice
    return best


def scores_at(
    plan: Plan, records: Records, choice: Choice | None, fold: Fold, repeat: int
) -> dict[str, float | None]:
    """What a choice scores on the fold's test domains.

    A benchmark is scored on each domain's 80%, as in DomainBed, and so is the oracle, which saw the rest.
    """
    if choice is None:
        return dict.fromkeys(fold.scored)
    part = MAJOR if plan.data.protocol or plan.selection == ORACLE else WHOLE
    readings = [records[Trial(c.candidate, fold.held_out, repeat)].at(c.checkpoint) for c in choice.members]
    if not choice.runners_up:
        return {name: readings[0].scores[part][name].metric for name in fold.scored}
    data, scores = plan.data, {}
    for name in fold.scored:
        rows = data.rows_of((name,))
        predictions = combined([(reading.predictions or {})[name] for reading in readings], data.task)
        scored = np.isin(rows, split(data, rows, plan.seed_of(repeat))[0] if part == MAJOR else rows)
        scores[name] = plan.metric(data.y[rows[scored]], predictions[scored], data.task)
    return scores
