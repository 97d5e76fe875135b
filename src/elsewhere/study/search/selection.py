"""Choosing a trial and a checkpoint by one of four rules, and recommending one of the methods.

A *contest* is one choice of a model: for a test fold in one turn, or for the final model. Its *field* is the
trials that compete, and each method's winner is its *entry*.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from elsewhere.learners import Constant
from elsewhere.model.stages import Calibration, Ensemble, Stage
from elsewhere.study.design.folds import LEAVE_ONE_OUT, ORACLE, Domains, Fold, Folds
from elsewhere.study.execution.trials import (
    MAJOR,
    MINOR,
    VALIDATION,
    VALIDATION_SAMPLE,
    Candidate,
    Merit,
    Records,
    Score,
    Trial,
)
from elsewhere.study.search.worst_group import WorstGroup
from elsewhere.targets.metrics import Metric
from elsewhere.targets.uncertainty import standard_error

# In standard errors, of the rows or of the domains, whichever is larger. A smaller lead seldom lasts.
CLEAR_LEAD = 3
# A ratio of losses. Rows of the one training domain favour whichever method has learnt most of its quirks.
LEAD_ON_ONE_DOMAIN = 1.25
MOST_WITHOUT_NOISE = 0.25  # the share of the domains that may lack a standard error of their own
BLIND_ORACLE = "the oracle's runs, by their training domains"


@dataclass(frozen=True)
class Choice:
    """A trial at its best checkpoint.

    Attributes:
        noise: the standard error of `merit.metric`, or -inf where that is undefined, so that nothing is near.
        runners_up: the next best trials, which predict together with it as an ensemble.
    """

    candidate: Candidate
    checkpoint: int
    merit: Merit
    noise: float
    runners_up: tuple["Choice", ...] = ()

    @property
    def name(self) -> str:
        """Return the method's name."""
        return self.candidate.name

    @property
    def is_constant(self) -> bool:
        """Return whether the method predicts the same for every row."""
        return isinstance(self.candidate.learner, Constant)

    @property
    def parts(self) -> tuple["Choice", ...]:
        """Return this choice alone, so that it can be used wherever a `Blend` can."""
        return (self,)

    @property
    def members(self) -> tuple["Choice", ...]:
        """Return the trials that predict: this choice and its runners-up."""
        return self, *self.runners_up

    @property
    def ensemble(self) -> Ensemble:
        """Return the stage that averages the members' outputs, with equal weights."""
        return Ensemble()

    @property
    def of_parts(self) -> Ensemble:
        """Return the stage that averages one output of each part, as a `Blend` has it."""
        return Ensemble()

    def stages(self, later: Sequence[Stage]) -> list[Stage]:
        """Return the ensemble and the later stages."""
        return [self.ensemble, *later]


@dataclass(frozen=True)
class Blend:
    """Several methods' choices, which predict together with a weight each.

    Attributes:
        scalings: each part's calibration, if the outcome is a class and the study calibrates.
        sees_domains: whether it was judged on more than one domain.
        noise: the standard error, over those domains, of its lead over the best method.
    """

    name: str
    parts: tuple[Choice, ...]
    weights: tuple[float, ...]
    merit: Merit
    scalings: tuple[Calibration, ...] = ()
    sees_domains: bool = True
    noise: float = 0.0

    @property
    def members(self) -> tuple[Choice, ...]:
        """Return the trials that predict: the members of every part."""
        return tuple(member for part in self.parts for member in part.members)

    @property
    def of_parts(self) -> Ensemble:
        """Return the stage that averages one output of each part, whose slope has joined its weight."""
        slopes = [each.slope for each in self.scalings] or [1.0] * len(self.parts)
        return Ensemble(tuple(weight * slope for weight, slope in zip(self.weights, slopes, strict=True)))

    @property
    def ensemble(self) -> Ensemble:
        """Return the stage that averages the members' outputs. A part's members share its weight equally."""
        pairs = zip(self.parts, self.of_parts.weights, strict=True)
        return Ensemble(tuple(weight / len(part.members) for part, weight in pairs for _ in part.members))

    def stages(self, later: Sequence[Stage]) -> list[Stage]:
        """Return the ensemble and the later stages, whose calibration starts from that of the parts."""
        own = {Calibration.kind: Calibration.of_a_mean(self.scalings, self.weights)} if self.scalings else {}
        return [self.ensemble, *(own.get(stage.kind, stage) for stage in later)]


