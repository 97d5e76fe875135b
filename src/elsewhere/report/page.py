"""The report as one self-contained page, and a part of it for notebooks."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from elsewhere.checks.sample import FAULTS
from elsewhere.core.types import Json
from elsewhere.report import design_section, page_tables, plots, stage_sections, wording
from elsewhere.report.grids import Grid
from elsewhere.report.plots import forest
from elsewhere.report.verdict import verdict

TEMPLATES = Environment(
    loader=PackageLoader("elsewhere.report", "templates"), autoescape=True, undefined=StrictUndefined
)


def render(summary: Json, command: str | None = None) -> str:
    return _fill(
        "report.html",
        summary,
        command=command or wording.python_call(summary),
        bars=_bars(summary),
        forest=forest(summary),
        found=summary["diagnostics"] or {},
        faults=FAULTS,
        charts=plots,
        design=design_section,
        new_site=stage_sections,
        tables=page_tables,
    )


def for_notebook(summary: Json) -> str:
    """It has no style sheet, which would reach the rest of the notebook."""
    return _fill("notebook.html", summary)


def page(title: str, grids: Sequence[Grid], drawing: str | None = None) -> str:
    """Tables, under a `drawing` of our own in SVG."""
    return template("grids.html", title=title, grids=grids, drawing=drawing)


def template(name: str, **values: object) -> str:
    return TEMPLATES.get_template(name).render(values)


def _fill(name: str, summary: Json, **more: object) -> str:
    write, shades = wording.formatter(summary), _shades(summary)
    return template(
        name, summary=summary, wording=wording, verdict=verdict(summary), write=write, shades=shades, **more
    )


def _shades(summary: Json) -> dict[str, dict[str, float]]:
    """For each method and domain, 0 for the worst score in the table to 1 for the best."""
    scores = {
        name: {domain: score for domain, score in row["domains"].items() if score is not None}
        for name, row in wording.rows(summary).items()
    }
    values = [score for row in scores.values() for score in row.values()] or [0]
    worst, best = sorted((min(values), max(values)), reverse=not summary["higher_is_better"])
    return {
        name: {domain: (score - worst) / (best - worst or 1) for domain, score in row.items()}
        for name, row in scores.items()
    }


def _bars(summary: Json) -> dict[str, list[float]]:
    """Each difference's mean and the ends of its interval, in percent of an axis with zero in the middle."""
    differences = summary["comparisons"]["differences"] if summary["comparisons"] else {}
    points = {
        name: [row["difference"], *(row["interval"] or [row["difference"]] * 2)]
        for name, row in differences.items()
    }
    reach = max((abs(value) for values in points.values() for value in values), default=0) or 1
    return {name: [round(50 + 47 * value / reach, 1) for value in values] for name, values in points.items()}
