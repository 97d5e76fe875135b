"""The three rules that choose a trial and a checkpoint, and which trials each one needs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from elsewhere.model.stages import Ensemble
from elsewhere.study.design.folds import LEAVE_ONE_OUT, ORACLE, Domains, Fold, Folds
from elsewhere.study.execution.trials import MAJOR, MINOR, VALIDATION, Candidate, Merit, Records, Score, Trial
from elsewhere.targets.metrics import Metric
from elsewhere.targets.uncertainty import standard_error


@dataclass(frozen=True)
class Choice:
    """A trial at its best checkpoint.

    Attributes:
        noise: the standard error of `merit.metric`, or -inf where that is undefined, so that nothing is near.
        runners_up: those that predict with it, as an ensemble.
    """

    candidate: Candidate
    checkpoint: int
    merit: Merit
    noise: float
    runners_up: tuple["Choice", ...] = ()

    @property
    def members(self) -> tuple["Choice", ...]:
        return self, *self.runners_up

    @property
    def name(self) -> str:
        return self.candidate.name

    @property
    def parts(self) -> tuple["Choice", ...]:
        return (self,)

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble()


@dataclass(frozen=True)
class Blend:
    """Several methods' choices, which predict together with a weight each."""

    name: str
    parts: tuple[Choice, ...]
    weights: tuple[float, ...]
    merit: Merit

    @property
    def members(self) -> tuple[Choice, ...]:
        return tuple(member for part in self.parts for member in part.members)

    @property
    def ensemble(self) -> Ensemble:
        """A method's weight is shared by its members."""
        pairs = zip(self.parts, self.weights, strict=True)
        return Ensemble(tuple(weight / len(part.members) for part, weight in pairs for _ in part.members))


Entry: TypeAlias = Choice | Blend  # what stands for a row of the table in one contest
Contest: TypeAlias = tuple[Domains, int]  # the domains that a choice must do without, and the repeat
Field: TypeAlias = dict[Contest, dict[str, list[Candidate]]]  # in each contest, each method's trials
Choices: TypeAlias = dict[Contest, dict[str, Choice | None]]
Entries: TypeAlias = dict[Contest, dict[str, Entry | None]]

# In standard errors. Those count the luck of the rows and not of the domains, so a smaller lead seldom lasts.
CLEAR_LEAD = 3
MOST_WITHOUT_NOISE = 0.25  # the share of the domains that may lack a standard error of their own
BLIND_ORACLE = "the oracle's runs, by their training domains"


