"""The report for a terminal."""

from collections.abc import Iterable, Sequence

import pandas as pd
from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from elsewhere.core.errors import listing
from elsewhere.core.phrasing import printable
from elsewhere.core.privacy import FEWEST_PEOPLE
from elsewhere.core.types import Json
from elsewhere.report import stage_sections, wording
from elsewhere.report.grids import Grid
from elsewhere.report.verdict import verdict
from elsewhere.targets.metrics import METRICS

UNLIMITED = 10_000


def table(header: Sequence[str], rows: Sequence[Sequence[str]], numbers: bool = True) -> Table:
    """Every cell is plain text, so that no name of the user's is taken for markup."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(header):
        grid.add_column(
            Text(printable(title)), justify="right" if numbers and position else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    return grid


def render(summary: Json, console: Console) -> Group:
    """The scores and the verdict. Domains that do not fit beside the means get a table of their own."""
    write, rows = wording.formatter(summary), wording.rows(summary)
    domains = list(summary["recommended"]["domains"])
    totals = wording.totals(summary)

    def by_method(shown: list[str]) -> Table:
        cells = [
            [name, *(write(row["domains"][domain]) for domain in shown), *(write(row[key]) for key in totals)]
            for name, row in rows.items()
        ]
        return table(["method", *shown, *totals.values()], cells)

    tables: list[Table | Text] = [by_method(domains)]
    if console.measure(tables[0], options=console.options.update_width(UNLIMITED)).maximum > console.width:
        cells = [[domain, *(write(row["domains"][domain]) for row in rows.values())] for domain in domains]
        tables = [table(["domain", *rows], cells), Text(), by_method([])]
    for header, *lines in filter(None, (wording.subgroups(summary), stage_sections.decisions(summary))):
        tables += [Text(), table(header, lines)]
    return Group(
        Text(printable(wording.heading(summary)), style="bold"),
        Text(),
        *tables,
        Text(),
        *(Text(printable(note), style="dim") for note in wording.footnotes(summary)),
        Text(),
        *(Text(printable(sentence)) for sentence in [*verdict(summary), *stage_sections.sentences(summary)]),
    )


def render_grid(grid: Grid) -> Group:
    notes = (Text(printable(note), style="dim") for note in grid.notes)
    return Group(
        Text(printable(grid.title), style="bold"),
        Text(),
        table(grid.cells[0], grid.cells[1:]),
        Text(),
        *notes,
    )


def as_string(console: Console, groups: Iterable[Group]) -> str:
    with console.capture() as captured:
        for group in groups:
            console.print(group)
    return captured.get()


def render_evaluation(scores: pd.DataFrame) -> Group:
    """The result of `Model.evaluate`. New domains and those of training never share a mean."""
    metric, is_seen = METRICS[scores.columns[0]], scores["trained_on"]
    write = wording.writer(metric.name, scores[metric.name].dropna(), digits=4)

    def tabled(part: pd.DataFrame) -> Table:
        rows = [
            [
                *map(str, name if isinstance(name, tuple) else [name]),
                write(score),
                f"{size:,}",
                "–" if pd.isna(score) else write(interval),
            ]
            for name, score, size, _, *interval in part.itertuples()
        ]
        if part.index.nlevels == 1:
            is_large = part["rows"] >= FEWEST_PEOPLE  # the score of a row or two is mostly luck
            values = part[metric.name][is_large] if is_large.mean() >= 0.5 else part[metric.name]
            left_out = f" of {len(values)}" if len(values) < len(part) else ""
            worst = values.min() if metric.higher_is_better else values.max()
            rows.append([f"mean{left_out}", write(values.mean()), "", ""])
            rows.append([f"worst{left_out}", write(worst), "", ""])
        return table([*map(str, part.index.names), metric.name, "rows", "95% interval"], rows)

    new = [] if is_seen.all() else [tabled(scores[~is_seen])]
    if not is_seen.any():
        return Group(*new)
    seen = listing(scores.attrs["trained_on"])
    caution = f"The model was trained on {seen}. Scores there say nothing about a new domain."
    return Group(*new, Text(f"\n{caution}\n" if new else f"{caution}\n"), tabled(scores[is_seen]))
