"""All that execution knows of a study."""

from typing import Protocol

from elsewhere.core.examples import View
from elsewhere.core.metrics import Metric
from elsewhere.core.problem import Problem
from elsewhere.study.execution.prepared import PreparedSplit
from elsewhere.study.execution.trials import Candidate, Split, Trial


class Workload(Protocol):
    """A source of trials to run. A `Plan` is one, but its folds and selection rules stay out of sight."""

    @property
    def methods(self) -> list[Candidate]:
        """The first trial of each search."""

    @property
    def trials(self) -> int:
        """The size of each search."""

    @property
    def last_checkpoint(self) -> int: ...

    @property
    def metric(self) -> Metric: ...

    @property
    def problem(self) -> Problem: ...

    def key(self, trial: Trial) -> str:
        """Equal keys mean equal results."""

    def keys(self, trial: Trial) -> list[str]:
        """Its `key`, and those of the same training with more scores, which can stand in for it."""

    def n_rows(self, split: Split) -> int:
        """How many rows it has for training and validation."""

    def growth(self, split: Split) -> float:
        """At most how many times as long a fit on it takes as one of the search."""

    def prepare(self, split: Split, form: str, view: View) -> PreparedSplit:
        """A split's rows, in a form and a view that learners take."""

    def keeps_whole(self, trial: Trial) -> bool:
        """Whether its outputs for every row of a test domain will be needed."""
