"""Which trials train together. Neither the clock nor `jobs` has a say, so neither changes any rounding."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from elsewhere.core.examples import View
from elsewhere.core.seeds import digest
from elsewhere.learners import Learner
from elsewhere.study.execution.trials import Split, Trial
from elsewhere.study.execution.workload import Workload

LARGEST_STACK = 32


@dataclass(frozen=True, eq=False)
class Job:
    """Trials of one stack, to be taken to checkpoint `until`, which may be their `last`.

    A job that `serves` has one trial, whose predictor is wanted.
    """

    stack: str
    trials: list[Trial]
    until: int
    last: bool
    serves: bool = False

    def halves(self) -> list["Job"]:
        middle = len(self.trials) // 2
        parts = self.trials[:middle], self.trials[middle:]
        return [replace(self, stack=digest(self.stack, n), trials=part) for n, part in enumerate(parts)]

    @property
    def split(self) -> Split:
        return self.trials[0].split

    @property
    def learner(self) -> Learner:
        return self.trials[0].candidate.learner

    @property
    def rows(self) -> tuple[Split, str, View]:
        """Names the prepared split that it needs."""
        return self.split, self.learner.form, self.trials[0].candidate.view

    @property
    def weight(self) -> float:
        """A rough guess at the cost, which only orders the jobs and paces the progress bar."""
        return self.learner.cost(len(self.trials))


def stacked(
    workload: Workload,
    trials: Iterable[Trial],
    ends: Sequence[int],
    until: int | None = None,
    last: bool = True,
) -> list[Job]:
    """Group trials, a split at a time and long jobs first. No stack reaches across one of the `ends`."""
    until = workload.last_checkpoint if until is None else until
    groups: dict[Split, dict[object, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        candidate, number = trial.candidate, trial.candidate.number
        place: object = number
        if (shape := candidate.learner.stack_key(workload.problem, workload.n_rows(trial.split))) is not None:
            first = [0, *ends][bisect(ends, number)]
            place = first, (number - first) // LARGEST_STACK, shape, candidate.view
        groups[trial.split][candidate.name, place].append(trial)
    jobs = []
    for split, stacks in groups.items():
        each = [
            Job(digest(split, name), sorted(members, key=lambda t: t.candidate.number), until, last)
            for name, members in stacks.items()
        ]
        jobs += sorted(each, key=lambda job: -job.weight)
    return jobs
