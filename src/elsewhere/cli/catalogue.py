"""The commands that list what there is, and get a benchmark's files."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from elsewhere.cli import options as o
from elsewhere.cli.output import results

if TYPE_CHECKING:
    from elsewhere.core.settings import Settings


class Kind(StrEnum):
    methods = "methods"
    settings = "settings"
    benchmarks = "benchmarks"
    experiments = "experiments"
    encoders = "encoders"


def show(
    kind: Annotated[Kind, Argument(help="What to list.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the methods, their settings, the benchmarks, the experiments or the encoders."""
    entries = _entries(kind)
    if as_json:
        print(json.dumps(entries, indent=2))
        return
    from elsewhere.report.text import table

    rows = [[_cell(value) for value in entry.values()] for entry in entries]
    results().print(table(list(entries[0]), rows, numbers=False))


def prepare(
    benchmark: Annotated[str, Argument(help="See: elsewhere list benchmarks")],
    sources: Annotated[
        list[Path] | None,
        Option("--from", metavar="ARCHIVE_OR_FOLDER", help="Use these instead of a download. Repeatable."),
    ] = None,
    data_dir: o.DataDir = None,
) -> None:
    """Download or unpack a benchmark, and check it against the published counts."""
    from elsewhere import benchmarks

    print(benchmarks.prepare(benchmark, sources or (), data_dir).overview())


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    return "" if value is None else str(value)


def _entries(kind: Kind) -> list[dict[str, Any]]:
    if kind == Kind.benchmarks:
        from elsewhere.benchmarks import BENCHMARKS

        return [{"name": name, "about": entry.about} for name, entry in BENCHMARKS.items()]
    if kind == Kind.experiments:
        from elsewhere.experiments import EXPERIMENTS

        return [{"name": name, "source": e.source, "about": e.about} for name, e in EXPERIMENTS.items()]
    if kind == Kind.encoders:
        from elsewhere.core.encoders import ENCODERS
        from elsewhere.features.encoders import PRETRAINED

        return [{"name": name, "about": about} for name, about in (ENCODERS | PRETRAINED).items()]
    from elsewhere.learners.catalogue import built_in
    from elsewhere.learners.neural.recipe import TableRecipe

    if kind == Kind.methods:
        return [
            {"name": name, "about": m.purpose(), "settings": list(m.declared())}
            for name, m in built_in().items()
        ] + [{"name": "blend", "about": "A weighted mean of the other methods that run.", "settings": []}]
    owners: dict[str, type[Settings]] = {
        "": TableRecipe,
        **{f"{name}.": method for name, method in built_in().items()},
    }
    return [
        {
            "name": prefix + name,
            "default": spec.default,
            "search": spec.search and str(spec.search),
            "choices": list(spec.choices),
            "about": spec.about,
        }
        for prefix, owner in owners.items()
        for name, spec in owner.declared().items()
    ]
