"""One split of the data, preprocessed once for all its trials, and the scoring of predictors on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import stdev
from typing import NamedTuple, TypeAlias

import numpy as np

from elsewhere.core.examples import Examples, Predictor
from elsewhere.core.metrics import Metric, loss_for
from elsewhere.core.seeds import generator
from elsewhere.core.streams import Inputs, taken
from elsewhere.core.types import Array
from elsewhere.features.target import TargetCoder
from elsewhere.study.execution.probes import domain_accuracy, profile
from elsewhere.study.execution.records import MAJOR, VALIDATION, WHOLE, CheckpointScores, Record, Score
from elsewhere.study.execution.trials import Split

NOISE_SAMPLES, DOMAIN_PROBE_ROWS, EXTRA_PROBE_ROWS = 8, 600, 1024

Probe: TypeAlias = Callable[[Array, Array], dict[str, float]]  # from z and y to terms that are logged


class ScoredRows(NamedTuple):
    """Rows that are predicted together.

    Attributes:
        numbers: their places in the data.
        scored: for each part, and each domain in it, the places among these rows that get one score.
        kept: for each part whose outputs may be kept, its places among these rows.
    """

    x: Inputs
    y: Array
    domain: Array
    numbers: Array
    scored: dict[str, dict[str, Array]]
    kept: dict[str, Array]


@dataclass(frozen=True)
class PreparedSplit:
    """All that a worker needs for the trials of one split. Held-out rows go nowhere but into `Scorer.test`.

    Attributes:
        validation: none for a refit, or for a run that is only asked how it does on the held-out domains.
        held_out: one for each domain.
        tests_throughout: whether those are scored at every checkpoint, as leave-one-out selection needs.
        probes_domains: whether to measure how well z tells the validation rows' domains apart.
        probe: a further measurement of z on validation rows.
    """

    split: Split
    seed: int
    examples: Examples
    target: TargetCoder
    metric: Metric
    validation: ScoredRows | None
    held_out: dict[str, ScoredRows]
    tests_throughout: bool
    probes_domains: bool
    probe: Probe | None


@dataclass(frozen=True)
class Scorer:
    """Scores predictors on a split, and puts the results into their trials' records.

    Attributes:
        with_noise: whether each score gets its standard error.
        keeps_whole: whether to keep the outputs for every row of a test domain.
    """

    prepared: PreparedSplit
    with_noise: bool
    keeps_whole: bool

    def add_checkpoint(
        self, record: Record, predictor: Predictor, step: int, terms: dict[str, float]
    ) -> None:
        """Add what selection needs at every checkpoint."""
        scores, validation = CheckpointScores(step, terms, {}), self.prepared.validation
        if validation:
            scores.scores[VALIDATION] = {}
            self._score(record, scores, predictor, [validation])
            self._probe(scores, predictor, validation)
        if self.prepared.tests_throughout:
            self.test(record, scores, predictor)
        record.add(scores)

    def test(self, record: Record, scores: CheckpointScores, predictor: Predictor) -> None:
        """Add the held-out domains' scores to a checkpoint's, unless it has them."""
        if scores.is_tested:
            return
        held_out, task = self.prepared.held_out, self.prepared.target.task
        scores.scores[MAJOR] = {}
        predictions = self._score(record, scores, predictor, list(held_out.values()))
        for (name, rows), predicted in zip(held_out.items(), predictions, strict=True):
            if WHOLE in rows.scored:
                scores.profiles[name] = profile(rows.y, predicted, task)

    def _score(
        self, record: Record, scores: CheckpointScores, predictor: Predictor, batches: Sequence[ScoredRows]
    ) -> list[Array]:
        """Score each batch of rows, keep the outputs that are wanted, and return the predictions."""
        target = self.prepared.target
        outputs = [target.decode(predictor.outputs_by_domain(rows.x, rows.domain)) for rows in batches]
        predictions = list(map(target.task.predictions, outputs))
        for rows, predicted in zip(batches, predictions, strict=True):
            for part, domains in rows.scored.items():
                found = {name: self._one_score(rows.y[at], predicted[at]) for name, at in domains.items()}
                scores.scores.setdefault(part, {}).update(found)
        for part in batches[0].kept if batches else ():
            if part != WHOLE or self.keeps_whole:
                numbers = np.concatenate([rows.numbers[rows.kept[part]] for rows in batches])
                kept = np.concatenate(
                    [of[rows.kept[part]] for of, rows in zip(outputs, batches, strict=True)]
                )
                record.keep(scores.step, part, numbers, kept.astype(np.float32) if target.seen else kept)
        return predictions

    def _one_score(self, y: Array, predictions: Array) -> Score:
        metric, task = self.prepared.metric, self.prepared.target.task
        noise = self._noise(y, predictions) if self.with_noise else None
        return Score(metric(y, predictions, task), loss_for(task)(y, predictions, task), noise)

    def _noise(self, y: Array, predictions: Array) -> float:
        """From the spread of the metric over disjoint, stratified samples of the rows."""
        metric, task = self.prepared.metric, self.prepared.target.task
        order = by_target(y, self.prepared.seed, "noise of a score")
        samples = (order[start::NOISE_SAMPLES] for start in range(NOISE_SAMPLES))
        found = [score for rows in samples if (score := metric(y[rows], predictions[rows], task)) is not None]
        return stdev(found) / len(found) ** 0.5 if len(found) > 1 else 0.0

    def _probe(self, scores: CheckpointScores, predictor: Predictor, rows: ScoredRows) -> None:
        prepared, count = self.prepared, len(rows.y)
        if prepared.probes_domains and count:
            some = np.arange(count)[:: count // DOMAIN_PROBE_ROWS + 1]
            scores.domain_accuracy = domain_accuracy(predictor.z(taken(rows.x, some)), rows.domain[some])
        if prepared.probe and count:
            some = np.sort(generator(prepared.seed, "entropy").permutation(count)[:EXTRA_PROBE_ROWS])
            scores.terms = scores.terms | prepared.probe(predictor.z(taken(rows.x, some)), rows.y[some])


def by_target(y: Array, seed: int, use: str) -> Array:
    """The rows in the order of their targets, with ties shuffled. Every n-th is a stratified sample."""
    return np.lexsort((generator(seed, use).random(len(y)), y))
