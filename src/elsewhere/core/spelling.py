"""Options in messages, spelled as their reader would type them: in Python, or on the command line."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

# The options whose flag is not simply their Python name with hyphens.
FLAGS = {"settings": "set", "test_domains": "test-domain"}

# A global and not a context variable, since the threads that read files must see it too.
_is_command_line = False


@contextmanager
def on_the_command_line() -> Iterator[None]:
    """Spell options as flags while a command runs."""
    global _is_command_line
    before, _is_command_line = _is_command_line, True
    try:
        yield
    finally:
        _is_command_line = before


def option(name: str, value: object = None) -> str:
    """Return an option, with its value if one is given, for a message.

    Args:
        name: the option's name in Python.
        value: text, a number, a list of names, or True or False for a switch.

    >>> option("drop"), option("drop", ["id", "ward"]), option("image_size", 64), option("ordered", False)
    ('drop=', "drop=['id', 'ward']", 'image_size=64', 'ordered=False')
    >>> with on_the_command_line():
    ...     option("drop"), option("drop", ["id", "ward"]), option("image_size", 64), option("ordered", False)
    ('--drop', '--drop id,ward', '--image-size 64', '--no-ordered')
    """
    if not _is_command_line:
        return f"{name}=" if value is None else f"{name}={value!r}"
    flag = FLAGS.get(name, name.replace("_", "-"))
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    words = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"--{flag} {shlex.quote(words)}"


def spelled(python: str, command_line: str) -> str:
    """Return one of two phrases, for advice that differs by more than an option's spelling."""
    return command_line if _is_command_line else python
