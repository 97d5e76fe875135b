"""The command that runs a paper's experiment.

The commands that list what there is, and get a benchmark's files.
"""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from elsewhere.cli import arguments as o
from elsewhere.cli.arguments import results, resumable
from elsewhere.core.durations import in_words
from elsewhere.core.phrasing import printable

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
    from elsewhere.report.terminal import table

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
    from elsewhere.data import benchmarks

    print(benchmarks.prepare(benchmark, sources or (), data_dir).overview())


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    return "" if value is None else str(value)


def _entries(kind: Kind) -> list[dict[str, Any]]:
    if kind == Kind.benchmarks:
        from elsewhere.data.benchmarks import BENCHMARKS

        return [{"name": name, "about": entry.about} for name, entry in BENCHMARKS.items()]
    if kind == Kind.experiments:
        from elsewhere.research.experiments import EXPERIMENTS

        return [{"name": name, "source": e.source, "about": e.about} for name, e in EXPERIMENTS.items()]
    if kind == Kind.encoders:
        from elsewhere.features.encoder_choice import PRETRAINED
        from elsewhere.features.examples import ENCODERS

        return [{"name": name, "about": about} for name, about in (ENCODERS | PRETRAINED).items()]
    from elsewhere.learners.registry import built_in
    from elsewhere.neural.recipe import TableRecipe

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


@resumable()
def reproduce(
    experiment: Annotated[str, Argument(help="See: elsewhere list experiments")],
    preset: Annotated[
        str,
        Option(
            metavar="smoke|laptop|decisive|paper",
            help="Seconds on generated data, about half an hour on two cores, the few cells at full length "
            "that settle a claim, or the published protocol.",
        ),
    ] = "laptop",
    only: Annotated[
        list[str] | None,
        Option(
            metavar="TITLE",
            help="Only this comparison, as --dry-run names it. * stands for any text. Repeatable.",
        ),
    ] = None,
    methods: Annotated[
        list[str] | None, Option("--methods", metavar="A,B", help="Only these methods' rows. Default: all.")
    ] = None,
    seeds: Annotated[int | None, Option(metavar="N", help="At most N of the preset's seeds.")] = None,
    trials: Annotated[
        int | None, Option(metavar="N", help="At most N of its trials for each method.")
    ] = None,
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for the results and trials. Experiments can share one.")
    ] = Path("reproduction"),
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only count the trials, and estimate the time.")
    ] = False,
    seed: o.Seed = 0,
    jobs: o.Jobs = None,
    device: o.Device = "auto",
    ray: o.Ray = None,
    data_dir: o.DataDir = None,
) -> None:
    """Reproduce a table or figure of the IIB or Twins paper, with the published values beside ours."""
    from elsewhere.core.files import as_path
    from elsewhere.report import terminal
    from elsewhere.research import experiments, reproduction
    from elsewhere.research.measuring import Place

    place, console = Place(as_path(out), data_dir, jobs, device, ray), results()
    caps = {what: most for what, most in {"seeds": seeds, "trials": trials}.items() if most is not None}
    scope = experiments.Scope(preset, o.names(methods), caps, only or ())
    if not dry_run:
        result = experiments.reproduce(experiment, scope, seed, place)
        print(reproduction.render(result, "text", console))
        written = printable(out / reproduction.stem(result))
        print(f"Written to {written}.html, and beside it as text, LaTeX and JSON.")
        return
    sweeps = list(experiments.dry_run(experiment, scope, place))
    rows = [[title, f"{size.trials:,}", in_words(size.seconds)] for title, size, _ in sweeps]
    count, seconds = map(sum, zip(*(size for _, size, _ in sweeps), strict=True))
    console.print(terminal.table(["comparison", "trials", "time"], rows))
    print(f"\n{count:,} trials, about {in_words(seconds)} on this machine.")
    print("That is scaled up from a few steps, and leaves out reading and embedding images.")
    for command in dict.fromkeys(command for _, _, command in sweeps if command):
        print(f"A data set is missing. Run: {printable(command)}")
