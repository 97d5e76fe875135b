"""The probability from which a model of two classes says yes: a number, or one that meets a goal."""

import math
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.inputs import spaced
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.model.stages.site_terms import SUREST, log_odds
from elsewhere.model.stages.stage import InnerPredictions, Local, Rule
from elsewhere.targets import Target

SENSITIVITY, SPECIFICITY, PRECISION = MEASURES = ("sensitivity", "specificity", "precision")
MOST_CANDIDATES = 2000
FEWEST_FLAGGED = 10  # rows, for a precision to count
PRIOR_ROWS = 30  # the local rows that the training domains count for
PRIOR_EVENTS = 30  # the local rows of the rarer class at which their labels count as much as the model
SHARES = (np.arange(400) + 0.5) / 400
NORMAL_SAMPLE = np.array([NormalDist().inv_cdf(share) for share in SHARES])


class Goal(NamedTuple):
    """The least that one of the `MEASURES` should be, as a mean over domains."""

    measure: str
    level: float


class Scatter(NamedTuple):
    """The log-odds of the positive class: their mean, and their variances within and between domains."""

    mean: float
    within: float
    between: float


@dataclass(frozen=True)
class Threshold(Rule):
    """Says `positive` where its probability reaches `value`.

    Attributes:
        goal: what `fit` chooses the value for. Without one, the value is the user's own.
        reached: the goal's measure on the inner predictions, which is its best if the goal is beyond reach.
    """

    value: float = 0.5
    goal: Goal | None = None
    reached: float | None = None
    positive: int = 1
    scatter: Scatter | None = None

    kind = "threshold"

    @classmethod
    def parse(cls, rule: float | str, task: Target) -> Self:
        """Return the threshold that a user wrote.

        >>> Threshold.parse("sensitivity=0.9", Classification(("no", "yes"))).goal
        Goal(measure='sensitivity', level=0.9)
        """
        if len(task.classes) != 2:
            what = f"has {len(task.classes)} classes" if task.classes else "is a number"
            hint = " Name those that count as yes with --positive." if task.classes else ""
            raise InputError(f"A threshold is for two classes, and this target {what}.{hint}")
        if task.positive_is_a_guess:
            first, second = (shlex.quote(str(label)) for label in task.classes)
            raise InputError(
                "A threshold needs to know which class is the event, and the labels do not show it. "
                f"Train with --positive {first} or --positive {second}, or positive= in Python."
            )
        measure, is_goal, number = (part.strip() for part in str(rule).lower().rpartition("="))
        with suppress(ValueError):
            if is_goal and measure in MEASURES and 0 < float(number) <= 1:
                return cls(goal=Goal(measure, float(number)), positive=task.positive)
            if not is_goal and 0 <= float(number) <= 1:
                return cls(float(number), positive=task.positive)
        raise InputError(
            "A threshold is a probability such as 0.3, or a goal of up to 1: sensitivity=0.9, "
            f"specificity=0.9 or precision=0.9. It cannot be {rule!r}."
        )

    @property
    def asked(self) -> float | str:
        """As `parse` takes it."""
        return f"{self.goal.measure}={self.goal.level:g}" if self.goal else self.value

    @property
    def shortfall(self) -> str | None:
        """What to tell the user, if no threshold reached the goal."""
        if self.goal is None or (self.reached or 0) >= self.goal.level - 1e-9:
            return None
        if self.reached is None:
            return (
                f"No threshold could be chosen for {self.asked}, "
                f"since the rows to choose it on lack a class. The model uses {self.value:g}."
            )
        return (
            f"No threshold reaches {self.asked}. The best that can be had is {self.goal.measure}="
            f"{math.floor(100 * self.reached) / 100:g}, at {self.value:.3g}, which the model uses."
        )

    def fit(self, inner: InnerPredictions) -> Self:
        if self.goal is None or len(inner.y) == 0:
            return self
        chances, domains = inner.target.predictions(inner.outputs)[:, self.positive], inner.by_domain()
        value, reached = choose(self.goal, chances, (inner.y == self.positive).astype(float), domains)
        scores = log_odds(chances)
        means, within = np.array([(scores[own].mean(), scores[own].var()) for own in domains]).T
        scatter = Scatter(
            float(means.mean()), float(within.mean()), float(means.var(ddof=min(len(means) - 1, 1)))
        )
        return replace(self, value=value, reached=reached, scatter=scatter)

    def follow(self, local: Local) -> Self:
        """Move to where the goal is met at the site, if the adapted model's probabilities are true.

        A few labels are too few to choose a threshold on. So at first the training domains' scores stand in
        for the site's, then its own scores count, and with many events their labels as well.
        """
        goal, scatter, rows = self.goal, self.scatter, len(local.before)
        if goal is None or scatter is None or rows == 0:
            return self
        sign, slope = 1 if self.positive else -1, local.slope[0]
        before, after = sign * local.before.mean(), sign * local.after[:, 0]
        usual = scatter.mean + np.sqrt(scatter.within) * NORMAL_SAMPLE
        trust = scatter.between / (scatter.between + scatter.within / rows + SUREST)
        expected = after.mean() + slope * (usual + trust * (before - scatter.mean) - before)
        share = PRIOR_ROWS / (PRIOR_ROWS + rows)
        here = share * expected + (1 - share) * np.quantile(after, SHARES)
        correction = log_odds(np.array(self.value)).clip(usual[0], usual[-1]) - _ideal(goal, usual)[0]
        ideal, reached = _ideal(goal, here)
        moved = ideal + share * slope * correction
        events = (local.y == self.positive).astype(float)
        # The precision of a few rows is too erratic to go by.
        rarer = 0 if goal.measure == PRECISION else min(events.sum(), rows - events.sum())
        moved += rarer / (rarer + PRIOR_EVENTS) * (_ideal(goal, after, events)[0] - moved)
        return replace(self, value=float(_chances(moved)), reached=reached)

    def dump(self, attachments: Attachments) -> Json:
        return {
            "value": self.value,
            "goal": self.goal and {"measure": self.goal.measure, "level": self.goal.level},
            "reached": self.reached,
            "positive": self.positive,
            "scatter": self.scatter and list(self.scatter),
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        goal = stored["goal"] and Goal(stored["goal"]["measure"], stored["goal"]["level"])
        scatter = stored["scatter"] and Scatter(*stored["scatter"])
        return cls(stored["value"], goal, stored["reached"], stored["positive"], scatter)


def rates(chances: Array, events: Array, thresholds: Array) -> dict[str, Array]:
    """What each threshold gives on some rows. A rate is NaN where it has no rows to be a share of."""
    order = np.argsort(chances)
    below = np.searchsorted(chances[order], thresholds)
    missed, flagged, total = np.r_[0, events[order].cumsum()][below], len(chances) - below, events.sum()
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            SENSITIVITY: (total - missed) / total,
            SPECIFICITY: (below - missed) / (len(chances) - total),
            PRECISION: np.where(flagged, (total - missed) / flagged, np.nan),
            "negative_predictive_value": (below - missed) / below,
            "flagged": flagged / len(chances),
        }


