"""The cells of the page's plain tables. Each begins with its header."""

from typing import TypeAlias

from elsewhere.core.phrasing import number, percent
from elsewhere.core.types import Json
from elsewhere.report import wording

Cells: TypeAlias = list[list[str]]


def characteristics(summary: Json) -> Cells:
    sites, sizes = summary["diagnostics"]["sites"], summary["data"]["rows"]
    rows = [sizes[name] for name in sites["domains"]]
    columns = [["rows", *(f"{count:,}" for count in rows)]]
    if events := sites["events"]:
        columns.append(
            [
                "events",
                *(
                    "–" if count is None else f"{count:,}\N{NO-BREAK SPACE}({percent(count / of)})"
                    for count, of in zip(events, rows, strict=True)
                ),
            ]
        )
    target = [(summary["data"]["target"], sites["target"])] if sites["target"] else []
    for name, found in [*target, *sites["characteristics"].items()]:
        if found["level"] is None:
            columns.append([name, *map(_quartiles, found["values"])])
        else:
            columns.append([f"{name} = {found['level']}", *map(percent, found["values"])])
    return _by_domain(sites["domains"], columns)


def missing(summary: Json) -> Cells:
    sites = summary["diagnostics"]["sites"]
    shares = [("all inputs", sites["missing_cells"]), *sites["missing"].items()]
    return _by_domain(sites["domains"], [[name, *map(percent, values)] for name, values in shares])


def calibration(summary: Json) -> Cells:
    found = summary["diagnostics"]
    rows = [*found["calibration"].items(), ("all rows", found["overall_calibration"])]
    return [
        ["domain", "slope", "intercept", "observed / expected"],
        *([name, *(_estimate(row[key]) for key in ("slope", "intercept", "ratio"))] for name, row in rows),
    ]


def metrics(summary: Json) -> Cells:
    """Return the headline's scores, with a row for each metric."""
    cells = [["metric", "mean", "worst", "at a new domain"]]
    for name in [summary["metric"], *summary["other_metrics"]]:
        scored = wording.in_metric(summary, name)
        write, row = wording.formatter(scored), wording.headline(scored)
        expected = row["expect"] and [row["expect"]["low"], row["expect"]["high"]]
        cells.append([name, write(row["mean"]), write(row["worst"]), write(expected)])
    return cells


def _by_domain(domains: list[str], columns: Cells) -> Cells:
    return [list(row) for row in zip(["domain", *domains], *columns, strict=True)]


def _quartiles(values: list[float] | None) -> str:
    return _unbroken(*map(number, (values[1], values[0], values[2]))) if values else "–"


def _estimate(values: list[float] | None) -> str:
    if values is None:
        return "–"
    is_plain = 0.1 <= max(map(abs, values)) < 100
    return _unbroken(*(f"{value:z.2f}" if is_plain else number(value) for value in values))


def _unbroken(value: str, low: str, high: str) -> str:
    """A narrow page may break the line before the bracket, and nowhere else."""
    return f"{value} ({low}\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}{high})"
