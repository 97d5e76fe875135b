"""Holding out, with a domain, the rows of other domains that share a subject, a copy or a time with it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from elsewhere.core.reproducibility import generator
from elsewhere.core.types import Array, Json
from elsewhere.data.dataset import Data
from elsewhere.study.design.folds import Domains, Folds

# Folds are crossed if leaving out a domain's groups would keep less than this share of the training rows.
# A run that judges settings holds out twice as much, and may lose that twice.
SHARE_KEPT, FEWEST_PASSES = 2 / 3, 5
PASTS = (0.4, 0.6, 0.8)  # the shares of the rows that come before each stretch of time that is scored
INNER_PAST = 3 / 4  # the share of a stretch's past that trains the runs which judge settings for it


class Stretch(NamedTuple):
    """A test scores the times from `start` to `end`. The times from `judged_from` to `start` tune for it."""

    judged_from: float
    start: float
    end: float


@dataclass(frozen=True)
class Links:
    """Says which rows a run may train on, and which it is scored on.

    Where most groups are in several domains, the folds are crossed. The groups are dealt into blocks, and the
    whole study takes as many `passes`. In each, a held-out domain is scored on one block, which leaves the
    training rows. The blocks move on with each pass, as in a Latin square, so every row is scored once.

    With a time, each pass scores one of three stretches, and trains on what came before it.

    A `turn` counts the passes of all the repeats.
    """

    data: Data
    folds: Folds
    seed: int

    @cached_property
    def shares_groups(self) -> bool:
        """Return whether some subject is in several domains. A benchmark is used as published."""
        return not self.data.is_benchmark and bool(self.data.is_in_several_domains.any())

    @property
    def exist(self) -> bool:
        """Return whether anything links rows across domains."""
        return self.shares_groups or self.data.time is not None

    @cached_property
    def passes(self) -> int:
        """Return how often one repeat of the study goes through its folds."""
        return max(self._blocks, len(self._stretches))

    @cached_property
    def _blocks(self) -> int:
        """Return how many blocks the groups are dealt into: one, unless some run would lose too many rows."""
        if not self.shares_groups:
            return 1
        outer = [*self.folds.tests, *self.folds.inner(())]
        least = {fold: SHARE_KEPT**2 for each in outer for fold in self.folds.inner(each.held_out)}
        for fold, share in (least | dict.fromkeys(outer, SHARE_KEPT)).items():
            rows = self.data.rows_of(self.folds.training(fold.held_out))
            if len(self._without_groups(rows, self.data.rows_of(fold.held_out))) < share * len(rows):
                return max(FEWEST_PASSES, int(self._slots.max()) + 1)
        return 1

    def training(self, held_out: Domains, turn: int) -> Array:
        """Return the rows that a run without these domains may learn from."""
        rows = self.data.rows_of(self.folds.training(held_out))
        if held_out and self.shares_groups:
            rows = self._without_groups(rows, self._in_block(held_out, turn))
        if held_out and self.data.time:
            rows = rows[self.data.time.values[rows] < self._window(held_out, turn)[0]]
        return rows

    def is_scored(self, held_out: Domains, turn: int) -> Array:
        """Return, for every row of the data, whether a run without these domains is scored on it."""
        rows, is_scored = self._in_block(held_out, turn), np.zeros(len(self.data), bool)
        if self.shares_groups:
            # A run that holds out two slots tunes for each on the other, so it skips subjects of both.
            subject, slot = self.data.subject[rows], self._slots[self.data.domain[rows]]
            one_slot = np.empty(len(self.data), int)
            one_slot[subject] = slot
            rows = self._without_groups(rows, rows[slot != one_slot[subject]])
        if self.data.time:
            (start, end), times = self._window(held_out, turn), self.data.time.values[rows]
            rows = rows[(start <= times) & (times < end)]
        is_scored[rows] = True
        return is_scored

    def eras(self, rows: Array) -> list[Array]:
        """Return the rows of each stretch, so that no later target decides how the past is split."""
        if not self.data.time:
            return [rows]
        era = np.digitize(self.data.time.values[rows], [stretch.start for stretch in self._stretches[::-1]])
        return [rows[era == number] for number in np.unique(era)]

    def describe(self) -> Json:
        """Return what `summary.json` says under `links`."""
        time = self.data.time
        starts = [time.written(stretch.start) for stretch in self._stretches[::-1]] if time else []
        return {
            "group": self.data.schema.group or (None if self.data.group is None else "group"),
            "shares_groups": self.shares_groups,
            "copies": self.data.copies is not None,
            "blocks": self._blocks,
            "passes": self.passes,
            "time": time and time.name,
            "cutoff": starts[0] if starts else None,
            "stretches": starts,
        }

    @cached_property
    def _slots(self) -> Array:
        """Return a number for each domain, which is equal for domains that are always held out together.

        Periods have one slot, since a run holds out all that follow.
        """
        together = (
            [] if self.folds.ordered else [*self.folds.groups, *(fold.scored for fold in self.folds.tests)]
        )
        slots = {name: number for number, names in enumerate(together) for name in names}
        return np.unique([slots.get(name, 0) for name in self.data.domains], return_inverse=True)[1]

    def _in_block(self, held_out: Domains, turn: int) -> Array:
        """Return the held-out rows whose turn it is to be scored."""
        rows, subject = self.data.rows_of(held_out), self.data.subject
        if self._blocks == 1:
            return rows
        dealt = generator(self.seed, "blocks", turn // self.passes).permutation(subject.max() + 1)
        blocks: Array = (dealt[subject[rows]] - self._slots[self.data.domain[rows]] - turn) % self.passes
        return rows[np.flatnonzero(blocks == 0)]

    def _without_groups(self, rows: Array, others: Array) -> Array:
        """Return the rows that share no subject with the other rows."""
        return rows[~np.isin(self.data.subject[rows], self.data.subject[others])]

    def _window(self, held_out: Domains, turn: int) -> tuple[float, float]:
        """Return the first and last time on which a run is scored. An inner run sees none of its test's."""
        stretch = self._stretches[turn % self.passes % len(self._stretches)]
        judges = len(set(self._slots[np.isin(self.data.domains, held_out)])) > 1
        return (stretch.judged_from, stretch.start) if judges else (stretch.start, stretch.end)

    @cached_property
    def _stretches(self) -> list[Stretch]:
        """Return the stretches, latest first, since the first pass also chooses the model that is saved.

        Where there are enough distinct times, each has a past to tune on, and a past before that to train on.
        """
        if not self.data.time:
            return []
        known = self.data.time.values[~np.isnan(self.data.time.values)]
        distinct, starts = np.unique(known), {}
        for share in PASTS:
            judged, start = np.searchsorted(distinct, np.quantile(known, [share * INNER_PAST, share]))
            start = min(max(start, 2), len(distinct) - 1)
            starts[float(distinct[start])] = float(distinct[min(max(judged, 1), start - 1)])
        ends = [*list(starts)[1:], np.inf]
        return [Stretch(starts[start], start, end) for start, end in zip(starts, ends, strict=True)][::-1]
