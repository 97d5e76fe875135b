"""A study's tables as a paper prints them: errors over seeds, the best in bold, and the chosen settings."""

import math
from dataclasses import replace
from statistics import fmean

import numpy as np

from elsewhere.core.types import Json
from elsewhere.report import grids, wording
from elsewhere.report.grids import Grid


def scores(summary: Json) -> Grid:
    """The usual table. `recommended` is a procedure and no method, so it is never the best."""
    usual, write = grids.of_study(summary), wording.formatter(summary)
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
