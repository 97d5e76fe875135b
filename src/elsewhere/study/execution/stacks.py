"""Which trials train together. Neither the clock nor `jobs` has a say, so neither changes any rounding."""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from elsewhere.core.seeds import digest
from elsewhere.io.images import Images
from elsewhere.methods import Method
from elsewhere.study.plan import SMALL_ENCODERS, Plan, Split, Trial

LARGEST_STACK = 32
# A stack saves the fixed cost of each operation. Past these sizes of one trial's step, that is too little to
# make up for falling out of the cache.
MOST_WEIGHTS, MOST_ACTIVATIONS = 100_000, 65_536


@dataclass(frozen=True, eq=False)
class Job:
    """Trials of one stack, to be taken to checkpoint `until`, which may be their `last`."""

    stack: str
    trials: list[Trial]
    until: int
    last: bool

    @property
    def split(self) -> Split:
        return self.trials[0].split

    @property
    def is_neural(self) -> bool:
        return self.trials[0].candidate.recipe is not None

    @property
    def weight(self) -> float:
        """A rough guess at the cost, which only orders the jobs and paces the progress bar."""
        if self.is_neural:
            return 1 + len(self.trials) / 4
        return 1 / 8 if self.trials[0].candidate.name == "trees" else 1 / 80


def stacked(
    plan: Plan, trials: Iterable[Trial], ends: Sequence[int], until: int | None = None, last: bool = True
) -> list[Job]:
    """Group trials, a split at a time and long jobs first. No stack reaches across one of the `ends`."""
    until = plan.last_checkpoint if until is None else until
    groups: dict[Split, dict[object, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        candidate, number = trial.candidate, trial.candidate.number
        place: object = number
        if gains_from_a_stack(plan, trial):
            first = [0, *ends][bisect(ends, number)]
            shape = tuple(value for value in candidate.settings().values() if not isinstance(value, float))
            place = first, (number - first) // LARGEST_STACK, shape
        groups[trial.split][candidate.name, place].append(trial)
    jobs = []
    for split, stacks in groups.items():
        each = [
            Job(digest(split, name), sorted(members, key=lambda t: t.candidate.number), until, last)
            for name, members in stacks.items()
        ]
        jobs += sorted(each, key=lambda job: -job.weight)
    return jobs


def gains_from_a_stack(plan: Plan, trial: Trial) -> bool:
    method, recipe = trial.candidate.method, trial.candidate.recipe
    if not (isinstance(method, Method) and method.stacks and recipe and plan.encoder in SMALL_ENCODERS):
        return False
    if plan.encoder == "linear":  # all trials share one pass over the rows
        return True
    x = plan.seen.x
    assert not isinstance(x, Images), "a lens turns images into arrays first"
    columns = math.prod(x.shape[1:])
    rows = recipe.batch_size or plan.n_rows(trial.split)
    weights = recipe.hidden * (columns + recipe.hidden + recipe.width)
    return weights <= MOST_WEIGHTS and rows * recipe.hidden <= MOST_ACTIVATIONS
