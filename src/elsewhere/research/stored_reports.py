"""What `elsewhere report` prints for a folder: a stored run, experiments, or a DomainBed sweep."""

from pathlib import Path

from rich.console import Console

from elsewhere.core.errors import InputError, unknown
from elsewhere.core.files import read_json, sealed
from elsewhere.core.phrasing import printable_json
from elsewhere.core.types import Json
from elsewhere.report import grids, page, terminal, wording
from elsewhere.research import domainbed_logs, reproduction
from elsewhere.study.design.folds import SELECTIONS, TRAINING_DOMAIN
from elsewhere.study.execution.run_folder import COMMAND_FILE, OTHER_SELECTIONS, RUN_FILE, SUMMARY_FILE
from elsewhere.study.results.summary import Summary

FORMATS = ("text", "markdown", "latex", "csv", "json", "html")


def render(
    folder: Path, form: str, selection: str | None, console: Console, metric: str | None = None
) -> str:
    """Return the report on a folder in a format, perhaps under another selection rule or metric."""
    if form not in FORMATS:
        raise unknown("format", form, FORMATS)
    if selection is not None and selection not in SELECTIONS:
        raise unknown("selection rule", selection, SELECTIONS)
    if (folder / RUN_FILE).is_file() or (folder / SUMMARY_FILE).is_file():
        return _of_run(folder, form, selection, console, metric)
    if metric:
        raise InputError(f"--metric is for a run of compare, and {folder} holds none.")
    if (folder / reproduction.MARKER).is_file():
        return _of_experiments(reproduction.read(folder), form, selection, console)
    if domainbed_logs.logs(folder):
        return _of_sweep(domainbed_logs.summarise(folder, selection or TRAINING_DOMAIN), form, console)
    raise InputError(f"{folder} holds neither a run of compare nor DomainBed's {domainbed_logs.FILE} files.")


def _of_run(folder: Path, form: str, selection: str | None, console: Console, metric: str | None) -> str:
    """Return the report on a run of `compare`."""
    stored = _stored_summary(folder, selection)
    summary = Summary.from_json(stored, folder / SUMMARY_FILE)
    if metric:
        summary = _in_metric(summary, metric)
    if form == "json":  # a run of an earlier release is printed as it was stored
        return printable_json(sealed(summary.to_json() if metric else stored)) + "\n"
    if form == "html":
        return page.render(summary, _command(folder))
    if form == "text":
        return terminal.as_string(console, [terminal.render(summary, console)])
    return _written(grids.of_summary(summary, for_a_paper=form == "latex"), form)


def _of_sweep(sweep: Json, form: str, console: Console) -> str:
    """Return the report on a sweep of DomainBed's."""
    if form == "json":
        return printable_json(sealed(sweep)) + "\n"
    tables = domainbed_logs.grids(sweep)
    if form == "html":
        return page.of_grids("A DomainBed sweep", tables)
    if form == "text":
        return terminal.as_string(console, map(terminal.render_grid, tables))
    return _written(tables, form)


def _of_experiments(results: list[Json], form: str, selection: str | None, console: Console) -> str:
    """Return the report on the finished experiments of a folder."""
    if selection:
        raise InputError("An experiment keeps to its paper's selection rule. Leave out --selection.")
    if form == "json":
        return printable_json(sealed({"experiments": results})) + "\n"
    if form == "csv":
        return grids.comma_separated(grids.joined([each for r in results for each in reproduction.tables(r)]))
    if form == "html":
        return page.of_grids(
            "Experiments", [each for result in results for each in reproduction.noted(result)]
        )
    return "\n".join(reproduction.render(result, form, console) for result in results)


def _written(tables: list[grids.Grid], form: str) -> str:
    """Return tables as Markdown, LaTeX or CSV. A CSV file has room for only one, so there they are joined."""
    return "\n".join(map(grids.WRITERS[form], [grids.joined(tables)] if form == "csv" else tables))


def _stored_summary(folder: Path, selection: str | None) -> Json:
    """Return a run's stored summary under a selection rule, which by default is the run's own."""
    if not (folder / SUMMARY_FILE).is_file():
        raise InputError(f"The run in {folder} has not finished. Its command goes on where it stopped.")
    stored = read_json(folder / SUMMARY_FILE)
    summary = Summary.from_json(stored, folder / SUMMARY_FILE)
    if selection in (None, summary.selection):
        return stored
    if (other := folder / OTHER_SELECTIONS / f"{selection}.json").is_file():
        return read_json(other)
    if command := _command(folder):
        again = f"{command} --selection {selection}{' --out NEW_FOLDER' if summary.is_format_1 else ''}"
    else:
        again = wording.python_call(summary, selection)
    raise InputError(f"{selection} selection needs runs that {folder} lacks. This makes them: {again}")


def _in_metric(summary: Summary, metric: str) -> Summary:
    """Return the summary with another of its metrics in the lead."""
    scored = [summary.metric, *summary.other_metrics]
    if metric in scored:
        return summary.in_metric(metric)
    if len(scored) > 1:
        raise unknown("metric", metric, scored)
    raise InputError(
        f"This was scored by {scored[0]} alone. Other metrics need the held-out predictions, which are not "
        "kept for another selection rule, for very large data, or by the first release."
    )


def _command(folder: Path) -> str | None:
    """Return the command that made a run, if it was made from the command line."""
    path = folder / COMMAND_FILE
    return path.read_text("utf-8").strip() if path.is_file() else None
