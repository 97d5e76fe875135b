"""Spreading trials over processes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import joblib
import torch

from elsewhere.core.errors import require_count
from elsewhere.methods import Method
from elsewhere.study.plan import Plan, Trial
from elsewhere.study.progress import Gauge, gauges
from elsewhere.study.records import Record
from elsewhere.study.trials import run_stack
from elsewhere.training.devices import choose_device

STACKING_ENCODERS = ("linear", "mlp")
LARGEST_STACK = 16


def stacks(plan: Plan, trials: Sequence[Trial]) -> list[list[Trial]]:
    """Group trials into jobs. Only the plan decides how, so that `jobs` cannot change any rounding."""
    groups = defaultdict(list)
    for trial in trials:
        candidate, method = trial.candidate, trial.candidate.method
        shape: object = candidate.number // LARGEST_STACK  # baselines share a job, and so its preprocessing
        if isinstance(method, Method):
            together = method.stacks and plan.encoder in STACKING_ENCODERS and not plan.data.schema.images
            structure = tuple(
                value for value in candidate.settings().values() if not isinstance(value, float)
            )
            shape = (shape, structure) if together else candidate.number
        groups[candidate.name, trial.held_out, trial.repeat, shape].append(trial)
    # Long jobs first, so that no core is left alone with one at the end.
    return sorted(groups.values(), key=_cost, reverse=True)


def _cost(stack: Sequence[Trial]) -> float:
    """A rough guess, which only orders the jobs and paces the progress bar."""
    candidate = stack[0].candidate
    return 1 + len(stack) / 4 if candidate.recipe else len(stack) / (8 if candidate.name == "trees" else 80)


@dataclass(frozen=True)
class Workers:
    jobs: int
    device: torch.device
    progress: bool

    @classmethod
    def of(cls, plan: Plan, jobs: int | None, device: str, progress: bool) -> Self:
        """By default, a job for each core, or one job for a GPU."""
        chosen = choose_device(str(device), worth_a_gpu=plan.encoder not in STACKING_ENCODERS)
        if jobs is None or jobs == -1:
            jobs = joblib.cpu_count() if chosen.type == "cpu" else 1
        require_count("jobs", jobs)
        return cls(jobs, chosen, progress)

    def run(self, plan: Plan, work: Sequence[list[Trial]], title: str) -> Iterator[tuple[Trial, Record]]:
        """Yield each trial's record as soon as its stack is done."""
        if not work:
            return
        title = f"{title} ({sum(map(len, work))} trials)"
        parallel = joblib.Parallel(min(self.jobs, len(work)), return_as="generator_unordered", batch_size=1)
        with gauges(title, [_cost(stack) for stack in work], self.progress) as tell:
            calls = (
                joblib.delayed(_job)(plan, index, work[index], self.device, tell[index])
                for index in range(len(work))
            )
            for index, records in parallel(calls):
                yield from zip(work[index], records, strict=True)


def _job(
    plan: Plan, index: int, stack: list[Trial], device: torch.device, tell: Gauge
) -> tuple[int, list[Record]]:
    records = run_stack(plan, stack, device, tell)
    tell(1)
    return index, records
