"""A table of results as text, Markdown, LaTeX or CSV."""

import csv
import io
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from elsewhere.core.text import for_latex, for_markdown, for_spreadsheets
from elsewhere.core.types import Json
from elsewhere.report import wording
from elsewhere.report.verdict import verdict


@dataclass(frozen=True)
class Grid:
    """A row's first cell names it. `numbers` is the same table with every digit, one number to a cell.

    LaTeX sets the cells at the rows and columns of `bold` so.
    """

    title: str
    cells: list[list[str]]
    numbers: list[list[str | float | None]]
    notes: Sequence[str] = ()
    bold: Collection[tuple[int, int]] = ()


def of_study(summary: Json) -> Grid:
    write = wording.formatter(summary)
    rows = wording.rows(summary)
    domains = summary["recommended"]["domains"]
    totals = wording.totals(summary)
    cells = [["method", *domains, *totals.values()]]
    numbers: list[list[str | float | None]] = [
        [
            "method",
            "metric",
            "selection",
            *domains,
            "mean",
            "worst",
            "interval_low",
            "interval_high",
            "random_split",
        ]
    ]
    for name, row in rows.items():
        scores = list(row["domains"].values())
        cells.append([name, *map(write, [*scores, *(row[key] for key in totals)])])
        spread = [row["mean"], row["worst"], *(row["interval"] or [None, None]), row["random_split"]]
        numbers.append([name, summary["metric"], summary["selection"], *scores, *spread])
    return Grid(wording.heading(summary), cells, numbers, [*verdict(summary), *wording.footnotes(summary)])


def of_subgroups(summary: Json) -> list[Grid]:
    """One table for a reader, if any subgroups were asked for."""
    cells = wording.subgroups(summary)
    return [Grid(f"Subgroups, for {wording.headline_name(summary)}", cells, [])] if cells else []


def joined(tables: Sequence[Grid]) -> Grid:
    """The numbers of all, under one header."""
    return Grid("", [], tables[0].numbers[:1] + [row for table in tables for row in table.numbers[1:]])


def markdown(grid: Grid) -> str:
    header, *rows = ([for_markdown(cell) for cell in row] for row in grid.cells)
    rule = [":--", *["--:"] * (len(header) - 1)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
    return "\n\n".join([f"**{for_markdown(grid.title)}**", table, *map(for_markdown, grid.notes)]) + "\n"


def latex(grid: Grid) -> str:
    """It needs booktabs and graphicx. A table that is wider than the text shrinks to fit."""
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
    output = io.StringIO()
    rows = (
        [for_spreadsheets(cell) if isinstance(cell, str) else cell for cell in row] for row in grid.numbers
    )
    csv.writer(output, lineterminator="\n").writerows(rows)
    return output.getvalue()


WRITERS: dict[str, Callable[[Grid], str]] = {"markdown": markdown, "latex": latex, "csv": comma_separated}
