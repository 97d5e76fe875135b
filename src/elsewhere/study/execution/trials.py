"""What is to be trained, as plain values."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from elsewhere.learners import Learner


@dataclass(frozen=True)
class Candidate:
    """A learner under its name in the results, with the settings of trial `number` of its search."""

    name: str
    learner: Learner
    number: int = 0

    def search(self, seed: int, trials: int) -> list[Self]:
        """The trials of a random search. A setting's draws depend on its name, so methods share recipes."""
        if not (self.learner.searches() or self.learner.stepwise):
            return [self]
        return [replace(self, learner=self.learner.draw(seed, n), number=n) for n in range(trials)]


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
    """One candidate, trained without some domains."""

    candidate: Candidate
    held_out: tuple[str, ...]
    repeat: int
    refit: bool = False
    part: int = 0

    @property
    def split(self) -> Split:
        return Split(self.held_out, self.repeat, self.refit, self.part)
