"""The commands for training data and its results: check, compare, fit and report, and the demo of them."""

import shlex
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

import elsewhere as ew
from elsewhere.cli.arguments import (
    COMPARING,
    FILES,
    JOBS,
    MACHINES,
    MEANINGS,
    SEED,
    TUNING,
    AsJson,
    By,
    OutFolder,
    Sources,
    results,
    resumable,
    with_flags,
)
from elsewhere.core.errors import listing
from elsewhere.core.phrasing import printable, printable_json

if TYPE_CHECKING:
    import pandas as pd

    from elsewhere.study.results.summary import Summary
OPTIONS: dict[str, Any] = {"metric": "accuracy", "encoder": "linear", "steps": 300}
KNOWN_FILE, NEW_FILE = "clinics.csv", "harbour.csv"
ODD_CLINIC = "west"
LABELS = 10  # how many of the new clinic's rows the model adapts to
STORY = """\
This data is generated. Four made-up clinics record who is ill. The true sign is subtle: a marker rises
between two blood tests. The scanner's settings are a loud shortcut: north, south and east turn them up for
the ill, but west turns them down. No method is told this."""


@with_flags(MEANINGS, FILES)
def check(data: Sources, as_json: AsJson = False, **reading: Any) -> None:
    """Say how the data was read, and look for leaks, disguised missing values and shifts. Nothing trains."""
    from elsewhere.report import wording

    rows = ew.read(data, **reading)
    findings = ew.check(rows)
    if as_json:
        print(printable_json([asdict(finding) for finding in findings]))
    else:
        print(f"{rows.overview()}\n\n{wording.findings(findings)}")


@resumable()
@with_flags(MEANINGS, FILES, COMPARING, TUNING, MACHINES)
def compare(
    context: Context, data: Sources, out: OutFolder = Path("run"), by: By = None, **given: Any
) -> None:
    """Hold each domain out in turn, tune every method on the rest, and save the recommended model."""
    from elsewhere.report import terminal
    from elsewhere.study.results.summary import Summary

    study = ew.compare(data, out=out, by=by, command=context.obj, **_with_order(given))
    if "shard" in given:
        print(study)
        return
    console = results()
    console.print(terminal.render(Summary.from_json(study.summary), console))
    print(printable(f"\nReport: {out / 'report.html'}"))
    if study.model:
        print(printable(f"Model:  {out / 'model'}"))


@resumable()
@with_flags(MEANINGS, FILES, TUNING, MACHINES)
def fit(
    data: Sources,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the model.")] = Path("model"),
    method: Annotated[str, Option(metavar="NAME", help="See: elsewhere list methods")] = "iib",
    **given: Any,
) -> None:
    """Tune one method, train it on all domains, and save the model."""
    from elsewhere.targets import is_binary

    model = ew.fit(data, method, out=out, **_with_order(given))
    print(f"Saved {model.about['method']} to {printable(out)}, trained on {listing(model.about['domains'])}.")
    target, threshold = model.pipeline.target, model.pipeline.threshold
    if is_binary(target) and threshold is not None:
        print(
            printable(f"It predicts {target.classes[target.positive]} from a probability of {threshold:.3g}.")
        )
    print("For an estimate of how it does at a new domain, use elsewhere compare.")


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
    # Only a terminal needs control characters escaped. Text has its own styles, and is escaped already.
    print(printable(shown) if form != "text" and sys.stdout.isatty() else shown, end="")


def _with_order(given: dict[str, Any]) -> dict[str, Any]:
    """Return the flags as arguments for Python, where `ordered` also takes the list of `--order`."""
    order = given.pop("order", None)
    return given | {"ordered": order} if order else given


@resumable()
@with_flags([SEED, JOBS])
def demo(context: Context, out: OutFolder = Path("demo-run"), **given: Any) -> None:
    """See the whole job on generated clinics: compare, monitor and adapt. It needs no network."""
    from elsewhere.core.files import write_text
    from elsewhere.data.benchmarks import generated as clinics
    from elsewhere.report import terminal
    from elsewhere.study.results.summary import Summary

    print(STORY)
    _say("1. compare holds each clinic out in turn, and does all its tuning without it.", "")
    known, new = clinics.table(*clinics.KNOWN), clinics.table(clinics.NEW)
    data = replace(ew.read(known, target=clinics.TARGET, domain=clinics.DOMAIN), name=KNOWN_FILE)
    study = ew.compare(data, out=out, command=context.obj, **OPTIONS, **given)
    console, summary = results(), Summary.from_json(study.summary)
    console.print(terminal.render(summary, console))
    _say(*_what_a_random_split_hides(summary))

    assert study.model is not None
    as_sent = new.drop(columns=clinics.TARGET).assign(first_test=(new["first_test"] / 10).round(2))
    _say(
        "3. A fifth clinic, harbour, sends rows with no labels. monitor holds them to the other four:",
        *(f"  {finding}" for finding in study.model.monitor(as_sent)),
    )
    _say(*_what_labels_buy(study.model, new))

    for name, table in {KNOWN_FILE: known, NEW_FILE: as_sent}.items():
        write_text(out / name, table.to_csv(index=False, lineterminator="\n"))
    monitor = ["elsewhere", "monitor", str(out), str(out / NEW_FILE), "--out", str(out / "monitor.html")]
    _say(f"Report: {out / 'report.html'}", f"Next:   {shlex.join(monitor)}")


def _what_a_random_split_hides(summary: "Summary") -> Iterator[str]:
    """Yield the lines that set each method's score on a random split beside its score at the odd clinic."""
    yield f"2. What a random split promises over all clinics, and what happens at {ODD_CLINIC}:"
    for name, row in summary.rows.items():
        promised, found = row.random_split, row.domains[ODD_CLINIC]
        if name != "constant" and None not in (promised, found):
            yield f"  {name:<11} {promised:>4.0%} -> {found:>4.0%}"
    yield "This table was made to suit penalties. On real data a simple model often wins: compare tells you."


def _what_labels_buy(model: "ew.Model", new: "pd.DataFrame") -> Iterator[str]:
    """Yield the lines that score the model at the new clinic, before and after it adapts to a few labels."""
    first, later = new[:LABELS], new[LABELS:]
    yield "4. Harbour mends its units. But its second test reads too high, and that takes labels to correct."
    yield f"adapt learns from its first {LABELS} patients, and evaluate scores the other {len(later)}:"
    for name, each in {"as trained": model, "adapted": model.adapt(first)}.items():
        score = each.evaluate(later).iloc[0]
        interval = f"{score['low']:.0%} to {score['high']:.0%}"
        yield f"  {name:<11} {score['accuracy']:>4.0%} right (95% interval: {interval})"


def _say(*lines: str) -> None:
    print(printable("\n".join(["", *lines])), flush=True)
