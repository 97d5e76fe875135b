"""The commands that use a saved model: predict, evaluate, monitor, adapt and export."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import elsewhere as ew
from elsewhere.cli import arguments as o
from elsewhere.cli.arguments import results
from elsewhere.core.phrasing import printable, printable_json


def predict(
    model: o.ModelFolder,
    data: o.Sources,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="A .csv, .tsv, .json, .jsonl, .parquet or .xlsx file. Default: print CSV."
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="Copy these columns, such as an id.")
    ] = None,
    columns: o.Columns = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    skip_unreadable: o.SkipUnreadable = False,
    data_dir: o.DataDir = None,
    threshold: Annotated[
        str | None,
        Option(metavar="P", help="For two classes: say yes from this probability, and not the model's own."),
    ] = None,
    interval: Annotated[
        float | None,
        Option(metavar="LEVEL", help="For a regression: add lower and upper, at a level such as 0.9."),
    ] = None,
    encoder: o.OwnNetwork = None,
    device: o.PredictOn = "cpu",
) -> None:
    """Predict for new rows or images, in their order."""
    from elsewhere.data.tables.dialect import Dialect
    from elsewhere.data.writing.prediction_files import require_writable, write_predictions
    from elsewhere.model.serving import predict_sources

    if out is not None:
        require_writable(out, data)
    predictions = predict_sources(
        _announced(ew.load(model, encoder=encoder, device=device)),
        data,
        o.names(keep),
        Dialect(o.names(columns) or None, sheet, decimal, dates, encoding),
        data_dir,
        skip_unreadable,
        threshold,
        interval,
    )
    count = write_predictions(predictions, out or sys.stdout)
    if out is not None:
        print(f"Wrote {count:,} predictions to {printable(out)}.", file=sys.stderr)


def evaluate(
    model: o.ModelFolder,
    data: o.Sources,
    target: Annotated[str | None, Option(metavar="COL", help="Default: as in training.")] = None,
    domain: Annotated[
        str | None, Option(metavar="COL", help="Default: as in training, or else each file.")
    ] = None,
    metric: o.Metric = None,
    columns: o.Columns = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    skip_unreadable: o.SkipUnreadable = False,
    data_dir: o.DataDir = None,
    by: o.By = None,
    encoder: o.OwnNetwork = None,
    device: o.PredictOn = "cpu",
) -> None:
    """Score a model on labelled rows, domain by domain, with intervals."""
    from elsewhere.data.tables.dialect import Dialect
    from elsewhere.model.serving import labelled_sources
    from elsewhere.report import terminal

    loaded = _announced(ew.load(model, encoder=encoder, device=device))
    given = labelled_sources(
        loaded,
        data,
        target,
        domain,
        by or (),
        Dialect(o.names(columns) or None, sheet, decimal, dates, encoding),
        data_dir,
        skip_unreadable,
    )
    results().print(terminal.render_evaluation(loaded.score_domains(given, metric)))


def monitor(
    model: o.ModelFolder,
    data: o.Sources,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a page with plots, as .html.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
    columns: o.Columns = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    skip_unreadable: o.SkipUnreadable = False,
    data_dir: o.DataDir = None,
    encoder: o.OwnNetwork = None,
) -> None:
    """Say how unlabelled rows differ from the training sites. The status is 1 if they do, and 0 if not."""
    from elsewhere.data.tables.dialect import Dialect
    from elsewhere.model.serving import monitor_sources
    from elsewhere.report import monitor_report

    if out is not None:
        monitor_report.require_writable(out)
    dialect = Dialect(o.names(columns) or None, sheet, decimal, dates, encoding)
    found = monitor_sources(ew.load(model, encoder=encoder), data, dialect, data_dir, skip_unreadable)
    findings = [asdict(finding) for finding in found]
    if out is not None:
        monitor_report.write_page(out, findings, data)
    print(printable_json(findings) if as_json else monitor_report.as_text(findings))
    raise Exit(1 if findings else 0)


def adapt(
    model: o.ModelFolder,
    data: o.Sources,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the adapted model.")],
    target: Annotated[str | None, Option(metavar="COL", help="Default: as in training.")] = None,
    columns: o.Columns = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    skip_unreadable: o.SkipUnreadable = False,
    data_dir: o.DataDir = None,
    encoder: o.OwnNetwork = None,
) -> None:
    """Adjust a model to one site, from a few of its labelled rows. The original stays as it is."""
    from elsewhere.data.tables.dialect import Dialect
    from elsewhere.model.serving import labelled_sources
    from elsewhere.model.storage import require_free

    require_free(out)
    original = ew.load(model, encoder=encoder)
    dialect = Dialect(o.names(columns) or None, sheet, decimal, dates, encoding)
    adapted = original.adapt_to(
        labelled_sources(original, data, target, None, (), dialect, data_dir, skip_unreadable)
    )
    adapted.save(out)
    account = adapted.about["adapted"]
    print(
        printable(
            "\n".join([*account["changes"], f"Saved to {out}. Labelled rows used: {account['rows']:,}."])
        )
    )


def export(
    model: o.ModelFolder,
    out: Annotated[Path, Option(metavar="FILE", help="A new file.")] = Path("model.onnx"),
    encoder: o.OwnNetwork = None,
) -> None:
    """Write a model as ONNX, with its preprocessing."""
    inputs = ew.load(model, encoder=encoder).export(out)["inputs"]
    print(
        printable(
            "\n  ".join([f"Wrote {out}. Its inputs:", *(f"{name}: {form}" for name, form in inputs.items())])
        )
    )


def _announced(model: "ew.Model") -> "ew.Model":
    """Return the model, after saying if it is adapted, since rows need not name their site."""
    if (account := model.about.get("adapted", {})).get("rows"):
        site = printable(account.get("site") or "one site")
        print(f"This model is adapted to {site}, and suits no other site.", file=sys.stderr)
    return model
