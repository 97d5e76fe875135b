"""The command that lists what there is."""

import json
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from elsewhere.cli.output import results

if TYPE_CHECKING:
    from elsewhere.core.settings import Settings


class Kind(StrEnum):
    methods = "methods"
    settings = "settings"
    benchmarks = "benchmarks"
    encoders = "encoders"


def show(
    kind: Annotated[Kind, Argument(help="What to list.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the methods, their settings, the benchmarks or the encoders."""
    entries = _entries(kind)
    if as_json:
        print(json.dumps(entries, indent=2))
        return
    from elsewhere.report.text import table

    rows = [[_cell(value) for value in entry.values()] for entry in entries]
    results().print(table(list(entries[0]), rows, numbers=False))


def _cell(value: object) -> str:
    if isinstance(value, tuple):
        return "{:g} to {:g}".format(*value)
    return "" if value is None else ", ".join(value) if isinstance(value, list) else str(value)


def _entries(kind: Kind) -> list[dict[str, Any]]:
    if kind == Kind.benchmarks:
        from elsewhere.benchmarks import BENCHMARKS

        return [{"name": name, "about": entry.about} for name, entry in BENCHMARKS.items()]
    if kind == Kind.encoders:
        from elsewhere.networks.network import ENCODERS

        return [{"name": name, "about": entry.about} for name, entry in ENCODERS.items()]
    from elsewhere.study.candidates import BY_NAME
    from elsewhere.training.recipe import Recipe

    if kind == Kind.methods:
        return [
            {"name": name, "about": m.__doc__, "settings": list(m.declared())} for name, m in BY_NAME.items()
        ]
    owners: dict[str, type[Settings]] = {
        "": Recipe,
        **{f"{name}.": method for name, method in BY_NAME.items()},
    }
    return [
        {
            "name": prefix + name,
            "default": spec.default,
            "search": spec.search,
            "choices": list(spec.choices),
            "about": spec.about,
        }
        for prefix, owner in owners.items()
        for name, spec in owner.declared().items()
    ]
