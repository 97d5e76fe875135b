"""The command that runs a paper's experiment."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from elsewhere.cli import options as o
from elsewhere.cli.output import results, resumable
from elsewhere.core.durations import in_words
from elsewhere.core.text import printable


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
    from elsewhere import experiments
    from elsewhere.core.files import as_path
    from elsewhere.experiments.measuring import Place
    from elsewhere.report import reproduction, text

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
    console.print(text.table(["comparison", "trials", "time"], rows))
    print(f"\n{count:,} trials, about {in_words(seconds)} on this machine.")
    print("That is scaled up from a few steps, and leaves out reading and embedding images.")
    for command in dict.fromkeys(command for _, _, command in sweeps if command):
        print(f"A data set is missing. Run: {printable(command)}")
