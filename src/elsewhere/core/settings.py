"""Frozen, validated settings, each with its default and search range beside it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self, TypeVar, cast, dataclass_transform

import numpy as np

from elsewhere.core.errors import InputError, unknown
from elsewhere.core.seeds import generator
from elsewhere.core.types import Json

Value = TypeVar("Value", bool, int, float, str)


@dataclass(frozen=True)
class Setting:
    default: bool | int | float | str
    about: str
    search: tuple[float, float] | None
    choices: tuple[str, ...]
    at_least: float
    at_most: float

    def __repr__(self) -> str:
        return repr(self.default)

    def check(self, name: str, value: object) -> bool | int | float | str:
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

    def draw(self, rng: np.random.Generator) -> bool | int | float | str:
        if self.search is None:
            return self.default
        value = math.exp(rng.uniform(*np.log(self.search)))
        return round(value) if isinstance(self.default, int) else float(f"{value:.3g}")


def setting(
    default: Value,
    about: str,
    *,
    search: tuple[float, float] | None = None,
    choices: tuple[str, ...] = (),
    at_least: float = 0,
    at_most: float = math.inf,
) -> Value:
    """Declare a setting. Random search draws it log-uniformly from `search`, unless the user gave it."""
    return cast(Value, Setting(default, about, search, choices, at_least, at_most))


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """Makes each subclass a frozen dataclass of `setting`s that remembers which ones were given."""

    _given: frozenset[str]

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
        given = frozenset(name for name in declared if not isinstance(getattr(self, name), Setting))
        for name, spec in declared.items():
            value = spec.check(name, getattr(self, name)) if name in given else spec.default
            object.__setattr__(self, name, value)
        object.__setattr__(self, "_given", given)

    @classmethod
    def declared(cls) -> dict[str, Setting]:
        # With two parents, `field.default` is the first one's even where only the second overrides it.
        return {field.name: getattr(cls, field.name) for field in fields(cast(Any, cls))}

    def values(self) -> Json:
        return {name: getattr(self, name) for name in self.declared()}

    def given(self) -> Json:
        """The settings that were passed in, which a search leaves alone."""
        return {name: value for name, value in self.values().items() if name in self._given}

    def fix(self, values: Mapping[str, object]) -> Self:
        return type(self)(**{**self.given(), **values})

    def draw(self, seed: int, trial: int) -> Self:
        """The settings of one trial of a random search. Trial 0 is the defaults."""
        if trial == 0:
            return self
        drawn = {name: spec.draw(generator(seed, name, trial)) for name, spec in self.declared().items()}
        return type(self)(**{**drawn, **self.given()})

    def searchable(self) -> bool:
        return any(spec.search and name not in self._given for name, spec in self.declared().items())