@dataclass(frozen=True)
class Selector:
    """Chooses by one rule."""

    folds: Folds
    metric: Metric
    rule: str

    @property
    def blind(self) -> Self:
        """One that reads the same runs, and gives no test domain a say even if this is the oracle."""
        return replace(self, rule=BLIND_ORACLE) if self.rule == ORACLE else self

    def evidence(self, held_out: Domains) -> tuple[str, list[Fold]]:
        """What judges a candidate that trains without `held_out`: a part of some runs' scored domains."""
        if self.rule == LEAVE_ONE_OUT:
            return MAJOR, self.folds.inner(held_out)
        # The oracle's final model has no test domain of its own, so it looks at every fold's.
        tests = [fold for fold in self.folds.tests if fold.held_out == held_out or not held_out]
        if self.rule == ORACLE:
            return MINOR, tests
        runs = [fold.held_out for fold in tests] if self.rule == BLIND_ORACLE else [held_out]
        return VALIDATION, [Fold(run, self.folds.training(run)) for run in runs]

    def needed(self, field: Field) -> list[Trial]:
        """The trials that judge and test the field. A run that several folds need is listed once."""
        trials = []
        for (held_out, repeat), searches in field.items():
            runs = [held_out] if self._is_a_test(held_out) else []
            runs += [fold.held_out for fold in self.evidence(held_out)[1]]
            trials += [Trial(each, run, repeat) for run in runs for of in searches.values() for each in of]
        return list(dict.fromkeys(trials))

    def judge(self, records: Records, candidate: Candidate, contest: Contest) -> Choice | None:
        """A candidate's best checkpoint, or None if it diverged."""
        held_out, repeat = contest
        part, folds = self.evidence(held_out)
        runs = [records[Trial(candidate, fold.held_out, repeat)] for fold in folds]
        if any(run.failed for run in runs):
            return None
        if self._is_a_test(held_out) and records[Trial(candidate, held_out, repeat)].failed:
            return None
        last = max(len(run.checkpoints) for run in runs) - 1
        choices = []
        # Latest first: of equals, the longer-trained wins.
        for checkpoint in [last] if self.rule == ORACLE else range(last, -1, -1):
            parts = [run.at(checkpoint).scores[part] for run in runs]
            scores = [
                of[name] for of, fold in zip(parts, folds, strict=True) for name in fold.scored if name in of
            ]
            if merit := Merit.of(scores, self.metric):
                choices.append(Choice(candidate, checkpoint, merit, self._noise(scores)))
        return max(choices, key=lambda choice: choice.merit, default=None)

    def ranked(self, records: Records, field: Field) -> Field:
        """The field, best first so far."""
        return {
            contest: {
                name: [choice.candidate for choice in self._standings(records, search, contest)]
                for name, search in searches.items()
            }
            for contest, searches in field.items()
        }

    def choose_all(self, records: Records, field: Field) -> Choices:
        """In each contest, each method's best trial and checkpoint, or None if all its trials failed."""
        return {
            contest: {name: _best(self._standings(records, of, contest)) for name, of in searches.items()}
            for contest, searches in field.items()
        }

    def _noise(self, scores: list[Score]) -> float:
        """Return the standard error of the mean score that decides, or -inf if no domain has that score.

        A domain of a few rows cannot be cut into samples that each have an AUROC, so it has no error of its
        own. Where many domains lack one, the spread between the domains gives the error.
        """
        pairs = [(score.metric if self.metric.decides else score.loss, score.noise or 0) for score in scores]
        noises = [noise for value, noise in pairs if value is not None]
        if not noises:
            return -math.inf
        within = math.hypot(*noises) / len(noises)
        if len(noises) < 2 or noises.count(0) <= MOST_WITHOUT_NOISE * len(noises):
            return within
        return max(within, standard_error([value for value, _ in pairs if value is not None]))

    def _is_a_test(self, held_out: Domains) -> bool:
        return any(fold.held_out == held_out for fold in self.folds.tests)

    def _standings(self, records: Records, search: list[Candidate], contest: Contest) -> list[Choice]:
        """Best first, and of equals the earlier trial. Those that diverged are left out."""
        choices = filter(None, (self.judge(records, candidate, contest) for candidate in search))
        return sorted(choices, key=lambda choice: (choice.merit, -choice.candidate.number), reverse=True)


def _best(standings: list[Choice]) -> Choice | None:
    if not standings:
        return None
    return replace(
        standings[0], runners_up=tuple(standings[1 : standings[0].candidate.learner.ensemble_size])
    )


def recommend(entries: Iterable[Entry | None]) -> Entry | None:
    """The blend, unless one method leads it clearly.

    With no blend, it is the best method or the simplest learner within a standard error of that. A network's
    score is the highest of many noisy checkpoints, so a narrow lead is mostly luck.
    """
    present = list(filter(None, entries))
    choices = [entry for entry in present if isinstance(entry, Choice)]
    if not choices:
        return next(iter(present), None)
    best = max(choices, key=lambda choice: choice.merit)
    simple = [choice for choice in choices if choice.candidate.learner.simplicity is not None]
    noise = max((choice.noise for choice in simple), default=0)
    for blend in (entry for entry in present if isinstance(entry, Blend)):
        if (
            best.candidate.learner.simplicity != 0
            and blend.merit.metric + CLEAR_LEAD * max(noise, 0) >= best.merit.metric
        ):
            return blend
    near = [choice for choice in simple if choice.merit.metric + choice.noise >= best.merit.metric]
    return min(near, key=lambda choice: choice.candidate.learner.simplicity or 0, default=best)
