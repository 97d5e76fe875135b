"""A worker's task: take some trials a few seconds further, and hand back all that is needed to go on.

Workers keep nothing and write nothing, so one mechanism serves resuming, pruning and clusters. Where a leg
ends changes no result.
"""

import time
from bisect import bisect_left
from dataclasses import asdict, dataclass

import torch

from elsewhere.core.examples import Predictor
from elsewhere.core.seeds import derive
from elsewhere.learners import Baseline, Constant
from elsewhere.learners.neural.trainer import Checkpoint, Training
from elsewhere.methods import Method
from elsewhere.networks.network import FittedNetwork
from elsewhere.study.candidates import Candidate
from elsewhere.study.execution.prepared import PreparedSplit
from elsewhere.study.execution.records import Record
from elsewhere.study.execution.snapshots import Snapshot
from elsewhere.tensors.devices import repeatable
from elsewhere.tensors.threads import torch_threads

# A leg is longer for a network that is slow to build or large to send, so that neither costs much.
SLOW_SETUP_SECONDS, MANY_WEIGHTS = 0.5, 1e6


@dataclass(frozen=True)
class WorkUnit:
    """Candidates, by their trials' keys, on their way to checkpoint `until`.

    Attributes:
        last: they go no further, so their best and last checkpoints are scored on the held-out domains.
        start: where they are now. It may hold other trials too, which are dropped.
    """

    candidates: dict[str, Candidate]
    until: int
    last: bool
    start: Snapshot | None
    seconds: float
    threads: int = 1
    keeps_predictions: bool = False


@dataclass
class Pace:
    """The seconds that a leg took to set up, for `training` some steps, and for `scoring` single trials."""

    setup: float
    training: float = 0
    steps: int = 0
    scoring: float = 0
    scorings: int = 0


@dataclass(frozen=True)
class Outcome:
    """`share` is how much of the way to `until` is done. A refit that has got there has a `predictor`."""

    records: list[Record]
    share: float
    pace: Pace
    snapshot: Snapshot | None = None
    predictor: Predictor | None = None


def run_unit(bench: PreparedSplit, leg: WorkUnit, device: str) -> Outcome:
    method = next(iter(leg.candidates.values())).method
    if len(bench.examples.task.classes) == 1:
        method = Constant()
    if isinstance(method, Baseline):
        method.import_library()
    with torch_threads(leg.threads):
        if isinstance(method, Baseline):
            return _fit(bench, method, leg)
        with repeatable(torch.device(device)):  # the scoring too
            return _Networks(bench, leg, torch.device(device)).run()


def _fit(bench: PreparedSplit, baseline: Baseline, leg: WorkUnit) -> Outcome:
    began, record = time.perf_counter(), Record(finished=True)
    predictor = baseline.fit(bench.examples, derive(bench.seed, "baseline"))
    record.add(bench.read(predictor, 0, {}, leg.keeps_predictions))
    if not record.failed:
        bench.test(predictor, record.readings[0])
    pace = Pace(0, scoring=time.perf_counter() - began, scorings=1)
    return Outcome([record] * len(leg.candidates), 1, pace, predictor=predictor if bench.refit else None)


class _Networks:
    """Scores a stack at its checkpoints, and keeps each trial's best weights until they are tested."""

    def __init__(self, bench: PreparedSplit, leg: WorkUnit, device: torch.device) -> None:
        began = time.perf_counter()
        self.bench, self.leg = bench, leg
        trials = [
            (c.method, c.recipe, c.number)
            for c in leg.candidates.values()
            if isinstance(c.method, Method) and c.recipe
        ]
        self.training = Training(trials, bench.examples, bench.encoder, bench.seed, device)
        self.records = {key: Record() for key in leg.candidates}
        self.best: dict[str, FittedNetwork] = {}
        if leg.start:
            self._restore(leg.start)
        self.pace = Pace(time.perf_counter() - began)

    def run(self) -> Outcome:
        training, records = self.training, list(self.records.values())
        stretch = 1 + self.pace.setup / SLOW_SETUP_SECONDS + training.stack.weights.shape[1] / MANY_WEIGHTS
        deadline = time.perf_counter() + self.leg.seconds * stretch
        goal, keys = training.step_of(self.leg.until), list(self.records)
        while not (arrived := training.step >= goal or all(record.failed for record in records)):
            if training.step_seconds and time.perf_counter() > deadline:
                break
            for checkpoint in training.advance(deadline) or ():
                self._score(keys[checkpoint.row], checkpoint)
        timed = training.step_seconds[1:] or training.step_seconds  # the first step also warms up
        self.pace.training, self.pace.steps = sum(timed), len(timed)
        if not arrived:
            return Outcome(records, training.step / goal, self.pace, self._snapshot())
        if self.bench.refit:
            return Outcome(
                records, 1, self.pace, predictor=None if records[0].failed else self.training.now(0).cpu()
            )
        if self.leg.last or training.progress == 1:
            self._test()
        finished = all(record.finished for record in records)
        return Outcome(records, 1, self.pace, None if finished else self._snapshot())

    def _score(self, key: str, checkpoint: Checkpoint) -> None:
        record, began = self.records[key], time.perf_counter()
        if record.failed or checkpoint.predictor is None:
            record.add(None)
            return
        reading = self.bench.read(
            checkpoint.predictor, checkpoint.step, checkpoint.terms, self.leg.keeps_predictions
        )
        record.add(reading)
        # A trial with a shorter warm-up runs ahead of its stack, so any checkpoint may prove to be its last.
        if not record.failed and any(stops != self.training.stops[0] for stops in self.training.stops):
            self.bench.test(checkpoint.predictor, reading)
        record.finished |= self.training.progress == 1
        if self.bench.validation and not reading.is_tested and record.best(self.bench.metric) is reading:
            self.best[key] = checkpoint.predictor
        self.pace.scoring += time.perf_counter() - began
        self.pace.scorings += 1

    def _test(self) -> None:
        for row, (key, record) in enumerate(self.records.items()):
            if not record.failed:
                self.bench.test(self.training.now(row), record.readings[-1])
                if key in self.best and (best := record.best(self.bench.metric)):
                    self.bench.test(self.best[key], best)

    def _snapshot(self) -> Snapshot:
        counters, tensors = self.training.state()
        for key, best in self.best.items():
            tensors |= {f"{key}.{name}": value for name, value in best.state.items()}
        about = {
            "keys": list(self.records),
            "records": [asdict(record) for record in self.records.values()],
            "towards": min(bisect_left(stops, self.training.step) for stops in self.training.stops),
        }
        return Snapshot.of(about | counters, tensors)

    def _restore(self, snapshot: Snapshot) -> None:
        about, tensors = snapshot.about, snapshot.tensors()
        rows = [about["keys"].index(key) for key in self.records]
        self.training.restore(about, tensors, rows)
        for key, row in zip(self.records, rows, strict=True):
            self.records[key] = Record.from_json(about["records"][row])
            best = {
                n.removeprefix(f"{key}."): value.clone() for n, value in tensors.items() if n.startswith(key)
            }
            if best:
                self.best[key] = self.training.fitted(best)
