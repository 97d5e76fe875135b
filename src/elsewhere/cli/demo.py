"""The `demo` command: the whole job, from a comparison to a model at work at a new clinic."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Context

import elsewhere as ew
from elsewhere.cli.arguments import JOBS, SEED, OutFolder, results, resumable, with_flags
from elsewhere.core.phrasing import printable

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
