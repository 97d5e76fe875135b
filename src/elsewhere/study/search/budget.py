"""A search that keeps to a time, by dropping weak trials at the checkpoints.

The clock decides only how many trials go on, which is one number for all methods and folds. Which ones go
on, each fold decides by its own validation scores.
"""

import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from elsewhere.core.files import FORMAT
from elsewhere.study.design.plan import Plan
from elsewhere.study.execution.dispatch import SHARE_TRAINED_ON, Dispatcher, Forecast, Job, Tell
from elsewhere.study.execution.trials import Trial
from elsewhere.study.search.selection import Field

AIM = 0.95  # leaves room for starting up and for the report
FIRST_PLANNED_CUT = 0.09  # a smaller share of its steps says little about a trial


class BudgetedSearch:
    """`kept[c]` is how many of a method's trials each fold takes to checkpoint c. At 0, all stop."""

    def __init__(self, plan: Plan, dispatcher: Dispatcher, seconds: float, began: float, tell: Tell) -> None:
        self.dispatcher, self.plan, self.seconds = dispatcher, plan, seconds
        self.size = [seconds, self.plan.trials, FORMAT]
        earlier = dispatcher.folder.recall("budget", {})
        earlier = earlier if earlier.get("size") == self.size else {"kept": [], "spent": 0}
        self.kept: list[int] = earlier["kept"]
        self.began: float = began - earlier["spent"]
        self.tell: Tell = lambda _: tell(self._spent() / seconds)
        self.timed, self.end = False, self.plan.last_checkpoint
        schedules = (
            entry.learner.without_warmup().checkpoint_steps(len(plan.data)) for entry in plan.methods
        )
        steps = max(schedules, key=len)
        # The share of the training that is done at each checkpoint.
        self.shares = [steps[n] / steps[-1] if n < len(steps) - 1 else 1 for n in range(self.end + 1)]

    def run(self) -> Field:
        """Return the trials that each fold took to the end."""
        dispatcher, field = self.dispatcher, self.plan.entrants
        dispatcher.keeps_splits = True
        for checkpoint in range(self.end + 1):
            if checkpoint:
                field = self.plan.selector.blind.ranked(dispatcher.records, field)
            if checkpoint == len(self.kept):
                self._time_steps(field)
                self.kept.append(self._affordable(field, checkpoint) if checkpoint else self._start(field))
                dispatcher.folder.remember(
                    "budget", {"size": self.size, "kept": self.kept, "spent": self._spent()}
                )
            if self.kept[checkpoint] == 0:
                dispatcher.run(self._jobs(field, self.plan.trials, checkpoint - 1, last=True), self.tell)
                break
            field = _cut(field, self.kept[checkpoint], all_kinds=checkpoint == 0)
            if checkpoint == 0:
                dispatcher.run(self._in_one_go(field, 0, self.kept[0]), self.tell)
            dispatcher.run(self._jobs(field, self.plan.trials, checkpoint, checkpoint == self.end), self.tell)
        return field

    def _spent(self) -> float:
        return time.monotonic() - self.began

    def _time_steps(self, field: Field) -> None:
        """Take each method to its first checkpoint in one split, as a single trial and as a stack."""
        if not self.timed:
            jobs: dict[tuple[str, bool], Job] = {}
            for count in (self.plan.trials, 1):
                for job in self._jobs(field, count, 0):
                    jobs.setdefault((job.trials[0].candidate.name, len(job.trials) > 1), job)
            self.dispatcher.time([_without_warmup(job) for job in jobs.values()], self.tell)
            self.timed = True

    def _start(self, field: Field) -> int:
        """How many trials every method starts. Those that cannot be cut short run in waves."""
        started, wave = 0, 1
        while wave > started:
            self.dispatcher.run(self._in_one_go(field, started, wave), self.tell)
            started, forecast = wave, Forecast(self.dispatcher)
            cost = partial(self._whole, forecast, field, started)
            affordable = self._most(range(started + 1, self.plan.trials + 1), cost)
            all_timed = len(forecast.setup) == len(self.plan.methods)
            wave = min(affordable, 2 * started if all_timed else started + 1)
        return started

    def _affordable(self, field: Field, checkpoint: int) -> int:
        """As many as can go on if one is to reach the end. Failing that, one while there is time."""
        forecast, counts = Forecast(self.dispatcher), range(1, self.kept[-1] + 1)
        if count := self._most(
            counts, lambda count: self._rest(forecast, field, count, checkpoint, self.end)
        ):
            return count
        if not self._may_stop(field, checkpoint - 1):
            return 1
        return self._most([1], lambda count: self._rest(forecast, field, count, checkpoint, checkpoint))

    def _may_stop(self, field: Field, checkpoint: int) -> bool:
        """Not at a checkpoint that a warm-up has postponed: that method would have trained for longer."""
        if sum(entry.learner.stepwise for entry in self.plan.methods) < 2:
            return True
        for trial in self.plan.selector.needed(field):
            learner, rows = trial.candidate.learner, int(self.plan.n_rows(trial.split) * SHARE_TRAINED_ON)
            own, usual = learner.checkpoint_steps(rows), learner.without_warmup().checkpoint_steps(rows)
            if own[: checkpoint + 1][-1] != usual[: checkpoint + 1][-1]:
                return False
        return True

    def _most(self, counts: Sequence[int], cost: Callable[[int], float]) -> int:
        """The largest of the counts that fits in the time left, or 0."""
        left = AIM * self.seconds - self._spent()
        fitting = bisect_left(counts, True, key=lambda count: cost(count) > max(left, 0))
        return counts[fitting - 1] if fitting else 0

    def _whole(self, forecast: Forecast, field: Field, started: int, count: int) -> float:
        at_once = forecast.seconds(self._in_one_go(field, started, count), 0)
        return at_once + self._rest(forecast, field, count, 0, self.end)

    def _rest(self, forecast: Forecast, field: Field, count: int, first: int, last: int) -> float:
        """The time to finish if the trials, from `count` on, are halved whenever their steps have doubled."""
        seconds = self._closing(forecast, field, last)
        for checkpoint in range(first, last + 1):
            thinning = min(max(self.shares[first], FIRST_PLANNED_CUT) / self.shares[checkpoint], 1)
            jobs = self._jobs(field, max(int(count * thinning), 1), checkpoint, checkpoint == last)
            seconds += forecast.seconds(jobs, checkpoint)
        return seconds

    def _closing(self, forecast: Forecast, field: Field, checkpoint: int) -> float:
        """The time for the random split, the refits for the tests, and the final refit at its slowest."""
        reserved = self.plan.folds.reserved
        final = field[reserved, 0] if self.plan.folds.has_final else {}
        leaders = [search[0] for search in final.values() if search]
        splits = [Trial(leader, reserved, 0) for leader in leaders]
        searched = set(self.plan.selector.needed(_cut(field, 1, all_kinds=True)))
        splits = [trial for trial in splits if trial not in searched]
        refits = self.dispatcher.jobs([Trial(leader, reserved, 0, True) for leader in leaders], checkpoint)
        members = self.plan.largest_ensemble
        each = [forecast.seconds([job] * min(job.learner.ensemble_size, members), 0) for job in refits]
        jobs = self.dispatcher.jobs(splits, checkpoint)
        for (held_out, repeat), searches in field.items():
            if self.plan.refits_for_tests and held_out != reserved:
                best = [
                    c
                    for search in searches.values()
                    for c in search[:members]
                    if c in search[: c.learner.ensemble_size]
                ]
                jobs += self.dispatcher.jobs(
                    [Trial(c, held_out, repeat, True) for c in best], checkpoint, last=False
                )
        return (sum(each) if self.plan.blend else max(each, default=0)) + forecast.seconds(jobs, 0)

    def _jobs(self, field: Field, count: int, checkpoint: int, last: bool = False) -> list[Job]:
        trials = self.plan.selector.needed(_cut(field, count, all_kinds=False))
        return self.dispatcher.jobs(
            [trial for trial in trials if trial.candidate.learner.stepwise], checkpoint, last
        )

    def _in_one_go(self, field: Field, start: int, stop: int) -> list[Job]:
        trials = [trial for trial in self.plan.selector.needed(field) if not trial.candidate.learner.stepwise]
        return self.dispatcher.jobs(trial for trial in trials if start <= trial.candidate.number < stop)


def _without_warmup(job: Job) -> Job:
    """A job of the same pace, whose first checkpoint comes sooner."""
    sooner = [
        replace(trial.candidate, learner=trial.candidate.learner.without_warmup()) for trial in job.trials
    ]
    return replace(job, trials=[replace(t, candidate=c) for t, c in zip(job.trials, sooner, strict=True)])


def _cut(field: Field, count: int, all_kinds: bool) -> Field:
    return {
        contest: {
            name: search[:count] if all_kinds or (search and search[0].learner.stepwise) else search
            for name, search in searches.items()
        }
        for contest, searches in field.items()
    }
