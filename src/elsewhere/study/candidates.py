"""From the methods and settings that a user names to the candidates that a search tries."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from elsewhere.core.errors import InputError, unknown
from elsewhere.core.searches import Search
from elsewhere.core.seeds import digest
from elsewhere.core.types import Json
from elsewhere.learners import BASELINES, Baseline
from elsewhere.learners.neural.checkpoints import checkpoint_steps
from elsewhere.learners.neural.recipe import Recipe
from elsewhere.methods import METHODS, Method
from elsewhere.study.plugins import PREFIX, imported

AnyMethod: TypeAlias = str | Method | type[Method] | Baseline
Methods: TypeAlias = AnyMethod | Sequence[AnyMethod] | Mapping[str, AnyMethod]

BY_NAME: dict[str, type[Method] | type[Baseline]] = {kind.name: kind for kind in BASELINES}
BY_NAME |= {kind.name: kind for kind in METHODS}
RESERVED_NAME = "recommended"


@dataclass(frozen=True)
class Candidate:
    """A method under its name in the results, with its recipe if it is neural, as trial `number` has them."""

    name: str
    method: Method | Baseline
    recipe: Recipe | None
    number: int = 0

    def settings(self) -> Json:
        return self.method.values() | (self.recipe.values() if self.recipe else {})

    def given(self) -> Json:
        return self.method.given() | (self.recipe.given() if self.recipe else {})

    def searches(self) -> dict[str, Search]:
        return self.method.searches() | (self.recipe.searches() if self.recipe else {})

    def checkpoint_steps(self, n_rows: int) -> list[int]:
        """The steps at which it is scored when it trains on so many rows. A baseline has none."""
        if isinstance(self.method, Method) and self.recipe:
            return checkpoint_steps(self.method, self.recipe, n_rows)
        return []

    def fix(self, name: str, value: object) -> Self:
        if name in self.method.declared():
            return replace(self, method=self.method.fix({name: value}))
        if self.recipe and name in self.recipe.declared():
            return replace(self, recipe=self.recipe.fix({name: value}))
        raise unknown(f"{self.name} setting", name, self.settings())

    def search(self, seed: int, trials: int) -> list[Self]:
        """The trials of a random search. A setting's draws depend on its name, so methods share recipes."""
        if not (self.method.searches() or self.recipe):
            return [self]
        return [
            replace(
                self,
                method=self.method.draw(seed, n),
                recipe=self.recipe and self.recipe.draw(seed, n),
                number=n,
            )
            for n in range(trials)
        ]


def code_digest(instance: object) -> str:
    """Tells one class from another, and notices when a user edits theirs."""
    kind = type(instance)
    sources = [kind.__qualname__]
    for parent in kind.__mro__:
        if parent.__module__.partition(".")[0] not in ("elsewhere", "torch", "builtins"):
            with suppress(OSError, TypeError):  # typed at a prompt
                is_plugin = parent.__module__.startswith(PREFIX)  # whose whole file is the method's
                sources.append(inspect.getsource(sys.modules[parent.__module__] if is_plugin else parent))
    return digest(sources)


def resolve(methods: Methods, recipe: Recipe, settings: Mapping[str, object]) -> list[Candidate]:
    """Apply `settings`: `method.name` to one method, and a bare `name` to all that have it."""
    if not isinstance(settings, Mapping):
        raise InputError(f"settings must be a dict such as {{'iib.compression': 1e-3}}, not {settings!r}.")
    candidates = {
        name: Candidate(name, method, recipe if isinstance(method, Method) else None)
        for name, method in _named(methods).items()
    }
    for path, value in sorted(settings.items(), key=lambda item: "." in item[0]):
        owner, _, name = path.rpartition(".")
        name = name.replace("-", "_")
        if owner and owner not in candidates:
            raise unknown(f"method in the setting {path}:", owner, candidates)
        owners = [owner] if owner else [key for key, entry in candidates.items() if name in entry.settings()]
        if not owners:
            raise unknown(
                "setting", name, sorted({key for entry in candidates.values() for key in entry.settings()})
            )
        candidates |= {key: candidates[key].fix(name, value) for key in owners}
    return list(candidates.values())


def _named(methods: Methods) -> dict[str, Method | Baseline]:
    if isinstance(methods, Mapping):
        named = {str(name): _instance(method) for name, method in methods.items()}
    else:
        if isinstance(methods, str):
            methods = [name.strip() for name in methods.split(",") if name.strip()]
        listed = list(methods) if isinstance(methods, Sequence) else [methods]
        named = {}
        for method in map(_instance, list(BY_NAME) if listed == ["all"] else listed):
            if method.name in named:
                raise InputError(
                    f"{method.name} is listed twice. In Python, a dict can give each its own name."
                )
            named[method.name] = method
    if not named:
        raise InputError("Name at least one method. See: elsewhere list methods")
    if RESERVED_NAME in named:
        raise InputError(f"{RESERVED_NAME!r} names the whole procedure. Give the method another name.")
    return named


def _instance(method: object) -> Method | Baseline:
    if isinstance(method, str) and ":" in method:
        method = imported(method)
    if isinstance(method, type) and issubclass(method, Method | Baseline):
        method = method()
    if isinstance(method, Method) and type(method).loss is Method.loss:
        raise InputError(f"{type(method).__name__} needs a loss(self, step). See docs/own-method.md.")
    if isinstance(method, Method | Baseline):
        return method
    if not isinstance(method, str):
        raise InputError(f"A method is a name such as 'iib' or an object such as IIB(), not {method!r}.")
    if method.lower() not in BY_NAME:
        raise unknown("method", method, BY_NAME)
    return BY_NAME[method.lower()]()
