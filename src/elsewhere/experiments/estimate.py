"""How many trials a sweep has and how long they would take here, from a few steps on generated images."""

import time
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import loky

from elsewhere.benchmarks import BENCHMARKS
from elsewhere.core.encoders import SMALL_ENCODERS
from elsewhere.experiments.sweep import Sweep
from elsewhere.features.vision import hubs
from elsewhere.learners.neural.learner import NeuralLearner
from elsewhere.study.execution.forecast import SHARE_TRAINED_ON
from elsewhere.study.execution.stacks import Job, stacked
from elsewhere.study.folds import LEAVE_ONE_OUT
from elsewhere.study.plan import Plan
from elsewhere.tensors.devices import choose_devices

TIMING_SECONDS = 0.1
TIMED_ROWS = {"all": 4, None: 64}  # by --finetune
PASSES_IN_A_STEP = 3  # a step costs about as much as predicting its rows three times


class Estimate(NamedTuple):
    trials: int
    seconds: float


class Estimator:
    """A large network is timed under one method, on a small batch, and its time scaled by the rows."""

    def __init__(self, jobs: int | None, device: str) -> None:
        self.jobs, self.device = jobs, device
        self.paces: dict[object, float] = {}

    def __call__(self, sweep: Sweep) -> Estimate:
        plan = self._plan(sweep)
        entrants = sweep.entrants(plan)
        trials = plan.selector.needed(entrants)
        for repeat in range(sweep.searched or sweep.seeds, sweep.seeds):
            firsts = {name: search[:1] for name, search in next(iter(entrants.values())).items()}
            trials += plan.selector.needed({(fold.held_out, repeat): firsts for fold in plan.folds.tests})
        devices = choose_devices(self.device, plan.problem.encoder not in SMALL_ENCODERS)
        workers = (self.jobs or loky.cpu_count()) if devices == ["cpu"] else len(devices)
        seconds = sum(
            self._seconds(sweep, plan, job, devices[0]) for job in stacked(plan, trials, [plan.trials])
        )
        return Estimate(len(trials), seconds / workers)

    def _plan(self, sweep: Sweep) -> Plan:
        stand_in = BENCHMARKS[sweep.benchmark].stand_in
        if sweep.generated or not stand_in:
            return sweep.plan(sweep.data(None, 0, False), 0)
        if sweep.finetune == "none":  # only an MLP trains, on features about as many as these pixels
            return replace(sweep, encoder="mlp", finetune=None).plan(stand_in(False, **sweep.options), 0)
        network = None
        if sweep.finetune:
            network = hubs.library(hubs.TIMM).create_model(sweep.encoder, num_classes=0)
        return sweep.plan(stand_in(True, **sweep.options), 0, network)

    def _seconds(self, sweep: Sweep, plan: Plan, job: Job, device: str) -> float:
        candidate = job.trials[0].candidate
        assert isinstance(candidate.learner, NeuralLearner)
        recipe = candidate.learner.recipe
        if plan.problem.encoder in SMALL_ENCODERS:
            kind: object = (
                plan.problem.encoder,
                len(plan.data),
                plan.metric.name,
                candidate.name,
                len(job.trials),
            )
            if kind not in self.paces:
                self.paces[kind] = _step_seconds(plan, job, device)
            return recipe.steps * self.paces[kind]
        if (kind := (sweep.encoder, plan.problem.row_size)) not in self.paces:
            rows = TIMED_ROWS[sweep.finetune]
            drawn = max(rows, 2 * len(plan.folds.training(job.split.held_out)))
            self.paces[kind] = _step_seconds(plan, job, device, batch_size=rows) / drawn
        images = len(plan.data) if sweep.generated else BENCHMARKS[sweep.benchmark].images
        images = min(images, (sweep.most_rows or images) * len(plan.data.domains))
        held_out = images * len(job.split.held_out) / len(plan.data.domains)
        tests = recipe.checkpoints if plan.selection == LEAVE_ONE_OUT else min(recipe.checkpoints, 2)
        scored = (images - held_out) * (1 - SHARE_TRAINED_ON) * recipe.checkpoints + held_out * tests
        return (recipe.steps * recipe.batch_size + scored / PASSES_IN_A_STEP) * self.paces[kind]


def _step_seconds(plan: Plan, job: Job, device: str, **settings: int) -> float:
    prepared, endless = plan.prepare(*job.rows), {"steps": 10**9, "checkpoints": 1, "emphasis": 1, **settings}
    trials = [(trial.candidate.learner.fix(endless), trial.candidate.number) for trial in job.trials]
    with job.learner.computing(1, device):
        run = job.learner.start(trials, prepared.examples, prepared.seed, device)
        for seconds in (0, TIMING_SECONDS):  # the first step sets things up
            run.advance(time.perf_counter() + seconds)
    return median(run.step_seconds[1:])
