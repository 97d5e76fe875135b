"""What links rows across domains is held out with a domain: a subject, or a moment in time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elsewhere.core.seeds import generator
from elsewhere.core.types import Array, Json
from elsewhere.data.dataset import Data
from elsewhere.study.folds import Domains, Folds

# Folds are crossed if leaving out a domain's groups would keep less than this share of the training rows.
SHARE_KEPT, FEWEST_PASSES = 2 / 3, 5
# The shares of the rows that come before a test's scored time, and before that of a run that judges for it.
PAST, INNER_PAST = 2 / 3, 1 / 2


@dataclass(frozen=True)
class Links:
    """Says which rows a run may train on, and which it is scored on.

    Where most groups are in several domains, the folds are crossed. The groups are dealt into blocks, and the
    whole study takes as many `passes`. In each, a held-out domain is scored on one block, which leaves the
    training rows. The blocks move on with each pass, as in a Latin square, so every row is scored once.

    A `turn` counts the passes of all the repeats.
    """

    data: Data
    folds: Folds
    seed: int

    @cached_property
    def shares_groups(self) -> bool:
        """A benchmark keeps to its published protocol."""
        return not self.data.is_benchmark and bool(self.data.is_in_several_domains.any())

    @property
    def exist(self) -> bool:
        return self.shares_groups or self.data.time is not None

    @cached_property
    def passes(self) -> int:
        for fold in [*self.folds.tests, *self.folds.inner(())] if self.shares_groups else ():
            rows = self.data.rows_of(self.folds.training(fold.held_out))
            if len(self._without_groups(rows, self.data.rows_of(fold.held_out))) < SHARE_KEPT * len(rows):
                return max(FEWEST_PASSES, int(self._slots.max()) + 1)
        return 1

    def training(self, held_out: Domains, turn: int) -> Array:
        """The rows that a run without these domains may learn from."""
        rows = self.data.rows_of(self.folds.training(held_out))
        if held_out and self.shares_groups:
            rows = self._without_groups(rows, self._in_block(held_out, turn))
        if held_out and self.data.time:
            rows = rows[self.data.time.values[rows] < self._window(held_out)[0]]
        return rows

    def is_scored(self, held_out: Domains, turn: int) -> Array:
        """For every row of the data, whether such a run is scored on it."""
        rows, is_scored = self._in_block(held_out, turn), np.zeros(len(self.data), bool)
        if self.shares_groups:
            # A run that holds out two slots judges for each on the other, so it ignores the groups of both.
            subject, slot = self.data.subject[rows], self._slots[self.data.domain[rows]]
            one_slot = np.empty(len(self.data), int)
            one_slot[subject] = slot
            rows = self._without_groups(rows, rows[slot != one_slot[subject]])
        if self.data.time:
            (start, end), times = self._window(held_out), self.data.time.values[rows]
            rows = rows[(start <= times) & (times < end)]
        is_scored[rows] = True
        return is_scored

    def eras(self, rows: Array) -> list[Array]:
        """The past rows and the future ones, so that no later target decides how the past is split."""
        if not self.data.time:
            return [rows]
        is_past = self.data.time.values[rows] < self._cutoffs[1]
        return [era for era in (rows[is_past], rows[~is_past]) if len(era)]

    def describe(self) -> Json:
        time = self.data.time
        return {
            "group": self.data.schema.group or (None if self.data.group is None else "group"),
            "shares_groups": self.shares_groups,
            "passes": self.passes,
            "time": time and time.name,
            "cutoff": time and time.written(self._cutoffs[1]),
        }

    @cached_property
    def _slots(self) -> Array:
        """A number for each domain, equal for those that are always held out together.

        Periods have one slot, since a run holds out all that follow.
        """
        together = (
            [] if self.folds.ordered else [*self.folds.groups, *(fold.scored for fold in self.folds.tests)]
        )
        slots = {name: number for number, names in enumerate(together) for name in names}
        return np.unique([slots.get(name, 0) for name in self.data.domains], return_inverse=True)[1]

    def _in_block(self, held_out: Domains, turn: int) -> Array:
        """The domains' rows whose turn it is to be scored."""
        rows, subject = self.data.rows_of(held_out), self.data.subject
        if self.passes == 1:
            return rows
        dealt = generator(self.seed, "blocks", turn // self.passes).permutation(subject.max() + 1)
        blocks: Array = (dealt[subject[rows]] - self._slots[self.data.domain[rows]] - turn) % self.passes
        return rows[np.flatnonzero(blocks == 0)]

    def _without_groups(self, rows: Array, others: Array) -> Array:
        return rows[~np.isin(self.data.subject[rows], self.data.subject[others])]

    def _window(self, held_out: Domains) -> tuple[float, float]:
        """The times on which a run is scored. One that judges for a test sees nothing of the test's."""
        inner, outer = self._cutoffs
        judges = len(set(self._slots[np.isin(self.data.domains, held_out)])) > 1
        return (inner, outer) if judges else (outer, np.inf)

    @cached_property
    def _cutoffs(self) -> tuple[float, float]:
        """Two of the times, each with some before it if there are that many."""
        assert self.data.time
        known = self.data.time.values[~np.isnan(self.data.time.values)]
        distinct = np.unique(known)
        inner, outer = np.searchsorted(distinct, np.quantile(known, [INNER_PAST, PAST]))
        outer = min(max(outer, 2), len(distinct) - 1)
        return float(distinct[min(max(inner, 1), outer - 1)]), float(distinct[outer])