Entry: TypeAlias = Choice | Blend  # what stands for a row of the table in one contest
Contest: TypeAlias = tuple[Domains, int]  # the domains that a choice must do without, and the turn
Field: TypeAlias = dict[Contest, dict[str, list[Candidate]]]  # in each contest, each method's trials
Choices: TypeAlias = dict[Contest, dict[str, Choice | None]]
Entries: TypeAlias = dict[Contest, dict[str, Entry | None]]


@dataclass(frozen=True)
class Selector:
    """Chooses among trials by one selection rule, and knows which runs that rule needs.

    Attributes:
        worst_group: scores the validation rows in place of their domains' mean, if that is the rule.
    """

    folds: Folds
    metric: Metric
    rule: str
    worst_group: WorstGroup | None = None

    @property
    def blind(self) -> Self:
        """Return a selector that reads the same runs, but gives no test domain a say, even for the oracle."""
        return replace(self, rule=BLIND_ORACLE) if self.rule == ORACLE else self

    def evidence(self, held_out: Domains) -> tuple[str, list[Fold]]:
        """Return what judges a candidate that trains without `held_out`.

        Returns:
            The part of each domain whose score counts, and the runs to read with the domains to read in each.
        """
        if self.rule == LEAVE_ONE_OUT:
            return MAJOR, self.folds.inner(held_out)
        # The oracle's final model has no test domain of its own, so it looks at every fold's.
        tests = [fold for fold in self.folds.tests if fold.held_out == held_out or not held_out]
        if self.rule == ORACLE:
            return MINOR, tests
        runs = [fold.held_out for fold in tests] if self.rule == BLIND_ORACLE else [held_out]
        return VALIDATION, [Fold(run, self.folds.training(run)) for run in runs]

    def needed(self, field: Field) -> list[Trial]:
        """Return the trials that judge and test a field. A run that several folds need is listed once."""
        trials = []
        for (held_out, turn), searches in field.items():
            runs = [held_out] if self.folds.is_test(held_out) else []
            runs += [fold.held_out for fold in self.evidence(held_out)[1]]
            candidates = [candidate for search in searches.values() for candidate in search]
            trials += [Trial(candidate, run, turn) for run in runs for candidate in candidates]
        return list(dict.fromkeys(trials))

    def judge(
        self, records: Records, candidate: Candidate, contest: Contest, only: Sequence[Fold] = ()
    ) -> Choice | None:
        """Return a candidate at its best checkpoint, or None if one of its runs failed.

        It is judged by all the `evidence`, or `only` by some of those runs.
        """
        held_out, turn = contest
        part, folds = self.evidence(held_out)
        runs = {fold: records[Trial(candidate, fold.held_out, turn)] for fold in only or folds}
        if any(run.failed for run in runs.values()):
            return None
        if self.folds.is_test(held_out) and records[Trial(candidate, held_out, turn)].failed:
            return None
        last = max(len(run.checkpoints) for run in runs.values()) - 1
        choices = []
        # The latest comes first, so that the longer-trained wins a tie. The oracle may not stop early.
        for checkpoint in [last] if self.rule == ORACLE else range(last, -1, -1):
            scores = []
            for fold, run in runs.items():
                if self.worst_group:
                    rows, outputs = run.outputs_at(checkpoint, VALIDATION_SAMPLE)
                    with_noise = candidate.learner.simplicity is not None
                    scores.append(self.worst_group.score(rows, outputs, with_noise))
                else:
                    by_domain = run.at(checkpoint).scores[part]
                    scores += [by_domain[name] for name in fold.scored if name in by_domain]
            if merit := Merit.of(scores, self.metric):
                choices.append(Choice(candidate, checkpoint, merit, self._noise(scores)))
        return max(choices, key=lambda choice: choice.merit, default=None)

    def judged_again(self, choice: Choice, scores: list[Score]) -> Choice | None:
        """Return a choice with the merit of other scores, or None if their losses are not finite."""
        merit = Merit.of(scores, self.metric)
        return merit and replace(choice, merit=merit, noise=self._noise(scores))

    def ranked(self, records: Records, field: Field) -> Field:
        """Return the field with each method's best trials so far first, and without those that failed."""
        return {
            contest: {
                name: [choice.candidate for choice in self.standings(records, search, contest)]
                for name, search in searches.items()
            }
            for contest, searches in field.items()
        }

    def choose_all(self, records: Records, field: Field) -> Choices:
        """Return each method's best trial and checkpoint in each contest, or None if all failed."""
        return {
            contest: {name: self._best(records, search, contest) for name, search in searches.items()}
            for contest, searches in field.items()
        }

    def standings(
        self, records: Records, search: list[Candidate], contest: Contest, only: Sequence[Fold] = ()
    ) -> list[Choice]:
        """Return the trials that did not fail as `judge` finds them, best first. The earlier wins a tie."""
        choices = filter(None, (self.judge(records, candidate, contest, only) for candidate in search))
        return sorted(choices, key=lambda choice: (choice.merit, -choice.candidate.number), reverse=True)

    def _best(self, records: Records, search: list[Candidate], contest: Contest) -> Choice | None:
        if not (standings := self.standings(records, search, contest)):
            return None
        best, learner = standings[0], standings[0].candidate.learner
        others = standings[1 : learner.ensemble_size]
        if (margin := learner.ensemble_margin) is not None:
            least = best.merit.loss - margin * abs(best.merit.loss)
            others = [each for each in others if each.merit.loss >= least]
        return replace(best, runners_up=tuple(others))

    def _noise(self, scores: list[Score]) -> float:
        """Return the standard error of the mean score that decides, or -inf if no domain has that score.

        A domain of a few rows cannot be cut into samples that each have an AUROC, so it has no standard error
        of its own. Where many domains lack one, the spread between the domains gives the error.
        """
        pairs = [(score.metric if self.metric.decides else score.loss, score.noise or 0) for score in scores]
        noises = [noise for value, noise in pairs if value is not None]
        if not noises:
            return -math.inf
        within = math.hypot(*noises) / len(noises)
        if len(noises) < 2 or noises.count(0) <= MOST_WITHOUT_NOISE * len(noises):
            return within
        return max(within, standard_error([value for value, _ in pairs if value is not None]))


