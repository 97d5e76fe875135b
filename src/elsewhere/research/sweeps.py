"""A sweep, which is one comparison within an experiment: its declaration, its training and its duration."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import loky
import numpy as np
from torch import nn

from elsewhere.core.devices import choose_devices
from elsewhere.core.progress import bar
from elsewhere.core.reproducibility import digest, generator
from elsewhere.core.settings import OneOf
from elsewhere.core.types import AnyPath, Json
from elsewhere.data.benchmarks import BENCHMARKS, benchmark
from elsewhere.data.dataset import Data
from elsewhere.features.backbones import image_models
from elsewhere.features.examples import SMALL_ENCODERS
from elsewhere.neural.methods import Method
from elsewhere.neural.neural_learner import NeuralLearner
from elsewhere.research.paper_variants import bottleneck
from elsewhere.study.design.folds import LEAVE_ONE_OUT, TRAINING_DOMAIN
from elsewhere.study.design.options import Options
from elsewhere.study.execution.dispatch import SHARE_TRAINED_ON, Dispatcher, Job, Tell, stacked
from elsewhere.study.execution.executors import Executor
from elsewhere.study.execution.placement import open_executor
from elsewhere.study.execution.run_folder import open_trials
from elsewhere.study.execution.trials import Candidate, CheckpointScores, Record, Trial
from elsewhere.study.search.inner_predictions import scores_at
from elsewhere.study.search.plan import Plan
from elsewhere.study.search.selection import Choice, Field
from elsewhere.study.search.workload import PlannedWork, identity_of

SMOKE_ROWS = 40
STUDIES = "studies"  # the subfolder for the trials
TIMING_SECONDS = 0.1
TIMED_ROWS = {"all": 4, None: 64}  # the batch on which a large network is timed, by --finetune
PASSES_IN_A_STEP = 3  # a step costs about as much as predicting its rows three times


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """Some methods on one benchmark, under one protocol. A field that `compare` has too means the same.

    Attributes:
        options: the options of the benchmark, such as its number of rows.
        most_rows: the most rows to keep of each domain.
        trials: the most trials of a method. A method with a smaller grid, or nothing to search, has fewer.
        unsearched: the methods that run only their first trial.
        searched: how many seeds run all the trials. The best on average is then chosen for all seeds. With 0,
            each seed has its own draws and its own choice, as in DomainBed.
        probes_entropy: whether each checkpoint also measures the Twins paper's objective.
        generated: whether generated images stand in for the benchmark's.
    """

    benchmark: str
    methods: Mapping[str, Method]
    settings: Mapping[str, object]
    encoder: str
    trials: int
    seeds: int
    searched: int = 0
    unsearched: tuple[str, ...] = ()
    test_domains: tuple[str, ...] = ()
    options: Mapping[str, int] = field(default_factory=dict)
    most_rows: int | None = None
    finetune: str | None = None
    metric: str = "accuracy"
    selection: str = TRAINING_DOMAIN
    probes_entropy: bool = False
    generated: bool = False

    @property
    def redraws(self) -> bool:
        """Return whether each seed draws the data anew, as it does for benchmarks that need no files."""
        return BENCHMARKS[self.benchmark].stand_in is None

    def capped(self, seeds: int | None = None, trials: int | None = None) -> "Sweep":
        """Return the sweep with at most so many seeds and trials."""
        seeds, trials = min(self.seeds, seeds or self.seeds), min(self.trials, trials or self.trials)
        return replace(self, seeds=seeds, trials=trials, searched=min(self.searched, seeds))

    def smoke(self) -> "Sweep":
        """Return the smallest form of the sweep that still takes every path through the code."""
        small = {"steps": 2, "checkpoints": 1 + self.probes_entropy}
        small |= {} if self.redraws else {"batch_size": 12}
        return replace(
            self,
            settings={**self.settings, **small},
            encoder="bare-cnn" if self.finetune else self.encoder,
            finetune=None,
            trials=min(self.trials, 2),
            seeds=2 if self.searched else 1,
            searched=min(self.searched, 1),
            options={**self.options, "rows": SMOKE_ROWS} if self.redraws else self.options,
            generated=True,
        )

    def data(self, data_dir: AnyPath | None, seed: int, progress: bool) -> Data:
        """Return the sweep's benchmark, or its generated stand-in."""
        if self.generated and (stand_in := BENCHMARKS[self.benchmark].stand_in):
            return stand_in(False, **self.options)
        data = benchmark(self.benchmark, data_dir=data_dir, seed=seed, progress=progress, **self.options)
        return data if self.most_rows is None else thinned(data, self.most_rows)

    def plan(self, data: Data, seed: int, encoder: nn.Module | None = None) -> Plan:
        """Return the plan that runs the sweep on some data. `encoder` stands in for a pretrained network."""
        # Holding out every pair of many domains would take a smoke test minutes.
        is_abridged = self.generated and self.selection == LEAVE_ONE_OUT and len(data.domains) > 3
        options = Options(
            methods=self.methods,
            metric=self.metric,
            selection=self.selection,
            test_domains=data.domains[:1] if is_abridged else self.test_domains,
            trials=self.trials,
            repeats=self.seeds,
            seed=seed,
            settings=self.settings,
            encoder=encoder or self.encoder,
            finetune=None if encoder else self.finetune,
            keep_samples=False,
            full_search=True,
            domainbed_framing=bool(self.finetune) and not self.generated,
        )
        return replace(Plan.of(data, options), stages=(), probe=bottleneck if self.probes_entropy else None)

    def entrants(self, plan: Plan) -> Field:
        """Return the candidates of each fold, for the seeds that search."""
        sizes = {entry.name: _distinct(entry, self.trials) for entry in plan.methods}
        sizes |= dict.fromkeys(self.unsearched, 1)
        draws = plan.candidates[:1] * self.searched or plan.candidates
        return {
            (fold.held_out, repeat): {name: search[: sizes[name]] for name, search in searches.items()}
            for repeat, searches in enumerate(draws)
            for fold in plan.folds.tests
        }


