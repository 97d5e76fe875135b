"""A user's own method, network or data, named as `file.py:Name` or `package.module:Name`."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import cloudpickle

from elsewhere.core.errors import InputError, unknown
from elsewhere.core.files import as_path
from elsewhere.core.reproducibility import digest

# Of the modules that are run from a user's file, so that one called random.py or torch.py hides no other.
PREFIX = "users_"


def is_code(text: object) -> bool:
    """Return whether text names something in a Python file, as `mine.py:data` does."""
    return isinstance(text, str) and text.rpartition(":")[0].endswith(".py")


def made(path: str, what: str, is_ready: Callable[[object], bool]) -> object:
    """Import what a path names, and call it without arguments unless it `is_ready` as it is."""
    found = imported(path, what)
    if is_ready(found) or not callable(found):
        return found
    try:
        return found()
    except InputError:
        raise
    except Exception as error:  # it is the user's code, which may raise anything
        raise InputError(f"Calling {path}() raised {type(error).__name__}: {error}") from error


def imported(path: str, what: str = "method") -> object:
    """Return the object that a path names. `what` says in a message what was expected there."""
    place, _, name = path.rpartition(":")
    file = as_path(place if place.endswith(".py") else place.replace(".", "/") + ".py")
    if place.endswith(".py") and not file.is_file():
        raise InputError(f"There is no file {place} with the {what} {name}.")
    try:
        module = _run(file) if file.is_file() else importlib.import_module(place)
    except Exception as error:  # it is the user's code, which may raise anything
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file.resolve())]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise InputError(f"Cannot import {place}{line}: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        own = (
            key
            for key, value in vars(module).items()
            if not key.startswith("_") and not isinstance(value, ModuleType)
        )
        raise unknown(f"{what} in {place}:", name, own)
    return getattr(module, name)


def _run(file: Path) -> ModuleType:
    """Run a Python file as a new module, and return the module."""
    spec = spec_from_file_location(PREFIX + file.stem, file.resolve())
    assert spec is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    # Python's own loader could take stale bytecode for a file edited within the second.
    exec(compile(file.read_bytes(), file.resolve(), "exec"), vars(module))
    cloudpickle.register_pickle_by_value(module)  # the workers cannot import it
    return module


def code_digest(instance: object) -> str:
    """Return a hash that tells one class from another, and changes when a user edits their own."""
    kind = type(instance)
    sources = [kind.__qualname__]
    for parent in kind.__mro__:
        if parent.__module__.partition(".")[0] not in ("elsewhere", "torch", "builtins"):
            with suppress(OSError, TypeError):  # typed at a prompt
                is_plugin = parent.__module__.startswith(PREFIX)  # whose whole file is the method's
                sources.append(inspect.getsource(sys.modules[parent.__module__] if is_plugin else parent))
    return digest(sources)
