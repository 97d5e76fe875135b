"""The commands that tell: check and report."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import elsewhere as ew
from elsewhere.cli import arguments as o
from elsewhere.cli.arguments import results
from elsewhere.core.phrasing import printable, printable_json


def check(
    context: Context,
    data: o.Sources,
    target: o.Target = None,
    domain: o.Domain = None,
    task: o.Task = None,
    drop: o.Drop = None,
    keep: o.Keep = None,
    categorical: o.Categorical = None,
    text: o.Text = None,
    na: o.Na = None,
    columns: o.Columns = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    positive: o.Positive = None,
    group: o.Group = None,
    time: o.Time = None,
    image: o.Image = None,
    mix: o.Mix = False,
    skip_unreadable: o.SkipUnreadable = False,
    data_dir: o.DataDir = None,
    as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Say how the data was read, and look for leaks, disguised missing values and shifts. Nothing trains."""
    from elsewhere.report import wording

    rows = o.read(context)
    findings = [asdict(finding) for finding in ew.check(rows)]
    if as_json:
        print(printable_json(findings))
    else:
        print(f"{rows.overview()}\n\n{wording.findings(findings)}")


def report(
    run: Annotated[Path, Argument(help="A run folder, or a folder of DomainBed's results.jsonl files.")],
    form: Annotated[
        str, Option("--format", metavar="FORMAT", help="text, markdown, latex, csv, json or html.")
    ] = "text",
    selection: Annotated[
        str | None, Option(metavar="RULE", help="Choose again by training-domain, leave-one-out or oracle.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="Score the same choices by another metric.")
    ] = None,
) -> None:
    """Print a finished run's results."""
    from elsewhere.research import stored_reports

    shown = stored_reports.render(run, form, selection, results(), metric)
    # Text has styles of our own. In a file, CSV and HTML keep the names as they are.
    print(printable(shown) if form != "text" and sys.stdout.isatty() else shown, end="")