def _distinct(entry: Candidate, trials: int) -> int:
    """Return how many different trials a method's search has."""
    sizes = (len(of.options) if isinstance(of, OneOf) else trials for of in entry.learner.searches().values())
    return max(sizes, default=1)


def thinned(data: Data, most: int) -> Data:
    """Return the data with a random sample of at most `most` rows from each domain."""
    rng = generator(0, "thinning")
    rows = np.sort(np.concatenate([rng.permutation(data.rows_of((name,)))[:most] for name in data.domains]))
    return data.take(rows)


@dataclass(frozen=True)
class Place:
    """Where an experiment keeps its files and runs its trials. The fields mean what they do in `compare`."""

    out: Path
    data_dir: AnyPath | None = None
    jobs: int | None = None
    device: str = "auto"
    ray: str | None = None
    progress: bool = True


@dataclass
class Measured:
    """What one method scored in a sweep. Each list has an entry for each seed, None where it diverged.

    Attributes:
        scores: the test scores, by selection rule and test domain.
        validation: the mean score on the training domains, in the first fold.
        curves: the chosen trial's checkpoints, in the first fold.
        chosen: the values of the searched settings in that trial.
        trials: if the seeds search together, each trial's mean test score under each seed that searches.
    """

    scores: dict[str, dict[str, list[float | None]]] = field(default_factory=dict)
    validation: list[float | None] = field(default_factory=list)
    curves: list[list[CheckpointScores]] = field(default_factory=list)
    chosen: list[Json | None] = field(default_factory=list)
    trials: list[list[float | None]] = field(default_factory=list)


