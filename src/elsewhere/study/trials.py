"""Running trials: split, preprocess, train and score."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from elsewhere.baselines import Baseline, Constant
from elsewhere.core.errors import InputError
from elsewhere.core.examples import Examples, Predictor
from elsewhere.core.metrics import loss_for
from elsewhere.core.seeds import derive, generator
from elsewhere.core.types import Array
from elsewhere.data.preprocessing import Preprocessor
from elsewhere.data.splits import split
from elsewhere.methods import Method
from elsewhere.study.candidates import Candidate
from elsewhere.study.folds import LEAVE_ONE_OUT
from elsewhere.study.plan import Plan, Trial
from elsewhere.study.records import MAJOR, MINOR, VALIDATION, WHOLE, Merit, Reading, Record, Score
from elsewhere.study.statistics import standard_error
from elsewhere.training.trainer import Checkpoint, train

Tell = Callable[[float], None]
NOISE_SAMPLES = 8


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums round differently on more threads, so a fixed number keeps results the same for any `jobs`."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(before)


def run_stack(plan: Plan, trials: Sequence[Trial], device: torch.device, tell: Tell) -> list[Record]:
    """Run trials that differ only in their float settings, telling the share done along the way.

    Held-out domains are scored where a selection rule can ask for it: at the checkpoint that is best on
    the training domains, at the last, and for leave-one-out at all of them.
    """
    bench = Bench(plan, trials[0])
    records = [Record() for _ in trials]
    best: dict[int, tuple[Merit, Reading, Predictor]] = {}
    with one_thread():
        for checkpoints in _learn(
            plan, [trial.candidate for trial in trials], bench.examples, bench.seed, device
        ):
            for row, (record, checkpoint) in enumerate(zip(records, checkpoints, strict=True)):
                if record.failed or checkpoint.predictor is None:
                    record.failed = True
                    continue
                reading = bench.validate(checkpoint.predictor, checkpoint)
                merit = Merit.of(reading.scores[VALIDATION].values(), plan.metric)
                if merit is None:
                    record.failed = True
                    continue
                record.readings.append(reading)
                if plan.selection == LEAVE_ONE_OUT or checkpoint.progress == 1:
                    reading.scores |= bench.test(checkpoint.predictor)
                if row not in best or merit >= best[row][0]:
                    best[row] = merit, reading, checkpoint.predictor
            tell(checkpoints[0].progress)
        for _, reading, predictor in best.values():
            if WHOLE not in reading.scores:
                reading.scores |= bench.test(predictor)
    return records


def refit(
    plan: Plan, candidate: Candidate, checkpoint: int, device: torch.device, tell: Tell
) -> tuple[Preprocessor, Predictor]:
    """Train on every row of every domain that is not reserved, up to the chosen checkpoint."""
    rows = plan.data.rows_of(plan.folds.training(plan.folds.reserved))
    preprocessor = Preprocessor.fit(plan.data, rows)
    examples = preprocessor.examples(plan.data, rows)
    with one_thread(), closing(_learn(plan, [candidate], examples, plan.seed_of(0), device)) as run:
        for index, (reached,) in enumerate(islice(run, checkpoint + 1)):
            predictor = reached.predictor
            tell((index + 1) / (checkpoint + 1))
    if predictor is None:
        raise InputError(f"{candidate.name} diverged when refitted on all rows. Try a lower --set lr=...")
    return preprocessor, predictor


def _learn(
    plan: Plan, candidates: Sequence[Candidate], examples: Examples, seed: int, device: torch.device
) -> Generator[list[Checkpoint], None, None]:
    one_class = len(examples.task.classes) == 1
    neural = [(c.method, c.recipe, c.number) for c in candidates if isinstance(c.method, Method) and c.recipe]
    if neural and not one_class:
        yield from train(neural, examples, plan.encoder, seed, device)
        return
    baselines = [
        c.method if isinstance(c.method, Baseline) and not one_class else Constant() for c in candidates
    ]
    yield [Checkpoint(0, 1, baseline.fit(examples, derive(seed, "baseline")), {}) for baseline in baselines]


class Bench:
    """The data as the trials of one split see it. Held-out rows go nowhere but into `test`."""

    def __init__(self, plan: Plan, trial: Trial) -> None:
        data, held_out, seed = plan.data, trial.held_out, plan.seed_of(trial.repeat)
        self.data, self.metric, self.seed = data, plan.metric, seed
        self.with_noise = isinstance(trial.candidate.method, Baseline)
        training, self.validation = split(data, data.rows_of(plan.folds.training(held_out)), seed)
        self.preprocessor = Preprocessor.fit(data, training)
        self.examples = self.preprocessor.examples(data, training)
        self.validation_x = self.preprocessor.features(data.inputs(self.validation))
        domain = data.domain[self.validation]
        self.validation_parts = {data.domains[index]: domain == index for index in np.unique(domain)}
        self.held_out = {}
        for name in held_out:
            rows = data.rows_of((name,))
            is_minor = np.isin(rows, split(data, rows, seed)[1])
            self.held_out[name] = self.preprocessor.features(data.inputs(rows)), data.y[rows], is_minor

    def validate(self, predictor: Predictor, checkpoint: Checkpoint) -> Reading:
        y, predictions = self.data.y[self.validation], self._predict(predictor, self.validation_x)
        scores = {
            name: self._score(y[part], predictions[part]) for name, part in self.validation_parts.items()
        }
        return Reading(
            checkpoint.step, checkpoint.terms, {VALIDATION: scores}, self._score(y, predictions).metric
        )

    def test(self, predictor: Predictor) -> dict[str, dict[str, Score]]:
        scores: dict[str, dict[str, Score]] = {MAJOR: {}, MINOR: {}, WHOLE: {}}
        for name, (x, y, is_minor) in self.held_out.items():
            predictions = self._predict(predictor, x)
            for part, rows in ((MAJOR, ~is_minor), (MINOR, is_minor), (WHOLE, np.ones_like(is_minor))):
                if rows.any():
                    scores[part][name] = self._score(y[rows], predictions[rows])
        return scores

    def _predict(self, predictor: Predictor, x: Array) -> Array:
        return self.preprocessor.predictions(predictor.outputs(x))

    def _score(self, y: Array, predictions: Array) -> Score:
        task = self.data.task
        noise = self._noise(y, predictions) if self.with_noise else None
        return Score(self.metric(y, predictions, task), loss_for(task)(y, predictions, task), noise)

    def _noise(self, y: Array, predictions: Array) -> float:
        """From the spread of the metric over disjoint, stratified samples of the rows."""
        order = np.lexsort((generator(self.seed, "noise of a score").random(len(y)), y))
        samples = (order[start::NOISE_SAMPLES] for start in range(NOISE_SAMPLES))
        scores = (self.metric(y[rows], predictions[rows], self.data.task) for rows in samples)
        return standard_error([score for score in scores if score is not None])
