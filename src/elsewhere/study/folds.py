"""Which domains are held out, and when. Only their names decide it, never their rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

from elsewhere.core.errors import InputError, unknown
from elsewhere.data.cells import key
from elsewhere.data.dataset import Data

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
    """

    domains: Domains
    reserved: Domains
    groups: tuple[Domains, ...]
    tests: tuple[Fold, ...]

    @classmethod
    def of(cls, data: Data, test_domains: Sequence[str] | None) -> Self:
        """Test the named domains, or all if none is named. With None, plan only the final model."""
        named = [key(name) for name in test_domains or ()]
        for name in set(named) - set(data.domains):
            raise unknown("test domain", name, data.domains)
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

    @property
    def scored(self) -> Domains:
        tested = {name for fold in self.tests for name in fold.scored}
        return tuple(name for name in self.domains if name in tested)

    @property
    def choices(self) -> list[Domains]:
        """The domains that each choice of a model must do without: each test's, and the final model's."""
        return list(dict.fromkeys([*(fold.held_out for fold in self.tests), self.reserved]))

    def training(self, held_out: Domains) -> Domains:
        absent = set(held_out)
        return tuple(name for name in self.domains if name not in absent)

    def inner(self, held_out: Domains) -> list[Fold]:
        """Hold out each group of the remaining domains as well, and score it."""
        folds = []
        for group in self.groups:
            if scored := tuple(name for name in group if name not in held_out):
                both = {*held_out, *scored}
                folds.append(Fold(tuple(name for name in self.domains if name in both), scored))
        return folds


def choose_selection(data: Data, selection: str | None) -> str:
    if selection is None:
        if data.protocol:
            return data.protocol.selection
        return LEAVE_ONE_OUT if len(data.domains) >= 4 else TRAINING_DOMAIN
    if selection not in SELECTIONS:
        raise unknown("selection rule", selection, SELECTIONS)
    return selection


def require_possible(selection: str, folds: Folds) -> None:
    if selection == ORACLE and not folds.tests:
        raise InputError("oracle selection needs a test domain, so only compare offers it.")
    if selection == LEAVE_ONE_OUT and any(len(folds.inner(held_out)) < 2 for held_out in folds.choices):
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
