"""The options of `read`, as one value that every step of reading consults."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self, TypeAlias

from elsewhere.core.errors import InputError
from elsewhere.core.types import AnyPath
from elsewhere.data.tables.dialect import Dialect, split_names
from elsewhere.targets import CLASSIFICATION

Names: TypeAlias = str | Sequence[str] | None

NONE = "none"  # as the group or the time, it says to look for no such link between rows
# A model's methods take these options too, since they are about a file and not about what is learnt from it.
FILE_OPTIONS = {"columns", "sheet", "decimal", "dates", "encoding", "skip_unreadable", "data_dir"}
# No kind of source refuses these options.
FOR_ANY_SOURCE = {"skip_unreadable", "data_dir", "progress", "finds_groups", "finds_time", "metric"}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Holds the options of `read`, whose docstring describes them, and a few that only the package sets.

    Attributes:
        finds_groups: whether to look for copies, and for a group if none is named.
        finds_time: whether to look for a time that the domains share, if none is named.
        metric: the metric that the user named. It settles a target that could be classes or amounts.
        exact_labels: whether to keep `Low` and `low` apart, as scikit-learn does.
    """

    target: str | None = None
    domain: str | None = None
    task: str | None = None
    positive: object = None
    group: str | None = None
    time: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    keep: Sequence[str] = ()
    na: Sequence[str] = ()
    image: str | None = None
    mix: bool = False
    columns: Sequence[str] | None = None
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    skip_unreadable: bool = False
    data_dir: AnyPath | None = None
    progress: bool = True
    finds_groups: bool = True
    finds_time: bool = True
    metric: str | None = None
    exact_labels: bool = False

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Return the options from any of the forms in which a user may give them.

        >>> options = ReadOptions.of(drop="id", na={"chol": 0}, group="none")
        >>> options.drop, options.na, options.group, options.finds_groups
        (['id'], ['chol=0'], None, False)
        """
        if isinstance(na := given.get("na"), Mapping):
            given["na"] = [f"{column}={mark}" for column, marks in na.items() for mark in as_list(marks)]
        given |= {name: as_list(given.get(name)) for name in ("drop", "categorical", "text", "keep", "na")}
        if (columns := given.get("columns")) is not None:
            given["columns"] = split_names([columns]) if isinstance(columns, str) else as_list(columns)
        for link, finds in (("group", "finds_groups"), ("time", "finds_time")):
            if given.get(link) == NONE:
                given |= {link: None, finds: False}
        return cls(**given)

    @property
    def given(self) -> list[str]:
        """Return the names of the options that were set, among those that suit only some kinds of source."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return [
            name
            for name, value in values.items()
            if name not in FOR_ANY_SOURCE and as_list(value) and (value is not False or name == "positive")
        ]

    @property
    def known_task(self) -> str | None:
        """Return the task that the user named, or implied by naming a positive class."""
        return CLASSIFICATION if self.task is None and self.positive is not None else self.task

    @property
    def declared(self) -> list[str]:
        """Return the columns whose kind the user has declared."""
        return [*self.categorical, *self.text]

    @cached_property
    def dialect(self) -> Dialect:
        """Return what the reader of a table's file is told."""
        expected = [name for name in (self.target, self.domain, self.group) if name is not None]
        as_written = None if self.decimal else [*expected, *self.declared, *split_names(self.declared)]
        return Dialect(
            self.columns, self.sheet, self.decimal, self.dates, self.encoding, expected, as_written=as_written
        )


def as_list(names: object) -> list[str]:
    """Return one name, several names or None as a list of texts."""
    if isinstance(names, Mapping):
        raise InputError(f"Expected a list, not {names!r}.")
    if isinstance(names, Iterable) and not isinstance(names, str):
        return [str(name) for name in names]
    return [] if names is None else [str(names)]
