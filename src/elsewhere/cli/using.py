"""The commands that use a saved model: predict, evaluate and export."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import elsewhere as ew
from elsewhere.cli import options as o
from elsewhere.cli.output import results
from elsewhere.core.text import printable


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
) -> None:
    """Predict for new rows or images, in their order."""
    from elsewhere.io.dialect import Dialect
    from elsewhere.report.predictions import require_writable, write_predictions
    from elsewhere.scoring import predict_sources

    if out is not None:
        require_writable(out, data)
    predictions = predict_sources(
        ew.load(model),
        data,
        o.names(keep),
        Dialect(o.names(columns) or None, sheet, decimal, dates, encoding),
        data_dir,
        skip_unreadable,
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
) -> None:
    """Score a model on labelled rows, domain by domain, with intervals."""
    from elsewhere.io.dialect import Dialect
    from elsewhere.report import text
    from elsewhere.scoring import evaluate_sources

    scores = evaluate_sources(
        ew.load(model),
        data,
        metric,
        target,
        domain,
        by or (),
        Dialect(o.names(columns) or None, sheet, decimal, dates, encoding),
        data_dir,
        skip_unreadable,
    )
    results().print(text.render_evaluation(scores))


def export(
    model: o.ModelFolder,
    out: Annotated[Path, Option(metavar="FILE", help="A new file.")] = Path("model.onnx"),
) -> None:
    """Write a model as ONNX, with its preprocessing."""
    inputs = ew.load(model).export(out)["inputs"]
    print(
        printable(
            "\n  ".join([f"Wrote {out}. Its inputs:", *(f"{name}: {form}" for name, form in inputs.items())])
        )
    )
