"""Handing units to workers, and storing what comes back."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from elsewhere.core.errors import InputError
from elsewhere.core.examples import View
from elsewhere.study.execution.executors import CPU, Executor
from elsewhere.study.execution.records import Record
from elsewhere.study.execution.stacks import Job, stacked
from elsewhere.study.execution.store import RunFolder
from elsewhere.study.execution.trials import Split, Trial
from elsewhere.study.execution.units import Outcome, Pace, WorkUnit
from elsewhere.study.execution.workload import Workload

UNIT_SECONDS = 5.0

Tell = Callable[[float], None]


class Dispatcher:
    """Runs what the folder does not have yet.

    Attributes:
        records: each trial as far as it has been asked for, even if the folder has more.
        paces: what the units took, by method and number of trials.
        keeps_splits: whether the splits will be needed again.
    """

    def __init__(self, workload: Workload, folder: RunFolder, executor: Executor) -> None:
        self.workload, self.folder, self.executor = workload, folder, executor
        self.records: dict[Trial, Record] = {}
        self.paces: dict[str, dict[int, list[Pace]]] = defaultdict(lambda: defaultdict(list))
        self.prepared_splits: dict[tuple[Split, str, View], object] = {}
        self.keeps_splits = False
        # The sizes of the search so far. More trials form new stacks, and leave the earlier ones as they are.
        self.ends = sorted({*folder.recall("stack_ends", []), workload.trials})
        folder.remember("stack_ends", self.ends)

    def jobs(self, trials: Iterable[Trial], until: int | None = None, last: bool = True) -> list[Job]:
        return stacked(self.workload, trials, self.ends, until, last)

    def run(self, jobs: Sequence[Job], tell: Tell) -> None:
        """Bring the records up to date, from the folder where it can serve.

        A stack that raises runs again in halves, until the trials that are to blame stand alone.
        """
        while jobs:
            lacking, jobs = [job for job in jobs if not self._recall(job)], []
            for job, outcome in self._units(lacking, tell):
                if outcome.snapshot is None:
                    self.folder.drop_snapshot(job.stack)
                if outcome.records[0].error and len(job.trials) > 1:
                    jobs = [*jobs, *job.halves()]
                    continue
                for trial, record in zip(job.trials, outcome.records, strict=True):
                    self.records[trial] = self.folder.write(self.workload.key(trial), trial, record).upto(
                        job.until
                    )
                if outcome.traceback:
                    self._stop_if_all_raise(job.trials[0], outcome.traceback)

    def _stop_if_all_raise(self, trial: Trial, traceback: str) -> None:
        """A whole search of trials that raise is a fault in the code, which no one wants to hear of last."""
        name = trial.candidate.name
        own = {each: record for each, record in self.records.items() if each.candidate.name == name}
        numbers = {each.candidate.number for each in own}
        if len(numbers) >= self.workload.trials and all(record.error for record in own.values()):
            raise InputError(f"Every trial of {name} has raised. The last one:\n{traceback.rstrip()}")

    def time(self, jobs: Sequence[Job], tell: Tell) -> None:
        """Run jobs for their paces alone."""
        deque(self._units(jobs, tell, stored=False), maxlen=0)

    def refit(self, ends: dict[Trial, int], tell: Tell) -> list[Outcome]:
        """Take each trial to its own checkpoint. They run apart, and keep apart snapshots."""
        jobs = [
            Job(self.workload.key(trial), [trial], until, True, serves=True) for trial, until in ends.items()
        ]
        outcomes = dict(self._units(jobs, tell))
        return [outcomes[job] for job in jobs]

    def _recall(self, job: Job) -> bool:
        """A stack is served whole or runs whole, so that it rounds as an uninterrupted one would.

        A trial that raised runs again, since its machine or a library may have changed.
        """
        records = {}
        for trial in job.trials:
            stored = filter(None, map(self.folder.read, self.workload.keys(trial)))
            record = next((r for r in stored if r.serves(job.until, job.last, self.workload.metric)), None)
            if record is None or record.error:
                return False
            records[trial] = record.upto(job.until)
        self.records |= records
        return True

    def _units(self, jobs: Sequence[Job], tell: Tell, stored: bool = True) -> Iterator[tuple[Job, Outcome]]:
        """Yield each job with its last outcome. A job that pauses goes on first, so few are half done."""
        waiting = {gpu: deque(job for job in jobs if self.on_gpu(job) == gpu) for gpu in (True, False)}
        running: dict[Future[Outcome], tuple[Job, str]] = {}
        unfinished, shares = Counter(job.rows for job in jobs), dict.fromkeys(jobs, 0.0)
        total, done = sum(job.weight for job in jobs), 0.0
        while unfinished.total():
            busy, slots = Counter(place for _, place in running.values()), self.executor.slots()
            # One more than there are slots, so that no worker waits while results are stored.
            free = [place for place in slots if waiting[place != CPU] and busy[place] <= slots[place]]
            if place := min(free, key=lambda place: busy[place] / slots[place], default=None):
                job = waiting[place != CPU].popleft()
                future = self.executor.submit(place, self._prepared(job), self._unit(job, stored))
                running[future] = job, place
            for future in wait(running, 0 if place else 1, FIRST_COMPLETED).done:
                (job, place), outcome = running.pop(future), self.executor.result(future)
                self.paces[job.trials[0].candidate.name][len(job.trials)].append(outcome.pace)
                done, shares[job] = done + job.weight * (outcome.share - shares[job]), outcome.share
                if stored and outcome.snapshot:
                    self.folder.write_snapshot(job.stack, outcome.snapshot)
                if outcome.share < 1:
                    waiting[place != CPU].appendleft(job)
                    continue
                unfinished[job.rows] -= 1
                if not (unfinished[job.rows] or self.keeps_splits):
                    del self.prepared_splits[job.rows]
                yield job, outcome
            tell(done / total)

    def on_gpu(self, job: Job) -> bool:
        return job.learner.stepwise and self.executor.uses_gpus

    def _prepared(self, job: Job) -> object:
        if job.rows not in self.prepared_splits:
            self.prepared_splits[job.rows] = self.executor.share(self.workload.prepare(*job.rows))
        return self.prepared_splits[job.rows]

    def _unit(self, job: Job, stored: bool) -> WorkUnit:
        candidates = {self.workload.key(trial): trial.candidate for trial in job.trials}
        if not stored:
            return WorkUnit(candidates, job.until, job.last, None, float("inf"))
        start = self.folder.read_snapshot(job.stack)
        if start and (start.about["state"]["towards"] > job.until or candidates.keys() - start.about["keys"]):
            start = None
        # A backbone's refit is long and runs alone. The machine sets its threads, so `jobs` changes nothing.
        threads = self.executor.cores if job.split.refit and self.workload.problem.fine_tunes else 1
        keeps = self.workload.keeps_whole(job.trials[0])
        return WorkUnit(candidates, job.until, job.last, start, UNIT_SECONDS, threads, keeps, job.serves)
