"""Frozen, validated settings, each with its default and search range beside it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypeVar, cast, dataclass_transform

from elsewhere.core.errors import InputError, unknown
from elsewhere.core.searches import Between, OneOf, Search, Value
from elsewhere.core.types import Json

T = TypeVar("T", bool, int, float, str)


@dataclass(frozen=True)
class Setting:
    default: Value
    about: str
    search: Search | None
    choices: tuple[str, ...]
    at_least: float
    at_most: float

    def __repr__(self) -> str:
        return repr(self.default)

    def check(self, name: str, value: object) -> Value:
        """Return the value in the default's type. Text, as typed after `--set`, is parsed."""
        if isinstance(self.default, str):
            if value not in self.choices:
                raise unknown(f"value of {name}:", value, self.choices)
            return str(value)
        if isinstance(self.default, bool):
            if str(value).lower() not in ("true", "false"):
                raise InputError(f"{name} must be true or false, not {value!r}.")
            return str(value).lower() == "true"
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        whole = isinstance(self.default, int)
        if not (math.isfinite(number) and self.at_least <= number <= self.at_most) or (whole and number % 1):
            kind = "a whole number" if whole else "a number"
            upper = f"to {self.at_most:g}" if math.isfinite(self.at_most) else "up"
            raise InputError(f"{name} must be {kind} from {self.at_least:g} {upper}, not {value!r}.")
        return int(number) if whole else number

    def read(self, name: str, given: object) -> Value | Search:
        """A tuple or `low..high` is a range to search, and a list or `a,b` its options."""
        if isinstance(given, Search):
            return given
        if isinstance(given, str) and re.search(r",0\d", given):
            raise InputError(f"Write {name} with a decimal point and no commas, not as {given!r}.")
        if isinstance(given, str) and (".." in given or "," in given):
            given = tuple(given.split("..")) if ".." in given else [part.strip() for part in given.split(",")]
        if isinstance(given, list) and given:
            options = tuple(self.check(name, option) for option in given)
            return OneOf(options) if len(options) > 1 else options[0]
        if not isinstance(given, tuple):
            return self.check(name, given)
        ends = [end for end in (self.check(name, end) for end in given) if not isinstance(end, bool | str)]
        if len(ends) != 2 or ends[0] >= ends[1]:
            raise InputError(
                f"A range for {name} is two rising numbers, not {given!r}. For options, give a list or a,b."
            )
        return Between(*ends)

    def typed(self, value: Value) -> Value:
        return round(float(value)) if type(self.default) is int else value


def setting(
    default: T,
    about: str,
    *,
    search: tuple[float, float] | list[T] | None = None,
    choices: tuple[str, ...] = (),
    at_least: float = 0,
    at_most: float = math.inf,
) -> T:
    """Declare a setting of the type of its default.

    Unless a user gives it, a search draws it from `search`: a range, or a list that starts with the default.
    """
    return cast(T, Setting(default, about, _search(search), choices, at_least, at_most))


def like(
    inherited: T, default: T, *, search: tuple[float, float] | list[T] | None = None, at_least: float = 0
) -> T:
    """A parent's setting, with another default and search range, and perhaps a higher floor."""
    parent = cast(Setting, inherited)
    return cast(
        T, replace(parent, default=default, search=_search(search), at_least=max(parent.at_least, at_least))
    )


def _search(values: tuple[float, float] | list[T] | None) -> Search | None:
    return OneOf(tuple(values)) if isinstance(values, list) else values and Between(*values)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """Makes each subclass a frozen dataclass of `setting`s that remembers which ones were given."""

    _given: Mapping[str, Value | Search]

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)
        for field in fields(cast(Any, cls)):
            if not isinstance(field.default, Setting):
                raise TypeError(f"Declare {cls.__name__}.{field.name} with setting(default, about).")

    def __new__(cls, **given: object) -> Self:
        for name in given.keys() - cls.declared().keys():
            raise unknown(f"{cls.__name__} setting", name, cls.declared())
        return super().__new__(cls)

    def __post_init__(self) -> None:
        declared = self.declared()
        passed = {name: value for name, value in self.values().items() if not isinstance(value, Setting)}
        given = {name: declared[name].read(name, value) for name, value in passed.items()}
        for name, spec in declared.items():
            value = given.get(name, spec.default)
            first = spec.typed(value.first(spec.default)) if isinstance(value, Search) else value
            object.__setattr__(self, name, first)
        object.__setattr__(self, "_given", given)

    @classmethod
    def declared(cls) -> dict[str, Setting]:
        # With two parents, `field.default` is the first one's even where only the second overrides it.
        return {field.name: getattr(cls, field.name) for field in fields(cast(Any, cls))}

    def values(self) -> Json:
        return {name: getattr(self, name) for name in self.declared()}

    def given(self) -> Json:
        """The settings that were passed in. Those to be searched are text, as after `--set`."""
        return {
            name: str(value) if isinstance(value, Search) else value for name, value in self._given.items()
        }

    def fix(self, values: Mapping[str, object]) -> Self:
        return type(self)(**{**self._given, **values})

    def draw(self, seed: int, trial: int) -> Self:
        """The settings of one trial of a random search. Trial 0 is the defaults."""
        if trial == 0:
            return self
        declared = self.declared()
        drawn = {
            name: declared[name].typed(of.draw(seed, name, trial)) for name, of in self.searches().items()
        }
        return type(self)(**self.values() | drawn)

    def searches(self) -> dict[str, Search]:
        usual = {name: spec.search for name, spec in self.declared().items()}
        return {name: of for name, of in {**usual, **self._given}.items() if isinstance(of, Search)}
