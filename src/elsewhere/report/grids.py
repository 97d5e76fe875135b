"""A study's tables as `Grid`s, and any grid as Markdown, LaTeX or CSV."""

import csv
import io
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from elsewhere.core.phrasing import for_latex, for_markdown, for_spreadsheets
from elsewhere.report import stage_results, wording
from elsewhere.report.verdict import remarks, verdict
from elsewhere.study.results.summary import ScoreRow, Summary

TOTALS = ("mean", "worst", "interval_low", "interval_high", "random_split")  # the last columns of a CSV


@dataclass(frozen=True)
class Grid:
    """A table that can be written in any format.

    Attributes:
        cells: the table for a reader. The first row is its header, and a row's first cell names it.
        numbers: the same table for a spreadsheet, with every digit and one number to a cell.
        bold: the row and column of each cell that LaTeX sets in bold.
    """

    title: str
    cells: wording.Cells
    numbers: list[list[str | float | None]]
    notes: Sequence[str] = ()
    bold: Collection[tuple[int, int]] = ()


def of_summary(summary: Summary, for_a_paper: bool = False) -> list[Grid]:
    """Return the table of scores, and that of the subgroups if any were asked for.

    For a paper, the scores have their standard errors and the best is bold, and the chosen settings follow.
    """
    tables = [_paper_scores(summary) if for_a_paper else _scores(summary)]
    if cells := wording.subgroups(summary):
        tables.append(Grid(f"Subgroups, for {wording.headline_name(summary)}", cells, []))
    return tables + _chosen_settings(summary) if for_a_paper else tables


def joined(tables: Sequence[Grid]) -> Grid:
    """Return a grid with the numbers of all the tables, under the header of the first."""
    return Grid("", [], tables[0].numbers[:1] + [row for table in tables for row in table.numbers[1:]])


def markdown(grid: Grid) -> str:
    """Return a grid as Markdown, with its title and its notes."""
    header, *rows = ([for_markdown(cell) for cell in row] for row in grid.cells)
    rule = [":--", *["--:"] * (len(header) - 1)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
    return "\n\n".join([f"**{for_markdown(grid.title)}**", table, *map(for_markdown, grid.notes)]) + "\n"


def latex(grid: Grid) -> str:
    """Return a grid as a LaTeX table, which shrinks to fit the text. It needs booktabs and graphicx."""
    cells = [list(map(for_latex, row)) for row in grid.cells]
    for row, column in grid.bold:
        cells[row][column] = rf"{{\bfseries\boldmath {cells[row][column]}}}"
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    columns = "l" + "r" * (len(grid.cells[0]) - 1)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{for_latex(grid.title)}.}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
    ]
    lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def comma_separated(grid: Grid) -> str:
    """Return a grid's numbers as CSV, in which no cell can run as a formula."""
    output = io.StringIO()
    rows = (
        [for_spreadsheets(cell) if isinstance(cell, str) else cell for cell in row] for row in grid.numbers
    )
    csv.writer(output, lineterminator="\n").writerows(rows)
    return output.getvalue()


WRITERS: dict[str, Callable[[Grid], str]] = {"markdown": markdown, "latex": latex, "csv": comma_separated}


def _scores(summary: Summary) -> Grid:
    """Return the table of scores, with the verdict and the footnotes as its notes."""
    domains = summary.test_domains
    numbers: list[list[str | float | None]] = [["method", "metric", "selection", *domains, *TOTALS]]
    for name, row in summary.rows.items():
        totals = row.mean, row.worst, *(row.interval or (None, None)), row.random_split
        numbers.append([name, summary.metric, summary.selection, *row.domains.values(), *totals])
    notes = [
        *verdict(summary),
        *remarks(summary),
        *stage_results.of_threshold(summary),
        *wording.footnotes(summary),
    ]
    return Grid(wording.heading(summary), wording.scores(summary, domains), numbers, notes)


def _paper_scores(summary: Summary) -> Grid:
    """Return the table of scores with standard errors over the seeds, and the best method in bold.

    `recommended` is a procedure and not a method, so it is never the best.
    """
    grid, write, bold = _scores(summary), wording.formatter(summary), set()
    # DomainBed's standard error divides by n, and its tables should compare with ours.
    freedom = summary.repeats if "protocol" in summary.arguments else summary.repeats - 1
    for column, domain in enumerate([*summary.test_domains, None], 1):
        by_row = [_by_seed(row, domain) for row in summary.rows.values()]
        means = {place: fmean(seeds) for place, seeds in enumerate(by_row[:-1], 1) if seeds}
        best = write((max if summary.higher_is_better else min)(means.values(), default=None))
        bold |= {(place, column) for place, mean in means.items() if write(mean) == best}
        for place, seeds in enumerate(by_row, 1):
            if len(seeds) > 1:
                grid.cells[place][column] += f" ± {write(float(np.std(seeds)) / math.sqrt(freedom))}"
    errors = f", as mean ± standard error over {summary.repeats} seeds" if summary.repeats > 1 else ""
    return replace(grid, title=f"{grid.title}{errors}. The best method is in bold", bold=bold)


def _by_seed(row: ScoreRow, domain: str | None) -> list[float]:
    """Return each seed's score on a domain, or for None its mean over domains. If any is lacking, none."""
    shown = [name for name, score in row.domains.items() if score is not None and domain in (None, name)]
    if not shown or (domain is None and row.mean is None):
        return []
    return list(np.array([row.by_repeat[name] for name in shown], float).mean(0).tolist())


def _chosen_settings(summary: Summary) -> list[Grid]:
    """Return a table for each method that had a search, of what each fold and seed chose."""
    tables = []
    for method, row in summary.methods.items():
        cells = [["held out", "seed", "trial", "checkpoint", *row.searched]]
        for fold in summary.folds:
            if choice := fold.choices[method]:
                values = fold.repeat, choice.trial, choice.checkpoint, *map(choice.settings.get, row.searched)
                written = (f"{value:.3g}" if isinstance(value, float) else str(value) for value in values)
                cells.append([", ".join(fold.held_out), *written])
        if row.searched and len(cells) > 1:
            tables.append(
                Grid(f"The settings that {summary.selection} selection chose for {method}", cells, [])
            )
    return tables
