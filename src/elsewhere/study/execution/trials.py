"""Trials, which say what is to be trained, and the records that they leave behind.

A `Trial` is a `Candidate` on a `Split`. Its `Record` holds scores and outputs for each checkpoint. Selection,
statistics and reports are all functions of the records.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import cycle
from statistics import fmean
from typing import NamedTuple, Self, TypeAlias

from elsewhere.core.types import Array, Json
from elsewhere.features.examples import View
from elsewhere.learners import Learner
from elsewhere.targets.metrics import Metric

# The parts of the data that are scored: a training domain's 20%, and a held-out domain's 80%, 20% and 100%.
VALIDATION, MAJOR, MINOR, WHOLE = "validation", "major", "minor", "whole"
# Outputs are kept for `validation` and `whole` where needed, and for samples of the first two parts.
VALIDATION_SAMPLE, MAJOR_SAMPLE = "validation-sample", "major-sample"


@dataclass(frozen=True)
class Candidate:
    """A learner under its name in the results, with the settings of trial `number` of its search.

    Attributes:
        view: the sources of its inputs.
        other_views: before its search, the same method with the defaults that suit each other view.
    """

    name: str
    learner: Learner
    number: int = 0
    view: View = ()
    other_views: tuple["Candidate", ...] = ()

    def in_precision(self, fastest: str) -> "Candidate":
        """Return the candidate, training in the `fastest` precision unless its own is fixed."""
        return replace(self, learner=self.learner.in_precision(fastest))

    def search(self, seed: int, trials: int) -> list["Candidate"]:
        """Return the candidates of a random search. They take the views in turn, with the defaults first.

        A setting's draws depend on its name, so methods share recipes.
        """
        views = [replace(self, other_views=()), *self.other_views]
        if not (self.learner.searches() or self.learner.stepwise):
            trials = len(views)
        elif self.learner.is_quick:
            trials *= len(views)
        turns = zip(range(max(trials, len(views))), cycle(views), strict=False)
        return [
            replace(each, learner=each.learner.draw(seed, n // len(views)), number=n) for n, each in turns
        ]


class Split(NamedTuple):
    """The rows that a trial trains on: 80% of the domains that are not held out, or all of them for a refit.

    `part` says which fifth is left for validation. Only the random split takes any but the first.
    Where the folds are crossed, `repeat` counts their passes too.
    """

    held_out: tuple[str, ...]
    repeat: int
    refit: bool = False
    part: int = 0


@dataclass(frozen=True)
class Trial:
    """One candidate, trained without the held-out domains. The other fields are those of a `Split`."""

    candidate: Candidate
    held_out: tuple[str, ...]
    repeat: int
    refit: bool = False
    part: int = 0

    @property
    def split(self) -> Split:
        """Return the split that the trial trains on."""
        return Split(self.held_out, self.repeat, self.refit, self.part)


class Score(NamedTuple):
    """The scores of one domain at one checkpoint.

    The metric is None where it is undefined. The loss is None only if the predictions were not finite.

    `noise` is the standard error of whichever decides, for a learner with a `simplicity`.
    """

    metric: float | None
    loss: float | None
    noise: float | None = None


class Merit(NamedTuple):
    """What a search chooses by, where larger is better.

    The loss breaks ties, and replaces a metric that is undefined or only reported.
    """

    metric: float
    loss: float

    @classmethod
    def of(cls, scores: Iterable[Score], metric: Metric) -> Self | None:
        """Return the merit of some domains' scores, or None if any of their losses is not finite."""
        listed = list(scores)
        losses = [score.loss for score in listed if score.loss is not None]
        if len(losses) < len(listed):
            return None
        defined, loss = [score.metric for score in listed if score.metric is not None], fmean(losses or [0])
        return cls(metric.sign * fmean(defined or [0]) if metric.decides else -loss, -loss)


