"""The one contract of everything that can be trained, from a constant to a network.

Learners that are fitted in one go.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, Self

from elsewhere.core import threads
from elsewhere.core.errors import InputError
from elsewhere.core.seeds import derive
from elsewhere.core.settings import Search, Settings
from elsewhere.core.types import Json
from elsewhere.core.user_code import code_digest
from elsewhere.features.examples import ENCODED, Examples, Predictor, Problem


class TrialError(InputError):
    """A user's own estimator has raised. Its trial has failed, and the study goes on."""


class Checkpoint(NamedTuple):
    """The trial in one `row` of a run, at one step. The predictor is None once the trial has diverged."""

    row: int
    step: int
    predictor: Predictor | None
    terms: dict[str, float]


class Run:
    """Some trials of one learner, in training. A run that can pause also has `state` and `restore`.

    Attributes:
        step_seconds: how long each step has taken since the run was started or restored.
        n_weights: those of one trial, if its `state` is large enough to matter.
        in_step: whether all its trials reach each checkpoint together.
    """

    step_seconds: Sequence[float] = ()
    n_weights = 0
    in_step = True

    @property
    def is_finished(self) -> bool:
        raise NotImplementedError

    def progress(self, checkpoint: int) -> float:
        """The share of the way to a checkpoint, or to the last one, that every trial has come."""
        return float(self.is_finished)

    def advance(self, deadline: float) -> list[Checkpoint]:
        """Train until some trials are at a checkpoint, or `time.perf_counter` is past the deadline."""
        raise NotImplementedError

    def predictor(self, row: int) -> Predictor:
        """One trial as it is now."""
        raise NotImplementedError

    def served(self, row: int) -> Predictor:
        """One trial as a saved model holds it."""
        return self.predictor(row)

    def state(self, kept: Mapping[int, Predictor]) -> tuple[Json, bytes]:
        """All that another process needs to go on, with some earlier predictors that are `kept` by row.

        The JSON has `towards`: the earliest checkpoint that some trial is at, or on its way to.
        """
        raise NotImplementedError

    def restore(self, about: Json, content: bytes, rows: Sequence[int]) -> dict[int, Predictor]:
        """Go on from a `state` in which this run's trials had these rows. Returns what was kept for them."""
        raise NotImplementedError


class Learner:
    """A way to train, with its settings. A study knows learners only through this.

    Attributes:
        stepwise: whether it trains in steps from random weights. Then its trials differ even with equal
            settings, a budget can stop them early, and they may use a GPU.
        simplicity: if it is to be recommended over a learner that leads it by mere noise, its place among
            those that are, from 0 for the simplest. Its scores then carry a standard error.
        is_quick: whether it can afford its whole search on each view of the data.
    """

    stepwise: ClassVar[bool] = False
    simplicity: ClassVar[int | None] = None
    is_quick: ClassVar[bool] = False

    # What it is, and its settings. See `Settings`.

    @property
    def method(self) -> Any:
        """The object that a user names or writes."""
        raise NotImplementedError

    @property
    def authored(self) -> list[object]:
        """The objects whose code may be the user's own."""
        return [self.method]

    @property
    def code(self) -> str:
        """A digest of all that decides its results, beyond its `values`."""
        return code_digest(self.method)

    def values(self) -> Json:
        raise NotImplementedError

    def values_in_effect(self, problem: Problem) -> Json:
        """The `values` less those that change nothing here, for a reader."""
        return self.values()

    def given(self) -> Json:
        raise NotImplementedError

    def searches(self) -> dict[str, Search]:
        raise NotImplementedError

    def fix(self, values: Mapping[str, object]) -> Self:
        raise NotImplementedError

    def draw(self, seed: int, trial: int) -> Self:
        raise NotImplementedError

    # Planning.

    @property
    def form(self) -> str:
        """The form of input that it takes: `encoded`, `sparse`, `raw` or `table`."""
        return ENCODED

    def adapted_to(self, problem: Problem) -> "Learner":
        """The same learner, with the defaults that suit a problem."""
        return self

    def obstacles(self, problem: Problem) -> Iterator[str]:
        """Why it cannot run, in words that follow its name."""
        return iter(())

    @property
    def uses_domains(self) -> bool:
        """Whether it looks for what holds across domains, rather than pooling them."""
        return False

    @property
    def changes_inputs(self) -> bool:
        """Whether a user's code makes rows of its own from the inputs, and so must know what they are."""
        return False

    @property
    def weighs_classes(self) -> bool:
        """Whether the user may have tilted its decisions on purpose, which calibration must not undo."""
        return False

    @property
    def needs_domains(self) -> bool:
        """False if it finds its own contrast among the rows, and so can be fitted on one domain."""
        return True

    @property
    def n_checkpoints(self) -> int:
        return 1

    @property
    def ensemble_size(self) -> int:
        """How many of the best trials predict together, if this one is the best."""
        return 1

    def checkpoint_steps(self, n_rows: int) -> list[int]:
        """The steps at which it is scored when it trains on so many rows."""
        return [0]

    def without_warmup(self) -> Self:
        """A learner of the same pace, whose checkpoints no warm-up postpones."""
        return self

    def in_precision(self, fastest: str) -> Self:
        """The same learner, which trains in the `fastest` precision if it had left that open."""
        return self

    def stack_key(self, problem: Problem, n_rows: int) -> Hashable | None:
        """Trials with equal keys train faster in one run. With None, each has its own."""
        return None

    def cost(self, n_trials: int) -> float:
        """A rough guess at one run's time, in units of a small network's. It only orders the work."""
        return 1 / 80

    # Training.

    def computing(self, n_threads: int, device: str) -> AbstractContextManager[None]:
        """The context in which its runs train and predict, so that a seed gives the same bits."""
        return threads.threads(n_threads)

    def start(self, trials: Sequence[tuple[Self, int]], examples: Examples, seed: int, device: str) -> Run:
        """A run of trials like this one, each with its number in the search."""
        raise NotImplementedError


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
