"""From the data to each split's rows, preprocessed with what its own training rows have taught."""

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from elsewhere.core.metrics import Metric
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.splits import split
from elsewhere.features.encoding import Encoding
from elsewhere.features.preprocessing import Preprocessor, some_rows
from elsewhere.io.rows import Columns
from elsewhere.learners.linear import with_fitted_head
from elsewhere.study.execution.prepared import PreparedSplit, Probe, ScoredRows, by_target
from elsewhere.study.execution.records import (
    MAJOR,
    MAJOR_SAMPLE,
    MINOR,
    VALIDATION,
    VALIDATION_SAMPLE,
    WHOLE,
)
from elsewhere.study.execution.trials import Split
from elsewhere.study.folds import Folds

MOST_INNER_ROWS = 50_000  # of a domain that only judges; their accuracy has a standard error of 0.2 points
# The bounds on the sample whose outputs a checkpoint keeps. The domains share it equally.
MOST_SAMPLED_ROWS, MOST_SAMPLED_VALUES = 20_000, 200_000

# Rows, with the `scored` and `kept` places of `ScoredRows`.
Layout: TypeAlias = tuple[Array, dict[str, dict[str, Array]], dict[str, Array]]


@dataclass
class Splitter:
    """Prepares a study's splits.

    Attributes:
        tests_throughout: whether held-out domains are scored at every checkpoint.
        keeps_samples: whether trials keep the outputs from which inner predictions are made.
        cross_validates: whether the random split's trials keep their outputs for all validation rows.
    """

    data: Data
    encoding: Encoding
    folds: Folds
    metric: Metric
    tests_throughout: bool
    keeps_samples: bool
    cross_validates: bool
    probe: Probe | None
    _embedded: Columns = field(default_factory=dict, init=False)
    _preprocessors: dict[Split, Preprocessor] = field(default_factory=dict, init=False)

    def embed(self, device: str = "cpu", progress: bool = False) -> Columns:
        """The columns after the slow step that no split changes, which is taken at the first call."""
        self._embedded = self._embedded or {
            each.name: each.embed_cached(self.data.inputs[each.name], device, progress)
            for each in self.encoding.featurizers
        }
        return self._embedded

    def preprocessor(self, of: Split, seed: int) -> Preprocessor:
        """Fitted on the split's training rows, once for all forms of input."""
        if of not in self._preprocessors:
            training = self._divide(of, seed)[0]
            self._preprocessors[of] = Preprocessor.fit(
                self.encoding.featurizers, self.embed(), self.data, training
            )
        return self._preprocessors[of]

    def prepare(self, of: Split, seed: int, form: str) -> PreparedSplit:
        preprocessor, (training, validation) = self.preprocessor(of, seed), self._divide(of, seed)
        examples = preprocessor.examples(self.embed(), self.data, training, form)
        if (features := self.encoding.frozen_features(training)) is not None:
            examples = with_fitted_head(examples, features)

        def scored_rows(
            rows: Array, scored: dict[str, dict[str, Array]], kept: dict[str, Array]
        ) -> ScoredRows:
            x = preprocessor.features(some_rows(self.embed(), rows), form)
            return ScoredRows(x, self.data.y[rows], self.data.domain[rows], rows, scored, kept)

        # A run that is neither a test nor the final choice's is only asked how it does on the held-out 80%.
        is_inner = of.held_out not in self.folds.choices
        return PreparedSplit(
            of,
            seed,
            examples,
            preprocessor.target,
            self.metric,
            None if is_inner or of.refit else scored_rows(*self._validation(of, validation, seed)),
            {
                name: scored_rows(*self._held_out(name, is_inner, seed))
                for name in of.held_out
                if not of.refit
            },
            self.tests_throughout,
            probes_domains=of == Split(self.folds.reserved, 0),
            probe=self.probe,
        )

    def _divide(self, of: Split, seed: int) -> tuple[Array, Array]:
        """The training and validation rows."""
        rows = self.data.rows_of(self.folds.training(of.held_out))
        return (rows, rows[:0]) if of.refit else split(self.data, rows, seed, of.part)

    def _validation(self, of: Split, rows: Array, seed: int) -> Layout:
        domain = self.data.domain[rows]
        places = {self.data.domains[index]: np.flatnonzero(domain == index) for index in np.unique(domain)}
        kept = {}
        if self.keeps_samples and of.part == 0:
            samples = [self._sample(rows, of_domain, seed) for of_domain in places.values()]
            kept[VALIDATION_SAMPLE] = np.concatenate([np.arange(0), *samples])
        if self.cross_validates and (of.held_out, of.repeat) == (self.folds.reserved, 0):
            kept[VALIDATION] = np.arange(len(rows))
        return rows, {VALIDATION: places}, kept

    def _held_out(self, name: str, is_inner: bool, seed: int) -> Layout:
        data, rows = self.data, self.data.rows_of((name,))
        major = split(data, rows, seed)[0]
        # Scoring all of a huge domain at every checkpoint would take longer than training.
        judging = major if data.protocol else major[_stratified(data.y[major], MOST_INNER_ROWS, seed)]
        rows = judging if is_inner else rows
        is_major, everything = np.isin(rows, major), np.arange(len(rows))
        parts, kept = {MAJOR: everything[is_major]}, {}
        if not is_inner:
            parts |= {MINOR: everything[~is_major], WHOLE: everything}
            kept[WHOLE] = everything
        if self.keeps_samples and self.tests_throughout:
            kept[MAJOR_SAMPLE] = self._sample(rows, everything[np.isin(rows, judging)], seed)
        return rows, {part: {name: at} if len(at) else {} for part, at in parts.items()}, kept

    def _sample(self, rows: Array, places: Array, seed: int) -> Array:
        """One domain's share of the sample, from its `places` among the rows."""
        most = min(MOST_SAMPLED_ROWS, MOST_SAMPLED_VALUES // max(len(self.data.task.classes), 1))
        share = max(most // len(self.data.domains), 1)
        return places[_stratified(self.data.y[rows[places]], share, seed)]


def _stratified(y: Array, most: int, seed: int) -> Array:
    """The places of up to `most` rows, spread evenly over the targets."""
    steps = np.linspace(0, len(y), min(len(y), most), endpoint=False).astype(int)
    return np.sort(by_target(y, seed, "inner rows")[steps])
