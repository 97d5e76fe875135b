"""The one exception for mistakes that a user can fix, and phrases that its messages share."""

import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.metadata import Distribution, PackageNotFoundError, distribution
from numbers import Integral

from elsewhere.core.phrasing import printable

SERVING = "elsewhere-serving"  # the same package with fewer dependencies, which is built from serving/
WHOLE_INSTALL = f"run this in the project's folder: pip uninstall -y {SERVING} && pip install"
# The extra of the serving install that brings a module.
SERVING_EXTRAS = {
    **dict.fromkeys(("arff", "openpyxl", "pyreadstat", "python_calamine"), "formats"),
    **{"scipy": "statistics", "sklearn": "words"},
}


class InputError(ValueError):
    """Raised for a mistake that you can fix: in the data, an argument or a setting.

    It is a `ValueError`. The command line prints its message, without a traceback.

    Args:
        message: one or two sentences that name the cause and the fix.

    >>> import elsewhere as ew
    >>> try:
    ...     ew.IIB(compression=-1)
    ... except ew.InputError as error:
    ...     print(error)
    compression must be a number from 0 up, not -1.
    """

    def __str__(self) -> str:
        return printable(super().__str__())


def listing(names: Iterable[object], at_most: int = 25) -> str:
    """Join names with commas for a message, and cut a long list short."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - at_most} more" if len(texts) > at_most else ""
    return printable(", ".join(texts[:at_most])) + rest


def row_listing(places: Collection[int]) -> str:
    """Name rows for a message. `places` count from 0, and the message counts from 1."""
    return f"{'rows' if len(places) > 1 else 'row'} {listing((place + 1 for place in places), 5)}"


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """Return the error for a name that does not exist, which suggests the nearest known name."""
    options = list(known)
    by_lower_case = {option.lower(): option for option in options}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    choices = f"Choose from: {listing(options)}." if options else "There are none to choose from."
    return InputError(f"Unknown {kind} {name!r}.{hint} {choices}")


def require_count(name: str, value: object, at_least: int = 1) -> None:
    """Refuse a value that is not a whole number of `at_least` or more."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < at_least:
        raise InputError(f"{name} must be a whole number of {at_least} or more, not {value!r}.")


def installed() -> Distribution:
    """Return the distribution that brought this package: the ordinary one, or else that for serving."""
    try:
        return distribution("elsewhere")
    except PackageNotFoundError:
        return distribution(SERVING)


@contextmanager
def saying_what_to_install() -> Iterator[None]:
    """Turn the import of a module that the serving install leaves out into an error with the fix."""
    try:
        yield
    except ModuleNotFoundError as error:
        if installed().name != SERVING:
            raise
        module = str(error.name).partition(".")[0]
        fix = f"To get everything, {WHOLE_INSTALL} ."
        if module in SERVING_EXTRAS:
            fix = f"{how_to_install(SERVING_EXTRAS[module])}\nTraining needs more. {fix}"
        raise InputError(f"This needs {module}, which the serving install leaves out. {fix}") from error


def how_to_install(extra: str) -> str:
    """Return a sentence with the command that installs an extra.

    The command names the packages, so it works whether elsewhere came from a folder, a wheel or git.

    >>> how_to_install("ray")
    "Install the ray extra: pip install 'ray>=2.40'"
    """
    lines = (line.replace('"', "'").partition(";") for line in installed().requires or ())
    packages = [package.strip() for package, _, marker in lines if marker.strip() == f"extra == '{extra}'"]
    if not packages:
        return f"The serving install has no {extra} extra. To get it, {WHOLE_INSTALL} '.[{extra}]'"
    return f"Install the {extra} extra: pip install {shlex.join(packages)}"
