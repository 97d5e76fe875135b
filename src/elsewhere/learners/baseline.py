"""Learners that are fitted in one go."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import ClassVar, Self

from elsewhere.core.examples import ENCODED, Examples, Predictor
from elsewhere.core.problem import Problem
from elsewhere.core.seeds import derive
from elsewhere.core.settings import Settings
from elsewhere.learners.base import Checkpoint, Learner, Run

MOST_CELLS_TOGETHER = 1_000_000
CANNOT_TUNE = "cannot fine-tune a backbone. Run with --finetune none."
# The descriptions of settings that several learners have.
ENSEMBLE = "how many of the best trials predict together"
SITE_INTERCEPTS = "train with an intercept for each site, and predict without"


class Baseline(Settings, Learner):
    """A learner with one checkpoint, fitted on the pooled rows as a practitioner would.

    A new one needs a `name`, its settings, and `fit`. `takes` is the form of its input.
    """

    name: ClassVar[str]
    takes: ClassVar[str] = ENCODED

    def fit(self, examples: Examples, seed: int) -> Predictor:
        raise NotImplementedError

    def fit_all(self, trials: Sequence[Self], examples: Examples, seed: int) -> list[Predictor]:
        """Fit some trials. A learner whose trials can share work overrides this in place of `fit`."""
        return [trial.fit(examples, seed) for trial in trials]

    def import_library(self) -> None:
        """Called before `fit`, so that thread limits reach the library and no timing includes its import."""

    @property
    def method(self) -> Self:
        return self

    @property
    def form(self) -> str:
        return self.takes

    @property
    def ensemble_size(self) -> int:
        return int(self.values().get("ensemble", 1))

    def obstacles(self, problem: Problem) -> Iterator[str]:
        if problem.fine_tunes:
            yield CANNOT_TUNE

    def stack_key(self, problem: Problem, n_rows: int) -> Hashable | None:
        """On large data each trial runs apart, so that all cores have work and a kill loses little."""
        shares_work = type(self).fit_all is not Baseline.fit_all
        return () if shares_work and n_rows * problem.row_size <= MOST_CELLS_TOGETHER else None

    def computing(self, n_threads: int, device: str) -> AbstractContextManager[None]:
        self.import_library()
        return super().computing(n_threads, device)

    def start(self, trials: Sequence[tuple[Self, int]], examples: Examples, seed: int, device: str) -> Run:
        learners = [learner for learner, _ in trials]
        return OneFit(lambda: self.fit_all(learners, examples, derive(seed, "baseline")))


class OneFit(Run):
    """A run of one checkpoint, at which `fit` has given each trial's predictor."""

    def __init__(self, fit: Callable[[], Sequence[Predictor]]) -> None:
        self.fit = fit
        self.fitted: Sequence[Predictor] = []

    @property
    def is_finished(self) -> bool:
        return bool(self.fitted)

    def advance(self, deadline: float) -> list[Checkpoint]:
        self.fitted = self.fit()
        return [Checkpoint(row, 0, predictor, {}) for row, predictor in enumerate(self.fitted)]

    def predictor(self, row: int) -> Predictor:
        return self.fitted[row]
