"""Learners that are fitted in one go."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import ClassVar, Self

from elsewhere.core.examples import Examples, Predictor
from elsewhere.core.problem import Problem
from elsewhere.core.seeds import derive
from elsewhere.core.settings import Settings
from elsewhere.learners.base import Checkpoint, Learner, Run


class Baseline(Settings, Learner):
    """A learner with one checkpoint, fitted on the pooled rows as a practitioner would.

    A new one needs a `name`, its settings, and `fit`.
    """

    name: ClassVar[str]

    def fit(self, examples: Examples, seed: int) -> Predictor:
        raise NotImplementedError

    def import_library(self) -> None:
        """Called before `fit`, so that thread limits reach the library and no timing includes its import."""

    @property
    def method(self) -> Self:
        return self

    def obstacles(self, problem: Problem) -> Iterator[str]:
        if problem.fine_tunes:
            yield "cannot fine-tune a backbone. Run with --finetune none."

    def computing(self, n_threads: int, device: str) -> AbstractContextManager[None]:
        self.import_library()
        return super().computing(n_threads, device)

    def start(self, trials: Sequence[tuple[Self, int]], examples: Examples, seed: int, device: str) -> Run:
        return _OneFit([learner for learner, _ in trials], examples, derive(seed, "baseline"))


class _OneFit(Run):
    def __init__(self, trials: Sequence[Baseline], examples: Examples, seed: int) -> None:
        self.trials, self.examples, self.seed = trials, examples, seed
        self.fitted: list[Predictor] = []

    @property
    def is_finished(self) -> bool:
        return bool(self.fitted)

    def advance(self, deadline: float) -> list[Checkpoint]:
        self.fitted = [trial.fit(self.examples, self.seed) for trial in self.trials]
        return [Checkpoint(row, 0, predictor, {}) for row, predictor in enumerate(self.fitted)]

    def predictor(self, row: int) -> Predictor:
        return self.fitted[row]
