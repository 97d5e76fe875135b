"""The report as one self-contained page, and its first part for a notebook.

The templates in `templates/` lay the page out. They get their sentences from the modules beside this one, and
the cells of their plain tables from here.
"""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from elsewhere.checks.sample import FAULTS
from elsewhere.core.phrasing import number, percent
from elsewhere.report import plots, sections, wording
from elsewhere.report.grids import Grid
from elsewhere.report.verdict import verdict
from elsewhere.report.wording import Cells
from elsewhere.study.results.evidence import Diagnostics, SiteTable, WithInterval
from elsewhere.study.results.summary import Summary

TEMPLATES = Environment(
    loader=PackageLoader("elsewhere.report", "templates"), autoescape=True, undefined=StrictUndefined
)
NO_BREAK = "\N{NO-BREAK SPACE}"


def render(summary: Summary, command: str | None = None) -> str:
    """Return `report.html`. It quotes the `command` that repeats the study, or else a Python call."""
    tables = {"metrics": _metrics(summary), "subgroups": wording.subgroups(summary)}
    if diagnostics := summary.diagnostics:
        tables["calibration"] = _calibration(diagnostics)
        if diagnostics.sites:
            tables |= {"sites": _sites(summary, diagnostics.sites), "missing": _missing(diagnostics.sites)}
    return _with_scores(
        "report.html",
        summary,
        command=command or wording.python_call(summary),
        diagnostics=diagnostics,
        tables=tables,
        bars=plots.difference_bars(summary),
        forest=plots.forest_plot(summary),
        faults=FAULTS,
        plots=plots,
        design=sections,
        stages=sections,
        number=number,
    )


def for_notebook(summary: Summary) -> str:
    """Return the verdict and the scores, without a style sheet, which would reach the whole notebook."""
    return _with_scores("notebook.html", summary)


def of_grids(title: str, grids: Sequence[Grid], drawing: str | None = None) -> str:
    """Return a page of tables, under a `drawing` in SVG. That is not escaped, so it must be our own."""
    return template("grids.html", title=title, grids=grids, drawing=drawing)


def template(name: str, **values: object) -> str:
    """Return a template, filled with these values."""
    return TEMPLATES.get_template(name).render(values)


def _with_scores(name: str, summary: Summary, **more: object) -> str:
    """Fill a template that shows the verdict and the table of scores."""
    write, shades = wording.formatter(summary), plots.shades(summary)
    return template(
        name, summary=summary, wording=wording, verdict=verdict(summary), write=write, shades=shades, **more
    )


def _metrics(summary: Summary) -> Cells:
    """Return the table of the headline's scores, with a row for each metric."""
    cells = [["metric", "mean", "worst", "at a new domain"]]
    for scored in map(summary.in_metric, [summary.metric, *summary.other_metrics]):
        write, row = wording.formatter(scored), scored.headline_row
        expected = [row.expect.low, row.expect.high] if row.expect else None
        cells.append([scored.metric, write(row.mean), write(row.worst), write(expected)])
    return cells


def _calibration(diagnostics: Diagnostics) -> Cells:
    """Return the table of the calibration at each domain and on all rows."""
    fits = [*diagnostics.calibration.items(), ("all rows", diagnostics.overall_calibration)]
    lines = ([name, *map(_estimate, (fit.slope, fit.intercept, fit.ratio))] for name, fit in fits if fit)
    return [["domain", "slope", "intercept", "observed / expected"], *lines]


def _sites(summary: Summary, sites: SiteTable) -> Cells:
    """Return the table of each domain's rows, outcomes and main characteristics."""
    sizes = [summary.data.rows[name] for name in sites.domains]
    columns = [["rows", *(f"{size:,}" for size in sizes)]]
    if sites.events:
        events = (
            "–" if count is None else f"{count:,}{NO_BREAK}({percent(count / size)})"
            for count, size in zip(sites.events, sizes, strict=True)
        )
        columns.append(["events", *events])
    target = [(summary.data.target, sites.target)] if sites.target else []
    for name, column in [*target, *sites.characteristics.items()]:
        title = name if column.level is None else f"{name} = {column.level}"
        columns.append([title, *map(_share_or_quartiles, column.values)])
    return _by_domain(sites, columns)


def _missing(sites: SiteTable) -> Cells:
    """Return the table of each domain's shares of missing cells."""
    shares = [("all inputs", sites.missing_cells), *sites.missing.items()]
    return _by_domain(sites, [[name, *map(percent, values)] for name, values in shares if values])


def _by_domain(sites: SiteTable, columns: list[list[str]]) -> Cells:
    """Return a table with a row for each domain, from columns that begin with their titles."""
    return [list(row) for row in zip(["domain", *sites.domains], *columns, strict=True)]


def _share_or_quartiles(figure: float | list[float] | None) -> str:
    if not isinstance(figure, list):
        return percent(figure)
    low, median, high = map(number, figure)
    return _unbroken(median, low, high)


def _estimate(values: WithInterval | None) -> str:
    if values is None:
        return "–"
    is_plain = 0.1 <= max(map(abs, values)) < 100
    return _unbroken(*(f"{value:z.2f}" if is_plain else number(value) for value in values))


def _unbroken(value: str, low: str, high: str) -> str:
    """Return a value and its range, which a narrow page may break before the bracket and nowhere else."""
    return f"{value} ({low}{NO_BREAK}to{NO_BREAK}{high})"
