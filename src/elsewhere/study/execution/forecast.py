"""How long jobs will take, from the pace of the units so far."""

import heapq
from collections.abc import Sequence
from statistics import fmean, median

import numpy as np

from elsewhere.study.execution.dispatch import Dispatcher
from elsewhere.study.execution.executors import CPU
from elsewhere.study.execution.stacks import Job

SHARE_TRAINED_ON = 0.8


class Forecast:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher, self.slots = dispatcher, dispatcher.executor.slots()
        self.setup, self.scoring, self.step, self.total = {}, {}, {}, {}
        for name, by_size in dispatcher.paces.items():
            paces = [pace for size in by_size for pace in by_size[size]]
            self.setup[name] = median(pace.setup for pace in paces)
            self.total[name] = fmean(pace.total / size for size in by_size for pace in by_size[size])
            self.scoring[name] = sum(p.scoring for p in paces) / max(sum(p.scorings for p in paces), 1)
            self.step[name] = {
                size: sum(pace.training for pace in by_size[size]) / steps
                for size in sorted(by_size)
                if (steps := sum(pace.steps for pace in by_size[size]))
            }

    def seconds(self, jobs: Sequence[Job], passed: int) -> float:
        """Until the last of these jobs is done, if its trials have `passed` so many checkpoints."""
        cores = self.slots[CPU]
        free_at = {False: [0.0] * cores, True: [0.0] * (sum(self.slots.values()) - cores)}
        for job in jobs:
            workers = free_at[self.dispatcher.on_gpu(job)]
            heapq.heapreplace(workers, workers[0] + self._cost(job, passed))
        return max(free_at[False] + free_at[True])

    def _cost(self, job: Job, passed: int) -> float:
        name, size = job.trials[0].candidate.name, len(job.trials)
        if name not in self.setup:  # all of it came from the folder
            return 0
        if not self.step[name]:  # it is fitted in one go
            return self.total[name] * size * self.dispatcher.workload.growth(job.split)
        rows = self.dispatcher.workload.n_rows(job.split) * (1 if job.split.refit else SHARE_TRAINED_ON)
        slowest = max(trial.candidate.learner.checkpoint_steps(int(rows)) for trial in job.trials)
        steps = [0, *slowest][: job.until + 2]
        scorings = (
            0
            if job.split.refit and not job.split.held_out
            else max(len(steps) - 1 - passed, 0) + 2 * job.last
        )
        step = float(np.interp(size, list(self.step[name]), list(self.step[name].values())))
        training = (steps[-1] - steps[: passed + 1][-1]) * step
        return self.setup[name] + training + scorings * size * self.scoring[name]
