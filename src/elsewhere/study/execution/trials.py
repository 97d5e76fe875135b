"""What is to be trained, as plain values."""

from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple

from elsewhere.core.examples import View
from elsewhere.learners import Learner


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
        return replace(self, learner=self.learner.in_precision(fastest))

    def search(self, seed: int, trials: int) -> list["Candidate"]:
        """The trials of a random search, which takes the views in turn, each with its defaults first.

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
    """One candidate, trained without some domains."""

    candidate: Candidate
    held_out: tuple[str, ...]
    repeat: int
    refit: bool = False
    part: int = 0

    @property
    def split(self) -> Split:
        return Split(self.held_out, self.repeat, self.refit, self.part)
