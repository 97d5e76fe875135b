"""Which of a new site's measures lie beyond those of the training sites.

With enough rows, any new site differs significantly in every column. So a measure must pass the farthest
training site by a margin, which is wider where those sites disagree, are few, or the model hardly relies on
the column.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from elsewhere.core.types import Array
from elsewhere.features import Featurizer
from elsewhere.model.monitoring.measures import (
    FAR,
    FRACTIONS,
    MISSING,
    MIX,
    OUTSIDE,
    SAME,
    SIZE,
    UNSEEN,
    Cells,
    log_sizes,
    measure,
)
from elsewhere.model.monitoring.messages import Departure, Words, shifted, unlike
from elsewhere.model.monitoring.profile import ColumnProfile, Usual
from elsewhere.targets import Target
from elsewhere.targets.uncertainty import wilson

LEAST_MARGINS = {
    MISSING: 0.2,
    SAME: 0.3,
    UNSEEN: 0.03,
    MIX: 0.15,
    OUTSIDE: 0.25,
    FAR: 0.02,
    SIZE: math.log(1.5),
}
DEVIATIONS = 4  # of the training sites, over their number, are added to a margin
IMPORTANT, MINOR, WIDEST = 0.3, 0.1, 5  # below the first importance margins widen, up to this factor
LUCK = 2.5  # standard errors of the new rows
NEARLY_ALL, FEWEST_ROWS = 0.99, 10
LEAST_RATIO = 2  # of a gauge to that of the nearest training site
LEAST_SHIFT, LEAST_SHIFT_OF_A_SHARE = 0.5, 0.02  # in deviations of the predictions, and in probability


@dataclass(frozen=True)
class Watched:
    """Holds one column of a new site, and whose each row is, against the column's profile."""

    featurizer: Featurizer
    column: Any
    person: Array
    profile: ColumnProfile
    importance: float

    def departure(self) -> tuple[Departure, float] | None:
        """The likeliest cause of what is wrong with the column, if anything is, and the share of rows hit."""
        return next(self._departures(), None)

    def _departures(self) -> Iterator[tuple[Departure, float]]:
        found, usual = self._found, self.profile.usual
        # That one training site lacked a column does not make it harmless to lack.
        is_lost = self._is_everywhere(MISSING) and (usual[MISSING].high < 0.9 or self.importance >= MINOR)
        if is_lost or self._exceeds(MISSING):
            yield self._words.empty(), found[MISSING]
        if self._exceeds(SAME):
            yield self._words.filled(), found[SAME]
        if self._is_rescaled():
            yield self._words.other_units(), 1 - found[MISSING]
        if self._is_everywhere(UNSEEN) or self._exceeds(UNSEEN):
            yield self._words.unknown_codes(), max(found[UNSEEN], found[MIX])
        if self._exceeds(MIX):
            yield self._words.other_mix(), found[MIX]
        for beyond in filter(self._exceeds, (OUTSIDE, FAR)):
            yield self._words.out_of_range(beyond), found[beyond]

    @property
    def _words(self) -> Words:
        return Words(self.featurizer, self.column, self.person, self.profile, self._found)

    @cached_property
    def _cells(self) -> Cells:
        return Cells.of(self.featurizer, self.column, np.arange(len(self.column)))

    @cached_property
    def _found(self) -> dict[str, float]:
        found = measure(self._cells, self.profile.known)
        return {name: value for name, value in found.items() if name in self.profile.usual}

    @property
    def _leniency(self) -> float:
        return IMPORTANT / min(max(self.importance, IMPORTANT / WIDEST), IMPORTANT)

    def _count(self, name: str) -> int:
        return self._cells.rows if name == MISSING else len(self._cells.values)

    def _exceeds(self, name: str) -> bool:
        if name not in self._found:
            return False
        usual = self.profile.usual[name]
        margin = self._leniency * (LEAST_MARGINS[name] + _room(usual))
        return wilson(self._found[name], self._count(name), LUCK)[0] > usual.high + margin

    def _is_everywhere(self, name: str) -> bool:
        """Whether all cells are affected, where most of training's were not."""
        is_total = self._found.get(name, 0) >= NEARLY_ALL and self._count(name) >= FEWEST_ROWS
        return is_total and self.profile.usual[name].mean < 0.5

    def _is_rescaled(self) -> bool:
        found = self._found
        if SIZE not in found or found.get(UNSEEN, 1) < 1 - NEARLY_ALL:
            return False
        usual, sizes = self.profile.usual[SIZE], log_sizes(self._cells.values)
        luck = 1.5 * LUCK * sizes.std() / np.sqrt(len(sizes))  # a trimmed sample understates it
        gap = max(found[SIZE] - usual.high, usual.low - found[SIZE]) - luck
        if self.profile.usual[FRACTIONS].high < 0.05 and found[FRACTIONS] > 0.5:  # whole numbers were divided
            return bool(gap > 0 and abs(found[SIZE] - usual.mean) - luck > math.log(2))
        return bool(gap > min(self._leniency * LEAST_MARGINS[SIZE], math.log(5)) + _room(usual))


def prediction_shift(
    predictions: Array, usual: Sequence[Usual], task: Target, target: str
) -> Departure | None:
    """Of the value or the class whose mean prediction is farthest beyond those at the held-out sites."""
    if not usual or len(predictions) < FEWEST_ROWS:
        return None
    by_output, found = predictions.reshape(len(predictions), -1), []
    for place in [task.positive] if len(task.classes) == 2 else range(len(usual)):
        own, of = by_output[:, place], usual[place]
        luck = LUCK * own.std() / np.sqrt(len(own))
        gap = max(own.mean() - of.high, of.low - own.mean()) - luck
        least = max(LEAST_SHIFT * own.std(), LEAST_SHIFT_OF_A_SHARE if task.classes else 0)
        found.append((gap - least - _room(of), place))
    excess, place = max(found)
    if excess <= 0:
        return None
    return shifted(
        float(by_output[:, place].mean()), usual[place], target, task.classes[place] if task.classes else None
    )


def gauge_departure(column: str, found: Mapping[str, float], usual: Mapping[str, Usual]) -> Departure | None:
    """Of the gauge of a text or a signal that is farthest beyond the training sites. All are logarithms."""
    excess = {
        name: max(found[name] - of.high, of.low - found[name]) - _room(of) - math.log(LEAST_RATIO)
        for name, of in usual.items()
        if name in found
    }
    beyond = sorted((name for name in excess if excess[name] > 0), key=lambda name: -excess[name])
    return unlike(column, beyond, found[beyond[0]], usual[beyond[0]]) if beyond else None


def _room(usual: Usual) -> float:
    return DEVIATIONS * usual.deviation / usual.sites