@dataclass
class CheckpointScores:
    """The scores of one checkpoint, by part and domain, with the loss terms that were logged.

    `domain_accuracy` says how well the representation tells the training domains apart.
    """

    step: int
    terms: dict[str, float]
    scores: dict[str, dict[str, Score]]
    domain_accuracy: float | None = None

    @property
    def is_tested(self) -> bool:
        """Return whether the held-out domains have been scored."""
        return MAJOR in self.scores

    def merit(self, metric: Metric) -> Merit | None:
        """Return the merit on the training domains' validation rows."""
        return Merit.of(self.scores.get(VALIDATION, {}).values(), metric)

    def dump(self) -> Json:
        """Return the checkpoint's entry in its trial's file."""
        return {
            "step": self.step,
            "terms": self.terms,
            "scores": {
                part: {domain: [s.metric, s.loss, s.noise] for domain, s in scores.items()}
                for part, scores in self.scores.items()
            },
            "domain_accuracy": self.domain_accuracy,
        }

    @classmethod
    def restore(cls, stored: Json) -> Self:
        """Return the checkpoint that `dump` described."""
        scores = {
            part: {domain: Score(*score) for domain, score in scores.items()}
            for part, scores in stored["scores"].items()
        }
        return cls(stored["step"], stored["terms"], scores, stored["domain_accuracy"])


@dataclass
class Record:
    """One trial's scores and outputs, checkpoint by checkpoint.

    Attributes:
        failed: whether it diverged after the last of its `checkpoints`.
        finished: false if it was dropped, or taken no further than something needed.
        error: what it raised, if that is why it failed.
        outputs: the arrays behind `outputs_at`. Once the record is stored, they are read from disk as needed.
    """

    failed: bool = False
    checkpoints: list[CheckpointScores] = field(default_factory=list)
    finished: bool = False
    outputs: Mapping[str, Array] = field(default_factory=dict, compare=False)
    error: str | None = None

    def add(self, scores: CheckpointScores | None) -> None:
        """Add a checkpoint.

        With no scores, or a validation loss that is not finite, the trial has diverged.
        """
        if scores and all(score.loss is not None for score in scores.scores.get(VALIDATION, {}).values()):
            self.checkpoints.append(scores)
        else:
            self.failed = self.finished = True

    def keep(self, step: int, part: str, rows: Array, outputs: Array) -> None:
        """Keep the outputs at a step for a part, whose `rows` are the same at every step."""
        self.outputs = {**self.outputs, f"{part}.rows": rows, f"{part}.{step}": outputs}

    def has_outputs(self, part: str) -> bool:
        """Return whether outputs were kept for a part."""
        return f"{part}.rows" in list(self.outputs)

    def outputs_at(self, checkpoint: int, part: str) -> tuple[Array, Array]:
        """Return a part's row numbers in the data, and the outputs for those rows at a checkpoint."""
        return self.outputs[f"{part}.rows"], self.outputs[f"{part}.{self.at(checkpoint).step}"]

    def best(self, metric: Metric) -> CheckpointScores | None:
        """Return the best checkpoint on the validation rows. Of equal ones, the later wins."""
        return max(reversed(self.checkpoints), key=lambda scores: scores.merit(metric) or (), default=None)

    def upto(self, checkpoint: int) -> "Record":
        """Return the record as it was at a checkpoint."""
        if len(self.checkpoints) + self.failed <= checkpoint + 1:
            return self
        return Record(checkpoints=self.checkpoints[: checkpoint + 1], outputs=self.outputs)

    def serves(self, checkpoint: int, last: bool, metric: Metric) -> bool:
        """Return whether the record reaches a checkpoint, and has test scores if that is to be the `last`."""
        record = self.upto(checkpoint)
        if record.finished or len(record.checkpoints) <= checkpoint:
            return record.finished
        return not last or all(r and r.is_tested for r in (record.best(metric), record.checkpoints[-1]))

    def at(self, checkpoint: int) -> CheckpointScores:
        """Return a checkpoint's scores. A trial with fewer checkpoints stands still at its last one."""
        return self.checkpoints[min(checkpoint, len(self.checkpoints) - 1)]

    def dump(self) -> Json:
        """Return the record as JSON, without its outputs."""
        checkpoints = [scores.dump() for scores in self.checkpoints]
        return {
            "failed": self.failed,
            "readings": checkpoints,
            "finished": self.finished,
            "error": self.error,
        }

    @classmethod
    def restore(cls, stored: Json, outputs: Mapping[str, Array]) -> Self:
        """Return the record that `dump` described, with these outputs."""
        checkpoints = list(map(CheckpointScores.restore, stored["readings"]))
        return cls(stored["failed"], checkpoints, stored["finished"], outputs, stored["error"])


Records: TypeAlias = Mapping[Trial, Record]
