"""One split of the data, preprocessed once for all its trials, and the scoring of predictors on it."""

from dataclasses import replace

import numpy as np

from elsewhere.core.examples import Examples, Predictor, adapts, by_domain
from elsewhere.core.metrics import loss_for
from elsewhere.core.seeds import generator
from elsewhere.core.streams import Inputs, taken
from elsewhere.core.threads import threads
from elsewhere.core.types import Array
from elsewhere.data.preprocessing import Preprocessor
from elsewhere.data.splits import split
from elsewhere.learners.linear import WideLinear
from elsewhere.networks.network import FittedNetwork
from elsewhere.study.ensembles import packed
from elsewhere.study.execution.records import MAJOR, MINOR, VALIDATION, WHOLE, CheckpointScores, Score
from elsewhere.study.folds import LEAVE_ONE_OUT
from elsewhere.study.plan import Plan, Split
from elsewhere.study.probes import ENTROPY_ROWS, bottleneck, domain_accuracy, profile
from elsewhere.study.statistics import standard_error

NOISE_SAMPLES, PROBE_ROWS = 8, 600
MOST_INNER_ROWS = 50_000  # their accuracy has a standard error of 0.2 points at most


class PreparedSplit:
    """All that a worker needs for the trials of one split. Held-out rows go nowhere but into `test`."""

    def __init__(self, plan: Plan, of: Split) -> None:
        data, self.seed = plan.data, plan.seed_of(of.repeat)
        self.metric, self.encoder, self.refit = plan.metric, plan.encoder, of.refit
        self.tests_throughout = plan.selection == LEAVE_ONE_OUT
        # A run that is neither a test nor the final choice's is only asked how it does on the held-out 80%.
        is_inner = all(held_out != of.held_out for held_out in plan.folds.choices)

        rows = data.rows_of(plan.folds.training(of.held_out))
        training, validation = (rows, rows[:0]) if of.refit else split(data, rows, self.seed, of.part)
        self.preprocessor = Preprocessor.fit(plan.seen, training)
        self.examples = self.preprocessor.examples(plan.seen, training)
        if (lens := plan.encoding.lens) and plan.encoding.fine_tunes:
            self.examples = _with_head(self.examples, lens.features(plan.images[training]))

        def prepared(rows: Array) -> tuple[Inputs, Array]:
            return self.preprocessor.features(plan.seen.inputs(rows)), data.y[rows]

        self.validation = None if is_inner or of.refit else prepared(validation)
        domain = self.validation_domains = data.domain[validation]
        self.validation_parts = {data.domains[i]: np.flatnonzero(domain == i) for i in np.unique(domain)}
        is_random_split = (of.held_out, of.repeat) == (plan.folds.reserved, 0)
        self.keeps_validation = is_random_split and plan.cross_validates
        is_probed = of == Split(plan.folds.reserved, 0)
        self.probed = np.arange(len(domain) * is_probed)[:: len(domain) // PROBE_ROWS + 1]
        shuffled = generator(self.seed, "entropy").permutation(len(domain) * plan.probes_entropy)
        self.entropy_rows = np.sort(shuffled[:ENTROPY_ROWS])
        self.held_out = {}
        for name in () if of.refit else of.held_out:
            rows = data.rows_of((name,))
            major = split(data, rows, self.seed)[0]
            if is_inner:
                rows = major if data.protocol else self._sample(major, data.y[major])
            is_major = np.isin(rows, major)
            parts = {MAJOR: is_major} | (
                {} if is_inner else {MINOR: ~is_major, WHOLE: np.ones_like(is_major)}
            )
            self.held_out[name] = *prepared(rows), parts

    def _sample(self, rows: Array, y: Array) -> Array:
        """Stratified. Scoring all of a huge domain at every checkpoint would take longer than training."""
        places = np.linspace(0, len(rows), min(len(rows), MOST_INNER_ROWS), endpoint=False).astype(int)
        return rows.take(np.sort(self._by_target(y, "inner rows")[places]))

    def _by_target(self, y: Array, use: str) -> Array:
        return np.lexsort((generator(self.seed, use).random(len(y)), y))

    def read(
        self, predictor: Predictor, step: int, terms: dict[str, float], keep: bool = False
    ) -> CheckpointScores:
        """What selection needs at every checkpoint. A baseline's is at step 0."""
        reading = CheckpointScores(step, terms, {}, predictions={} if keep else None)
        if self.validation:
            x, y = self.validation
            predictions = self._predict(predictor, x, self.validation_domains)
            reading.scores[VALIDATION] = {
                name: self._score(y[part], predictions[part], step)
                for name, part in self.validation_parts.items()
            }
            if self.keeps_validation:
                reading.predictions = {
                    name: packed(predictions[part], self.preprocessor.task)
                    for name, part in self.validation_parts.items()
                }
            if len(self.probed):
                represent = predictor.z if isinstance(predictor, FittedNetwork) else predictor.outputs
                z = represent(taken(x, self.probed))
                reading.domain_accuracy = domain_accuracy(z, self.validation_domains[self.probed])
            if len(rows := self.entropy_rows) and isinstance(predictor, FittedNetwork):
                reading.terms = terms | bottleneck(predictor.z(taken(x, rows)), y[rows])
        if self.tests_throughout:
            self.test(predictor, reading)
        return reading

    def test(self, predictor: Predictor, reading: CheckpointScores) -> None:
        """Add the held-out domains' scores to the predictor's reading, unless it has them."""
        if reading.is_tested:
            return
        reading.scores[MAJOR] = {}
        for name, (x, y, parts) in self.held_out.items():
            predictions = self._predict(predictor, x)
            if WHOLE in parts:
                reading.profiles[name] = profile(y, predictions, self.preprocessor.task)
                if reading.predictions is not None:
                    reading.predictions[name] = packed(predictions, self.preprocessor.task)
            for part, rows in parts.items():
                scores = reading.scores.setdefault(part, {})
                if rows.any():
                    scores[name] = self._score(y[rows], predictions[rows], reading.step)

    def _predict(self, predictor: Predictor, x: Inputs, domain: Array | None = None) -> Array:
        if domain is not None and adapts(predictor):
            return by_domain(lambda rows: self._predict(predictor, taken(x, rows)), domain)
        return self.preprocessor.predictions(predictor.outputs(x))

    def _score(self, y: Array, predictions: Array, step: int) -> Score:
        task = self.preprocessor.task
        noise = self._noise(y, predictions) if step == 0 else None
        return Score(self.metric(y, predictions, task), loss_for(task)(y, predictions, task), noise)

    def _noise(self, y: Array, predictions: Array) -> float:
        """From the spread of the metric over disjoint, stratified samples of the rows."""
        order = self._by_target(y, "noise of a score")
        samples = (order[start::NOISE_SAMPLES] for start in range(NOISE_SAMPLES))
        scores = (self.metric(y[rows], predictions[rows], self.preprocessor.task) for rows in samples)
        return standard_error([score for score in scores if score is not None])


def _with_head(examples: Examples, features: Array) -> Examples:
    """Fit the head on the frozen features first, or its errors would distort them (Kumar et al., 2022)."""
    if len(examples.task.classes) == 1:
        return examples
    centre, spread, baseline = features.mean(0), np.sqrt(features.var(0).mean()) or 1, WideLinear()
    baseline.import_library()
    with threads(1):
        fitted = baseline.fit(replace(examples, x=(features - centre) / spread), 0)
    weight = fitted.weight / spread
    return replace(examples, head=(weight, fitted.bias - weight @ centre))
