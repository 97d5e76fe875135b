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

FORMATS = ("text", "markdown", "latex", "csv", "json", "html")


def render(
    folder: Path, form: str, selection: str | None, console: Console, metric: str | None = None
) -> str:
    """Return the report on a folder in a format, perhaps under another selection rule or metric."""
    if form not in FORMATS:
        raise unknown("format", form, FORMATS)
    if selection is not None and selection not in SELECTIONS:
        raise unknown("selection rule", selection, SELECTIONS)
    is_ours = (folder / RUN_FILE).is_file() or (folder / SUMMARY_FILE).is_file()
    if metric and not is_ours:
        raise InputError(f"--metric is for a run of compare, and {folder} holds none.")
    if (folder / reproduction.MARKER).is_file():
        return _experiments(reproduction.read(folder), form, selection, console)
    if not (is_ours or domainbed_logs.logs(folder)):
        raise InputError(
            f"{folder} holds neither a run of compare nor DomainBed's {domainbed_logs.FILE} files."
        )
    summary = (
        _summary(folder, selection)
        if is_ours
        else domainbed_logs.summarise(folder, selection or TRAINING_DOMAIN)
    )
    if metric:
        summary = _in_metric(summary, metric)
    if form == "json":
        return printable_json(sealed(summary)) + "\n"
    tables = (
        [grids.of_study(summary), *grids.of_subgroups(summary)] if is_ours else domainbed_logs.grids(summary)
    )
    if form == "latex" and is_ours:
        tables = [grids.scores(summary), *tables[1:], *grids.settings(summary)]
    if form == "html":
        return page.render(summary, _command(folder)) if is_ours else page.page("A DomainBed sweep", tables)
    if form == "text":
        return terminal.as_string(
            console, [terminal.render(summary, console)] if is_ours else map(terminal.render_grid, tables)
        )
    return "\n".join(map(grids.WRITERS[form], [grids.joined(tables)] if form == "csv" else tables))


def _experiments(results: list[Json], form: str, selection: str | None, console: Console) -> str:
    """Return the report on the finished experiments of a folder."""
    if selection:
        raise InputError("An experiment keeps to its paper's selection rule. Leave out --selection.")
    if form == "json":
        return printable_json(sealed({"experiments": results})) + "\n"
    if form == "csv":
        return grids.comma_separated(grids.joined([each for r in results for each in reproduction.tables(r)]))
    if form == "html":
        return page.page("Experiments", [each for result in results for each in reproduction.noted(result)])
    return "\n".join(reproduction.render(result, form, console) for result in results)


def _summary(folder: Path, selection: str | None) -> Json:
    """Return a run's stored summary under a selection rule, which by default is the run's own."""
    if not (folder / SUMMARY_FILE).is_file():
        raise InputError(f"The run in {folder} has not finished. Its command goes on where it stopped.")
    summary = read_json(folder / SUMMARY_FILE)
    if selection in (None, summary["selection"]):
        return summary
    if (other := folder / OTHER_SELECTIONS / f"{selection}.json").is_file():
        return read_json(other)
    command = _command(folder)
    elsewhere = " --out NEW_FOLDER" if wording.is_format_1(summary) else ""
    again = f"{command} --selection {selection}{elsewhere}" if command else None
    again = again or wording.python_call(summary | {"selection": selection})
    raise InputError(f"{selection} selection needs runs that {folder} lacks. This makes them: {again}")


def _in_metric(summary: Json, metric: str) -> Json:
    """Return the summary with another of its metrics in the lead."""
    scored = [summary["metric"], *summary.get("other_metrics", ())]
    if metric in scored:
        return wording.in_metric(summary, metric)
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
