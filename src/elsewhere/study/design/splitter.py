"""From the data to each split's rows, preprocessed with what its own training rows have taught."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from elsewhere.core.seeds import generator
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.rows import Columns
from elsewhere.data.splits import ONE_IN, split, split_in_time
from elsewhere.features.encoding import Encoding
from elsewhere.features.examples import View
from elsewhere.features.preprocessing import Preprocessor
from elsewhere.study.design.folds import Domains, Folds
from elsewhere.study.design.links import Links
from elsewhere.study.execution.prepared import Part, PreparedSplit, Probe, ScoredRows, by_target
from elsewhere.study.execution.trials import (
    MAJOR,
    MAJOR_SAMPLE,
    MINOR,
    VALIDATION,
    VALIDATION_SAMPLE,
    WHOLE,
    Split,
)
from elsewhere.targets.metrics import Metric, places_by_group

MOST_INNER_ROWS = 50_000  # of a domain that only judges; their accuracy has a standard error of 0.2 points
FEWEST_SAMPLED = 500  # rows of a domain, where the search trains on a sample
# The bounds on the sample whose outputs a checkpoint keeps. The domains share it equally.
MOST_SAMPLED_ROWS, MOST_SAMPLED_VALUES = 20_000, 200_000

Places: TypeAlias = dict[str, Array]  # of each part, among some rows


@dataclass
class Splitter:
    """Prepares a study's splits.

    Attributes:
        tests_throughout: whether held-out domains are scored at every checkpoint.
        refits_for_tests: see `Plan`.
        most_judging_rows: about how many rows a run of the search trains on, if not all.
        keeps_samples: whether trials keep the outputs from which inner predictions are made.
        cross_validates: whether the random split's trials keep their outputs for all validation rows.
    """

    data: Data
    encoding: Encoding
    folds: Folds
    links: Links
    metric: Metric
    tests_throughout: bool
    refits_for_tests: bool
    most_judging_rows: int | None
    keeps_samples: bool
    cross_validates: bool
    probe: Probe | None
    _embedded: Columns = field(default_factory=dict, init=False)
    _parts: dict[tuple[str, int], tuple[Array, Array, Array, Array]] = field(default_factory=dict, init=False)
    _preprocessors: dict[Split, Preprocessor] = field(default_factory=dict, init=False)

    def embed(self, device: str = "cpu", progress: bool = False) -> Columns:
        """The columns after the slow step that no split changes, which is taken at the first call."""
        self._embedded = self._embedded or {
            each.key: each.embed_cached(self.data.inputs[each.name], device, progress)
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

    def prepare(self, of: Split, seed: int, form: str, view: View) -> PreparedSplit:
        preprocessor = self.preprocessor(of, seed).of_view(view)
        (training, validation) = self._divide(of, seed)
        examples = preprocessor.examples(self.embed(), self.data, training, form)
        examples = replace(examples, frozen_features=self.encoding.frozen_features(training))

        def scored_rows(rows: Array, scored: Places, kept: Places) -> ScoredRows:
            x, y, domain = (
                preprocessor.features(self.embed(), form, rows),
                self.data.y[rows],
                self.data.domain[rows],
            )
            parts = {
                name: Part.of(at, y[at], domain[at], self.data.domains, seed) for name, at in scored.items()
            }
            return ScoredRows(x, y, domain, rows, parts, kept)

        is_inner, is_final = self.is_inner(of), of.refit and of.held_out == self.folds.reserved
        return PreparedSplit(
            of,
            seed,
            examples,
            preprocessor.coder,
            self.metric,
            None if is_inner or of.refit else scored_rows(*self._validation(of, validation, seed)),
            None if is_final or not of.held_out else scored_rows(*self._held_out(of, is_inner, seed)),
            self.tests_throughout or of.refit,
            probes_domains=of == Split(self.folds.reserved, 0, part=self.random_parts[0]),
            probe=self.probe,
        )

    def is_inner(self, of: Split) -> bool:
        """Whether a run is only asked how it does on the held-out 80%.

        A run that could serve a test is scored as one, so that a later study can add that test. A refit that
        serves none is for the saved model's stages.
        """
        if of.refit:
            return of.held_out not in self.folds.choices or not self.refits_for_tests
        if self.is_sampled(of):
            return True
        could_be_tested = () if self.folds.reserved or self.links.exist else self.folds.groups
        return of.held_out not in (*self.folds.choices, self.folds.reserved, *could_be_tested)

    def is_sampled(self, of: Split) -> bool:
        """Whether a run trains on a sample. The random split does not, since it stands beside the refits."""
        return bool(self.most_judging_rows) and not of.refit and of.held_out != self.folds.reserved

    @property
    def random_parts(self) -> range:
        """The `part` of each random fifth. Where part 0 is the latest rows, they are numbered from five."""
        first = ONE_IN if self.data.time else 0
        return range(first, first + ONE_IN)

    def major_rows(self, domains: Domains, seed: int) -> Array:
        """The 80% parts of held-out domains."""
        return np.concatenate([self._parts_of(name, seed)[1] for name in domains])

    def _divide(self, of: Split, seed: int) -> tuple[Array, Array]:
        """The training and validation rows."""
        rows = self.links.training(of.held_out, of.repeat)
        if of.refit:
            return rows, rows[:0]
        if self.is_sampled(of):
            return self._thinned(rows, seed), rows[:0]
        if of.part in self.random_parts:
            return split(self.data, rows, seed, of.part % ONE_IN)
        return split_in_time(self.data, rows, seed)

    def _thinned(self, rows: Array, seed: int) -> Array:
        """The same share of each domain, but more of a small one. A subject's rows stay together."""
        assert self.most_judging_rows
        domain, subject = self.data.domain[rows], self.data.subject[rows]
        shares = np.maximum(self.most_judging_rows / len(rows), FEWEST_SAMPLED / np.bincount(domain)[domain])
        kept: Array = rows[generator(seed, "judging rows").random(len(self.data))[subject] < shares]
        return kept if len(kept) else rows

    def _validation(self, of: Split, rows: Array, seed: int) -> tuple[Array, Places, Places]:
        """The rows, and the places of those that are scored and kept."""
        everything, kept = np.arange(len(rows)), {}
        if self.keeps_samples and of.part % ONE_IN == 0:
            samples = [self._sample(rows[own], seed) for own in places_by_group(self.data.domain[rows])]
            kept[VALIDATION_SAMPLE] = everything[np.isin(rows, np.concatenate([rows[:0], *samples]))]
        if self.cross_validates and (of.held_out, of.repeat) == (self.folds.reserved, 0):
            kept[VALIDATION] = everything
        return rows, {VALIDATION: everything}, kept

    def _held_out(self, of: Split, is_inner: bool, seed: int) -> tuple[Array, Places, Places]:
        """The rows, and the places of those that are scored and kept."""
        parts = zip(*(self._parts_of(name, seed) for name in of.held_out), strict=True)
        whole, major, judging, sample = map(np.concatenate, parts)
        rows = judging if is_inner else whole
        if self.links.exist:
            rows = rows[self.links.is_scored(of.held_out, of.repeat)[rows]]
        is_major, everything = np.isin(rows, major), np.arange(len(rows))
        scored, kept = {MAJOR: everything[is_major]}, {}
        if not is_inner:
            scored |= {MINOR: everything[~is_major], WHOLE: everything}
            kept[WHOLE] = everything
        if self.keeps_samples and (is_inner or (self.tests_throughout and not of.refit)):
            kept[MAJOR_SAMPLE] = everything[np.isin(rows, sample)]
        return rows, scored, kept

    def _parts_of(self, name: str, seed: int) -> tuple[Array, Array, Array, Array]:
        """A held-out domain's rows, its 80%, those that judge settings, and the sample that is kept."""
        if (name, seed) not in self._parts:
            data, rows = self.data, self._rows_by_domain[name]
            major = np.sort(np.concatenate([split(data, era, seed)[0] for era in self.links.eras(rows)]))
            # Scoring all of a huge domain at every checkpoint would take longer than training.
            judging = major if data.protocol else major[_stratified(data.y[major], MOST_INNER_ROWS, seed)]
            self._parts[name, seed] = rows, major, judging, self._sample(judging, seed)
        return self._parts[name, seed]

    @cached_property
    def _rows_by_domain(self) -> dict[str, Array]:
        return dict(zip(self.data.domains, places_by_group(self.data.domain), strict=True))

    def _sample(self, rows: Array, seed: int) -> Array:
        """One domain's share of the sample, from some of its rows."""
        most = min(MOST_SAMPLED_ROWS, MOST_SAMPLED_VALUES // max(len(self.data.target.classes), 1))
        sample: Array = rows[_stratified(self.data.y[rows], max(most // len(self.data.domains), 1), seed)]
        return sample


def _stratified(y: Array, most: int, seed: int) -> Array:
    """The places of up to `most` rows, spread evenly over the targets."""
    if len(y) <= most:
        return np.arange(len(y))
    steps = np.linspace(0, len(y), most, endpoint=False).astype(int)
    return np.sort(by_target(y, seed, "inner rows")[steps])