class Measurement:
    """The training and scoring of one sweep. It fits no final model."""

    def __init__(self, sweep: Sweep, seed: int, place: Place) -> None:
        self.sweep, self.place = sweep, place
        self.plan = sweep.plan(sweep.data(place.data_dir, seed * sweep.redraws, place.progress), seed)
        self.records: dict[Trial, Record] = {}

    def run(self, title: str) -> dict[str, Measured]:
        """Train the trials that the folder lacks, and return what each method scored."""
        plan, sweep, place = self.plan, self.sweep, self.place
        with open_executor(PlannedWork(plan), place.jobs, place.device, place.ray) as executor:
            plan.splitter.embed("auto" if place.ray else place.device, place.progress)
            entrants = sweep.entrants(plan)
            self._train(entrants, executor, title)
            if not sweep.searched:
                return self._read(entrants)
            winners = self._winners(entrants)
            rest = {contest: each for contest, each in winners.items() if contest[1] >= sweep.searched}
            self._train(rest, executor, f"{title}, other seeds")
        measured = self._read(winners)
        for name, search in next(iter(entrants.values())).items():
            measured[name].trials = [
                [self._test(each, seed) for seed in range(sweep.searched)] for each in search
            ]
        return measured

    def _test(self, candidate: Candidate, repeat: int) -> float | None:
        """Return one trial's mean test score in the first fold, whether or not it was chosen."""
        fold = self.plan.folds.tests[0]
        choice = self.plan.selector.judge(self.records, candidate, (fold.held_out, repeat))
        scores = scores_at(self.plan, self.records, choice, fold, repeat).values()
        return None if None in scores else fmean(score or 0 for score in scores)

    def _train(self, entrants: Field, executor: Executor, title: str) -> None:
        """Train the trials that some candidates need, or read them from the folder, and keep the records."""
        trials = self.plan.selector.needed(entrants)
        with bar(f"{title} ({len(trials):,} trials)", self.place.progress and bool(trials)) as tell:
            for plan, part, tell_part in self._parts(trials, tell):
                # Experiments that make the same comparison share its trials.
                path = self.place.out / STUDIES / digest(identity_of(plan))
                with open_trials(path, self.place.out) as folder:
                    dispatcher = Dispatcher(PlannedWork(plan), folder, executor)
                    dispatcher.run(dispatcher.jobs(part), tell_part)
                self.records |= dispatcher.records

    def _parts(self, trials: Sequence[Trial], tell: Tell) -> Iterator[tuple[Plan, Sequence[Trial], Tell]]:
        """Yield the trials in groups that share their data, each with its plan and progress callback."""
        if not self.sweep.redraws:
            yield self.plan, trials, tell
            return
        repeats = sorted({trial.repeat for trial in trials})
        for done, repeat in enumerate(repeats):

            def tell_part(share: float, done: int = done) -> None:
                tell((done + share) / len(repeats))

            seed = self.plan.design.seed_of(repeat) if repeat else self.plan.design.seed
            plan = replace(
                self.plan, features=replace(self.plan.features, data=self.sweep.data(None, seed, False))
            )
            yield plan, [trial for trial in trials if trial.repeat == repeat], tell_part

    def _winners(self, entrants: Field) -> Field:
        """Return for every seed each method's trial with the best mean over the seeds that searched.

        Only the trials that diverged under the fewest seeds compete. The table counts any seed that is lost.
        """
        winners: Field = {}
        for fold in self.plan.folds.tests:
            contests = [contest for contest in entrants if contest[0] == fold.held_out]
            best: dict[str, list[Candidate]] = {}
            for name, search in entrants[contests[0]].items():
                merits = {}
                for place, candidate in enumerate(search):
                    choices = [self.plan.selector.judge(self.records, candidate, c) for c in contests]
                    if finished := [choice.merit for choice in choices if choice]:
                        merits[place] = len(finished), *map(fmean, zip(*finished, strict=True))
                best[name] = [search[max(merits, key=merits.__getitem__)]] if merits else []
            winners |= {(fold.held_out, repeat): best for repeat in range(self.sweep.seeds)}
        return winners

    def _read(self, entrants: Field) -> dict[str, Measured]:
        """Return the chosen trials' scores. Leave-one-out runs serve training-domain selection too."""
        found: dict[str, Measured] = defaultdict(Measured)
        for rule in dict.fromkeys([self.plan.selection, TRAINING_DOMAIN]):
            plan = replace(self.plan, selection=rule)
            choices = plan.selector.choose_all(self.records, entrants)
            for fold in plan.folds.tests:
                for repeat in range(self.sweep.seeds):
                    for name, choice in choices[fold.held_out, repeat].items():
                        scores = found[name].scores.setdefault(rule, {})
                        for domain, score in scores_at(plan, self.records, choice, fold, repeat).items():
                            scores.setdefault(domain, []).append(score)
                        if rule == TRAINING_DOMAIN and fold == plan.folds.tests[0]:
                            self._note(found[name], choice, repeat)
        return dict(found)

    def _note(self, measured: Measured, choice: Choice | None, repeat: int) -> None:
        """Add a seed's validation score, chosen settings and training curve to what was measured."""
        plan = self.plan
        measured.validation.append(plan.metric.sign * choice.merit.metric if choice else None)
        if choice is None:
            measured.chosen.append(None)
            return
        entry = next(entry for entry in plan.methods if entry.name == choice.candidate.name)
        measured.chosen.append(
            {name: choice.candidate.learner.values()[name] for name in entry.learner.searches()}
        )
        measured.curves.append(
            self.records[Trial(choice.candidate, plan.folds.tests[0].held_out, repeat)].checkpoints
        )


