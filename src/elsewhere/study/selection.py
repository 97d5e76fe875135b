"""The three rules that choose a trial and a checkpoint, and which trials each one needs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from elsewhere.baselines import BASELINES
from elsewhere.study.candidates import Candidate
from elsewhere.study.folds import LEAVE_ONE_OUT, ORACLE, Domains, Fold
from elsewhere.study.plan import Plan, Trial
from elsewhere.study.records import MAJOR, MINOR, VALIDATION, WHOLE, Merit, Records


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    checkpoint: int
    merit: Merit
    noise: float  # the standard error of merit.metric; -inf where that is undefined, so that nothing is near


def evidence(plan: Plan, held_out: Domains) -> tuple[str, list[Fold]]:
    """What judges a candidate that trains without `held_out`: a part, of the scored domains of some runs."""
    if plan.selection == LEAVE_ONE_OUT:
        return MAJOR, plan.folds.inner(held_out)
    if plan.selection == ORACLE:
        # The final model has no test domain of its own, so it looks at every fold's.
        return MINOR, [fold for fold in plan.folds.tests if fold.held_out == held_out or not held_out]
    return VALIDATION, [Fold(held_out, plan.folds.training(held_out))]


def needed(plan: Plan) -> list[Trial]:
    """The trials for every fold of every repeat, and for the final choice. Folds share what they can."""
    trials = []
    for repeat, searches in enumerate(plan.candidates):
        tests = [fold.held_out for fold in plan.folds.tests]
        choices = [*tests, plan.folds.reserved] if repeat == 0 else tests
        runs = tests + [fold.held_out for held_out in choices for fold in evidence(plan, held_out)[1]]
        for held_out in dict.fromkeys(runs):
            trials += [
                Trial(candidate, held_out, repeat) for search in searches.values() for candidate in search
            ]
    return trials


def choose(plan: Plan, records: Records, method: str, held_out: Domains, repeat: int) -> Choice | None:
    """The method's best trial and checkpoint, or None if all its trials failed."""
    part, folds = evidence(plan, held_out)
    is_a_test = any(fold.held_out == held_out for fold in plan.folds.tests)
    choices = []
    for candidate in plan.candidates[repeat][method]:
        runs = [records[Trial(candidate, fold.held_out, repeat)] for fold in folds]
        if any(run.failed for run in runs) or (
            is_a_test and records[Trial(candidate, held_out, repeat)].failed
        ):
            continue
        last = max(len(run.readings) for run in runs) - 1
        # Latest first: of equals, the longer-trained wins.
        for checkpoint in [last] if plan.selection == ORACLE else range(last, -1, -1):
            parts = [run.at(checkpoint).scores[part] for run in runs]
            scores = [
                of[name] for of, fold in zip(parts, folds, strict=True) for name in fold.scored if name in of
            ]
            if merit := Merit.of(scores, plan.metric):
                noises = [score.noise or 0 for score in scores if score.metric is not None]
                noise = math.hypot(*noises) / len(noises) if noises else -math.inf
                choices.append(Choice(candidate, checkpoint, merit, noise))
    return max(choices, key=lambda choice: choice.merit, default=None)


def choose_each(plan: Plan, records: Records, held_out: Domains, repeat: int) -> dict[str, Choice | None]:
    return {entry.name: choose(plan, records, entry.name, held_out, repeat) for entry in plan.methods}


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
    scores = records[Trial(choice.candidate, fold.held_out, repeat)].at(choice.checkpoint).scores[part]
    return {name: scores[name].metric for name in fold.scored}