def recommend(entries: Iterable[Entry | None]) -> Entry | None:
    """Return the entry to recommend in one contest, or None if every method failed.

    That is the blend, unless a constant is the best method or the best method leads the blend clearly.
    Otherwise it is the simplest baseline within a standard error of the best method, or else the best method
    itself. A network's score is the highest of many noisy checkpoints, so its narrow lead is mostly luck.
    """
    present = list(filter(None, entries))
    blend = next((entry for entry in present if isinstance(entry, Blend)), None)
    choices = [entry for entry in present if isinstance(entry, Choice)]
    if not choices:
        return blend
    best = max(choices, key=lambda choice: choice.merit)
    simple = [choice for choice in choices if choice.candidate.learner.simplicity is not None]
    clear_lead = CLEAR_LEAD * max([blend.noise if blend else 0, *(choice.noise for choice in simple)])
    if blend and not best.is_constant:
        is_near = not blend.sees_domains and blend.merit.loss >= LEAD_ON_ONE_DOMAIN * best.merit.loss
        if is_near or blend.merit.metric + clear_lead >= best.merit.metric:
            return blend
    near = [choice for choice in simple if choice.merit.metric + choice.noise >= best.merit.metric]
    return min(near, key=lambda choice: choice.candidate.learner.simplicity or 0, default=best)