class Estimate(NamedTuple):
    """The number of trials in a sweep, and the seconds that they would take on this machine."""

    trials: int
    seconds: float


class SweepTimer:
    """Estimates a sweep's time from a few training steps on generated data.

    A large network is timed under one method on a small batch, and its time is scaled by the rows.
    """

    def __init__(self, jobs: int | None, device: str) -> None:
        self.jobs, self.device = jobs, device
        self.paces: dict[object, float] = {}

    def __call__(self, sweep: Sweep) -> Estimate:
        """Return the number of trials in a sweep, and the time that they would take."""
        plan = self._plan(sweep)
        entrants = sweep.entrants(plan)
        trials = plan.selector.needed(entrants)
        for repeat in range(sweep.searched or sweep.seeds, sweep.seeds):
            firsts = {name: search[:1] for name, search in next(iter(entrants.values())).items()}
            trials += plan.selector.needed({(fold.held_out, repeat): firsts for fold in plan.folds.tests})
        devices = choose_devices(self.device, plan.problem.encoder not in SMALL_ENCODERS)
        workers = (self.jobs or loky.cpu_count()) if devices == ["cpu"] else len(devices)
        seconds = sum(
            self._seconds(sweep, plan, job, devices[0]) for job in stacked(PlannedWork(plan), trials, {})
        )
        return Estimate(len(trials), seconds / workers)

    def _plan(self, sweep: Sweep) -> Plan:
        """Return the sweep's plan on generated data, with an untrained network for a pretrained one."""
        stand_in = BENCHMARKS[sweep.benchmark].stand_in
        if sweep.generated or not stand_in:
            return sweep.plan(sweep.data(None, 0, False), 0)
        if sweep.finetune == "none":  # only an MLP trains, on features about as many as these pixels
            return replace(sweep, encoder="mlp", finetune=None).plan(stand_in(False, **sweep.options), 0)
        network = None
        if sweep.finetune:
            network = image_models.library(image_models.TIMM).create_model(sweep.encoder, num_classes=0)
        return sweep.plan(stand_in(True, **sweep.options), 0, network)

    def _seconds(self, sweep: Sweep, plan: Plan, job: Job, device: str) -> float:
        """Return the estimated time of one job."""
        candidate = job.trials[0].candidate
        assert isinstance(candidate.learner, NeuralLearner)
        recipe = candidate.learner.recipe
        if plan.problem.encoder in SMALL_ENCODERS:
            shape = plan.problem.encoder, len(plan.data), len(job.trials)
            kind: object = shape, plan.metric.name, candidate.name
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
    """Return the median time of a job's training step."""
    prepared = plan.splitter.prepare(*job.rows)
    endless = {"steps": 10**9, "checkpoints": 1, "emphasis": 1, **settings}
    trials = [(trial.candidate.learner.fix(endless), trial.candidate.number) for trial in job.trials]
    with job.learner.computing(1, device):
        run = job.learner.start(trials, prepared.examples, prepared.seed, device)
        for seconds in (0, TIMING_SECONDS):  # the first step sets things up
            run.advance(time.perf_counter() + seconds)
    return median(run.step_seconds[1:])
