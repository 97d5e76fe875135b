"""A study, a grid or an evaluation as text for a terminal."""

from collections.abc import Iterable, Sequence

import pandas as pd
from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from elsewhere.core.errors import listing
from elsewhere.core.phrasing import printable
from elsewhere.core.privacy import FEWEST_PEOPLE
from elsewhere.report import sections, wording
from elsewhere.report.grids import Grid
from elsewhere.report.verdict import verdict
from elsewhere.study.results.summary import Summary
from elsewhere.targets.metrics import METRICS

UNLIMITED = 10_000  # a width in which any table fits


def render(summary: Summary, console: Console) -> Group:
    """Return the scores and the verdict. Domains that do not fit beside the means get their own table."""
    write, rows, domains = wording.formatter(summary), summary.rows, summary.test_domains
    tables = [wording.scores(summary, domains)]
    unlimited = console.options.update_width(UNLIMITED)
    if console.measure(table(tables[0][0], tables[0][1:]), options=unlimited).maximum > console.width:
        lines = [[domain, *(write(row.domains[domain]) for row in rows.values())] for domain in domains]
        tables = [[["domain", *rows], *lines], wording.scores(summary, [])]
    if subgroups := wording.subgroups(summary):
        tables.append(subgroups)
    if summary.new_site and summary.new_site.threshold:
        tables.append(sections.decisions(summary.new_site.threshold))
    parts = verdict, sections.of_bounds, sections.of_intervals, sections.of_labels
    return Group(
        _titled(wording.heading(summary), tables, wording.footnotes(summary)),
        Text(),
        *(Text(printable(sentence)) for part in parts for sentence in part(summary)),
    )


def render_grid(grid: Grid) -> Group:
    """Return a grid with its title and its notes."""
    return _titled(grid.title, [grid.cells], grid.notes)


def render_evaluation(scores: pd.DataFrame) -> Group:
    """Return the result of `Model.evaluate`. New domains and training domains never share a mean."""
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


def table(header: Sequence[str], rows: Sequence[Sequence[str]], numbers: bool = True) -> Table:
    """Return a table of plain text, in which no name of the user's is taken for markup.

    With `numbers`, every column but the first is aligned to the right.
    """
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(header):
        grid.add_column(
            Text(printable(title)), justify="right" if numbers and position else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    return grid


def as_string(console: Console, groups: Iterable[Group]) -> str:
    """Return what the console would print."""
    with console.capture() as captured:
        for group in groups:
            console.print(group)
    return captured.get()


def _titled(title: str, tables: Iterable[wording.Cells], notes: Iterable[str]) -> Group:
    """Return a bold title, some tables and dim notes, with blank lines between them."""
    parts: list[Text | Table] = [Text(printable(title), style="bold")]
    for header, *rows in tables:
        parts += [Text(), table(header, rows)]
    return Group(*parts, Text(), *(Text(printable(note), style="dim") for note in notes))
