"""Optional packages, and how to get them."""

import shlex
from importlib.metadata import requires


def how_to_install(extra: str) -> str:
    """A sentence with a command that works wherever elsewhere itself came from: a folder, a wheel or git.

    >>> how_to_install("ray")
    "Install the ray extra: pip install 'ray>=2.40'"
    """
    lines = (line.replace('"', "'").partition(";") for line in requires("elsewhere") or ())
    packages = [package.strip() for package, _, marker in lines if marker.strip() == f"extra == '{extra}'"]
    return f"Install the {extra} extra: pip install {shlex.join(packages)}"