def choose(goal: Goal, chances: Array, events: Array, domains: list[Array]) -> tuple[float, float | None]:
    """The mildest threshold that meets the goal, or else the nearest to it, and the mean measure there.

    For sensitivity that is the highest threshold, and for the others the lowest.
    """
    distinct = np.unique(chances)
    between = (distinct[1:] + distinct[:-1]) / 2
    candidates = np.r_[0, spaced(between, MOST_CANDIDATES), 1]
    if goal.measure == SENSITIVITY:
        candidates = candidates[::-1]
    if goal.measure == PRECISION:
        candidates = candidates[candidates <= np.sort(chances)[-min(FEWEST_FLAGGED, len(chances))]]
    found = np.array([rates(chances[own], events[own], candidates)[goal.measure] for own in domains])
    if np.isnan(found).all():
        return 0.5, None
    means = np.nansum(found, 0) / np.isfinite(found).sum(0).clip(1)
    best = int(np.argmax(means >= min(goal.level, means.max()) - 1e-9))
    return float(candidates[best]), float(means[best])


def _ideal(goal: Goal, scores: Array, events: Array | None = None) -> tuple[Array, float | None]:
    """`choose`, in log-odds. Without the rows' `events`, their scores are taken to be true."""
    chances = _chances(scores)
    value, reached = choose(goal, chances, chances if events is None else events, [np.arange(len(scores))])
    return log_odds(np.array(value)).clip(scores.min(), scores.max()), reached


def _chances(scores: Array) -> Array:
    return np.asarray((1 + np.tanh(scores / 2)) / 2)
