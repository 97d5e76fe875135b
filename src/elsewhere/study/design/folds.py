"""Which domains are held out, and when. Only their names decide it, never their rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from elsewhere.core.errors import InputError, listing, unknown
from elsewhere.data import periods
from elsewhere.data.dataset import Data
from elsewhere.data.tables.cells import casefold_key, key

Domains: TypeAlias = tuple[str, ...]

TRAINING_DOMAIN, LEAVE_ONE_OUT, ORACLE = SELECTIONS = ("training-domain", "leave-one-out", "oracle")
MOST_GROUPS = 5


@dataclass(frozen=True)
class Fold:
    held_out: Domains
    scored: Domains


@dataclass(frozen=True)
class Folds:
    """The tests of a study, and the groups of domains that leave-one-out selection validates on.

    Attributes:
        reserved: a benchmark's fixed test domains, which not even the final model is trained on.
        ordered: the groups are periods, and one is held out with all that come after it.
        singly: the tests were taken apart, so that each scores one domain.
        has_final: whether a model is chosen for all the domains too.
    """

    domains: Domains
    reserved: Domains
    groups: tuple[Domains, ...]
    tests: tuple[Fold, ...]
    ordered: bool = False
    singly: bool = False
    has_final: bool = True

    @classmethod
    def of(cls, data: Data, test_domains: Sequence[str] | None) -> Self:
        """Test the named domains, or all if none is named. With None, plan only the final model."""
        named = _named(data, test_domains or (), "test domain")
        asked = tuple(name for name in data.domains if name in named)
        reserved = (
            data.protocol.reserved if data.protocol and set(asked) <= set(data.protocol.reserved) else ()
        )
        others = tuple(name for name in data.domains if name not in reserved)
        # A benchmark keeps to its published protocol, which holds out one domain at a time.
        count = len(others) if data.protocol else min(len(others), MOST_GROUPS)
        groups = tuple(others[start::count] for start in range(count))
        if test_domains is None:
            return cls(data.domains, reserved, groups, ())
        if reserved:
            return cls(data.domains, reserved, groups, (Fold(reserved, asked or reserved),))
        tests = [(name,) for name in asked] or groups
        return cls(data.domains, (), groups, tuple(Fold(test, test) for test in tests))

    @classmethod
    def in_time(cls, data: Data, test_domains: Sequence[str] | None, order: Domains, selection: str) -> Self:
        """The first period has no past to train on, and leave-one-out needs the second to validate on."""
        blocks = np.array_split(np.arange(len(order)), min(len(order), MOST_GROUPS + 1))
        groups = tuple(tuple(order[place] for place in block) for block in blocks)
        folds = cls(data.domains, (), groups, (), ordered=True)
        if test_domains is None:
            return folds
        asked = [(name,) for name in order if name in _named(data, test_domains, "test domain")]
        if (order[0],) in asked:
            raise InputError(
                f"{order[0]} is the first period, so there is no past to train on. To train on its future, "
                "add --no-ordered, or ordered=False in Python."
            )
        tests = asked or groups[1 + (selection == LEAVE_ONE_OUT and len(groups) > 2) :]
        return replace(folds, tests=tuple(Fold(folds._from(test[0]), test) for test in tests))

    def one_at_a_time(self) -> Self:
        """The same domains, each tested alone. Settings are still judged on the groups."""
        if self.reserved or len(self.tests) == len(self.scored):
            return self
        tests = (Fold(self._from(name) if self.ordered else (name,), (name,)) for name in self.scored)
        return replace(self, tests=tuple(tests), singly=True)

    @property
    def periods(self) -> Domains:
        """The domains from first to last, or none if they are not ordered."""
        return sum(self.groups, ()) if self.ordered else ()

    def _from(self, start: str) -> Domains:
        later = self.periods[self.periods.index(start) :]
        return tuple(name for name in self.domains if name in later)

    @property
    def scored(self) -> Domains:
        tested = {name for fold in self.tests for name in fold.scored}
        return tuple(name for name in self.periods or self.domains if name in tested)

    @property
    def choices(self) -> list[Domains]:
        """The domains that each choice of a model must do without: each test's, and the final model's."""
        final = [self.reserved] if self.has_final else []
        return list(dict.fromkeys([*(fold.held_out for fold in self.tests), *final]))

    def training(self, held_out: Domains) -> Domains:
        absent = set(held_out)
        return tuple(name for name in self.domains if name not in absent)

    def inner(self, held_out: Domains) -> list[Fold]:
        """Hold out each group of the remaining domains as well, and score it."""
        folds = []
        for group in self.groups[self.ordered :]:
            if scored := tuple(name for name in group if name not in held_out):
                both = {*held_out, *(self._from(scored[0]) if self.ordered else scored)}
                folds.append(Fold(tuple(name for name in self.domains if name in both), scored))
        return folds


def _named(data: Data, names: Sequence[str], kind: str) -> list[str]:
    spelled = {casefold_key(name): name for name in data.domains}
    for name in names:
        if casefold_key(key(name)) not in spelled:
            raise unknown(kind, name, data.domains)
    return [spelled[casefold_key(key(name))] for name in names]


def order_of(data: Data, ordered: bool | Sequence[str] | None) -> Domains:
    """Return the periods from first to last, or nothing. With `ordered=None`, the data decides."""
    if ordered is None:
        if data.protocol or (data.time and not data.time.is_inferred):
            return ()
        if not data.timeline and periods.are_times(data.domains, data.schema.domain):
            raise InputError(
                f"The domains look like periods, but their order is in doubt: {listing(data.domains)}. To "
                "score each from its past, list them with --order FIRST,...,LAST. If they do not follow each "
                "other, add --no-ordered. In Python, give ordered= the list, or False."
            )
        return data.timeline
    if isinstance(ordered, bool):
        if ordered and not data.timeline:
            raise InputError(
                "Neither dates nor names show in which order the domains follow each other. "
                f"List them with --order FIRST,...,LAST. In no order, they are: {listing(data.domains)}."
            )
        return data.timeline if ordered else ()
    order = _named(data, ordered.split(",") if isinstance(ordered, str) else ordered, "domain")
    if sorted(order) != sorted(data.domains):
        raise InputError(f"--order must name each domain once: {listing(data.domains)}.")
    return tuple(order)


def choose_selection(data: Data, selection: str | None, ordered: bool) -> str:
    if selection is None:
        if data.protocol:
            return data.protocol.selection
        return LEAVE_ONE_OUT if len(data.domains) >= 4 + ordered else TRAINING_DOMAIN
    if selection not in SELECTIONS:
        raise unknown("selection rule", selection, SELECTIONS)
    return selection


def require_possible(selection: str, folds: Folds) -> None:
    if selection == ORACLE and not folds.tests:
        raise InputError("oracle selection needs a test domain, so only compare offers it.")
    if selection == LEAVE_ONE_OUT and any(
        len(folds.inner(held_out)) < 2 - folds.ordered for held_out in folds.choices
    ):
        raise InputError(
            "leave-one-out selection needs two training domains besides the test domain. "
            "Use --selection training-domain."
        )


def require_domains(data: Data) -> None:
    if len(data.domains) < 2:
        raise InputError(
            f"There is only one domain, {data.domains[0]!r}, and at least two are needed. "
            "Name a column that tells the sites apart with --domain, or give a file for each."
        )
