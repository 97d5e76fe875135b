"""A table of results as text, Markdown, LaTeX or CSV.

A study's tables as a paper prints them: errors over seeds, the best in bold, and the chosen settings.
"""

import csv
import io
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from elsewhere.core.phrasing import for_latex, for_markdown, for_spreadsheets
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


def scores(summary: Json) -> Grid:
    """The usual table. `recommended` is a procedure and no method, so it is never the best."""
    usual, write = of_study(summary), wording.formatter(summary)
    cells, bold = [list(row) for row in usual.cells], set()
    # DomainBed's standard error divides by n, and its tables should compare with ours.
    freedom = summary["repeats"] - (summary["arguments"].get("protocol") is None)
    domains = list(summary["recommended"]["domains"])
    for column, domain in enumerate([*domains, *(["mean"] if "mean" in wording.totals(summary) else [])], 1):
        seeds = [
            _by_seed(row, domain if column <= len(domains) else None)
            for row in wording.rows(summary).values()
        ]
        means = [fmean(own) for own in seeds[:-1] if own]
        best = write((max if summary["higher_is_better"] else min)(means, default=None))
        for place, own in enumerate(seeds, 1):
            if own and place < len(seeds) and write(fmean(own)) == best:
                bold.add((place, column))
            if len(own) > 1:
                cells[place][column] += f" ± {write(float(np.std(own)) / math.sqrt(freedom))}"
    errors = f", as mean ± standard error over {summary['repeats']} seeds" if summary["repeats"] > 1 else ""
    return replace(usual, title=f"{usual.title}{errors}. The best method is in bold", cells=cells, bold=bold)


def _by_seed(row: Json, domain: str | None) -> list[float]:
    """A row's scores on a domain, or their means over all where they are defined. Empty if one is lacking."""
    if (row["mean"] if domain is None else row["domains"][domain]) is None:
        return []
    chosen = [
        row["by_repeat"][name]
        for name, score in row["domains"].items()
        if score is not None and domain in (None, name)
    ]
    return list(np.mean(chosen, axis=0).tolist())


def settings(summary: Json) -> list[Grid]:
    """For each method with a search, what each fold chose."""
    tables = []
    for method, row in summary["methods"].items():
        chosen = [(fold, choice) for fold in summary["folds"] if (choice := fold["choices"][method])]
        usual = chosen[0][1]["settings"] if chosen else {}
        varied = [
            name for name in usual if any(choice["settings"].get(name) != usual[name] for _, choice in chosen)
        ]
        if chosen and (names := row.get("searched", varied)):
            cells = [["held out", "seed", "trial", "checkpoint", *names]]
            for fold, choice in chosen:
                values = [
                    fold["repeat"],
                    choice["trial"],
                    choice["checkpoint"],
                    *map(choice["settings"].get, names),
                ]
                cells.append(
                    [
                        ", ".join(fold["held_out"]),
                        *(f"{v:.3g}" if isinstance(v, float) else str(v) for v in values),
                    ]
                )
            tables.append(
                Grid(f"The settings that {summary['selection']} selection chose for {method}", cells, [])
            )
    return tables
