"""One thing that was found."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """What `check` found in the data.

    Attributes:
        kind: `leak`, `identifier`, `disguised-missing`, `duplicates`, `periods`, `tiny-domain`, `tiny-class`,
            `label-shift`, `reveals-domain`, `missing-pattern` or `changing-relation`.
        columns: the columns that it is about.
    """

    kind: str
    columns: tuple[str, ...]
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.message} {self.fix}"


def drop(names: Iterable[str]) -> str:
    """The option, as it must be typed."""
    return f"--drop {shlex.quote(','.join(names))}"
