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
class Reading:
    """One checkpoint: its scores by part and domain, and over all validation rows `pooled`."""

    step: int
    terms: dict[str, float]
    scores: dict[str, dict[str, Score]]
    pooled: float | None


@dataclass
class Record:
    failed: bool = False
    readings: list[Reading] = field(default_factory=list)

    def at(self, checkpoint: int) -> Reading:
        """A baseline has one checkpoint, which serves for all."""
        return self.readings[min(checkpoint, len(self.readings) - 1)]

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        readings = [Reading(**reading) for reading in stored["readings"]]
        for reading in readings:
            for part, scores in reading.scores.items():
                reading.scores[part] = {domain: Score(*score) for domain, score in scores.items()}
        return cls(stored["failed"], readings)


Records: TypeAlias = Mapping[Trial, Record]
