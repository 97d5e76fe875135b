"""What a trial leaves behind. Selection, statistics and reports are functions of these."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple, Self, TypeAlias

from elsewhere.core.metrics import Metric
from elsewhere.core.types import Json
from elsewhere.study.plan import Trial

# The parts of the data that are scored: a training domain's 20%, and a held-out domain's 80%, 20% and 100%.
VALIDATION, MAJOR, MINOR, WHOLE = "validation", "major", "minor", "whole"


class Score(NamedTuple):
    """The metric is None where it is undefined. The loss is None only if the predictions were not finite.

    A baseline's score also has `noise`: the metric's standard error over samples of this many rows.
    """

    metric: float | None
    loss: float | None
    noise: float | None = None


class Merit(NamedTuple):
    """Larger is better. The loss breaks ties, and stands in for an undefined metric."""

    metric: float
    loss: float

    @classmethod
    def of(cls, scores: Iterable[Score], metric: Metric) -> Self | None:
        listed = list(scores)
        losses = [score.loss for score in listed if score.loss is not None]
        if len(losses) < len(listed):
            return None
        defined = [score.metric for score in listed if score.metric is not None]
        return cls(metric.sign * fmean(defined or [0]), -fmean(losses or [0]))


@dataclass
class CheckpointScores:
    """One checkpoint: its scores by part and domain.

    The report's `profiles` of held-out domains and its `domain_accuracy` are defined in `probes`.
    `predictions` for those domains are kept for an ensemble, and for validation rows for the random split.
    """

    step: int
    terms: dict[str, float]
    scores: dict[str, dict[str, Score]]
    profiles: dict[str, list[list[float]]] = field(default_factory=dict)
    domain_accuracy: float | None = None
    predictions: dict[str, str] | None = None

    @property
    def is_tested(self) -> bool:
        return MAJOR in self.scores

    def merit(self, metric: Metric) -> Merit | None:
        return Merit.of(self.scores.get(VALIDATION, {}).values(), metric)


@dataclass
class Record:
    """A trial is not `finished` if it was dropped, or taken no further than something needed."""

    failed: bool = False
    readings: list[CheckpointScores] = field(default_factory=list)
    finished: bool = False

    def add(self, reading: CheckpointScores | None) -> None:
        """No reading, or one with no finite validation loss, means that the trial has diverged."""
        if reading and all(score.loss is not None for score in reading.scores.get(VALIDATION, {}).values()):
            self.readings.append(reading)
        else:
            self.failed = self.finished = True

    def best(self, metric: Metric) -> CheckpointScores | None:
        """On the training domains' validation rows. Of equals, the longer-trained wins."""
        return max(reversed(self.readings), key=lambda reading: reading.merit(metric) or (), default=None)

    def upto(self, checkpoint: int) -> "Record":
        """The record as it was at a checkpoint."""
        if len(self.readings) + self.failed <= checkpoint + 1:
            return self
        return Record(readings=self.readings[: checkpoint + 1])

    def serves(self, checkpoint: int, last: bool, metric: Metric) -> bool:
        """Whether it reaches a checkpoint and, if that is to be the last, has what is reported then."""
        record = self.upto(checkpoint)
        if record.finished or len(record.readings) <= checkpoint:
            return record.finished
        return not last or all(r and r.is_tested for r in (record.best(metric), record.readings[-1]))

    def at(self, checkpoint: int) -> CheckpointScores:
        """A baseline has one checkpoint, which serves for all."""
        return self.readings[min(checkpoint, len(self.readings) - 1)]

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        readings = [CheckpointScores(**reading) for reading in stored["readings"]]
        for reading in readings:
            for part, scores in reading.scores.items():
                reading.scores[part] = {domain: Score(*score) for domain, score in scores.items()}
        return cls(stored["failed"], readings, stored["finished"])


Records: TypeAlias = Mapping[Trial, Record]
