"""The commands that use a saved model: predict and evaluate."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import elsewhere as ew
from elsewhere.cli import options as o
from elsewhere.cli.output import results


def predict(
    model: o.ModelFolder,
    data: o.Sources,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .csv or .parquet file. Default: print CSV.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="Copy these columns, such as an id.")
    ] = None,
    columns: o.Columns = None,
    skip_unreadable: o.SkipUnreadable = False,
    data_dir: o.DataDir = None,
) -> None:
    """Predict for new rows or images, in their order."""
    from elsewhere.scoring import predict_sources, require_replaceable, write_predictions

    if out is not None:
        require_replaceable(out, data)
    predictions = predict_sources(
        ew.load(model), data, o.names(keep), o.names(columns) or None, data_dir, skip_unreadable
    )
    if out is None:
        predictions.to_csv(sys.stdout, index=False, lineterminator="\n")
    else:
        write_predictions(predictions, out)
        print(f"Wrote {len(predictions):,} predictions to {out}.", file=sys.stderr)


def evaluate(
    model: o.ModelFolder,
    data: o.Sources,
    target: Annotated[str | None, Option(metavar="COL", help="Default: as in training.")] = None,
    domain: Annotated[
        str | None, Option(metavar="COL", help="Default: as in training, or else each file.")
    ] = None,
    metric: o.Metric = None,
    columns: o.Columns = None,
    skip_unreadable: o.SkipUnreadable = False,
    data_dir: o.DataDir = None,
) -> None:
    """Score a model on labelled rows, domain by domain."""
    from elsewhere.report import text
    from elsewhere.scoring import evaluate_sources

    scores = evaluate_sources(
        ew.load(model), data, metric, target, domain, o.names(columns) or None, data_dir, skip_unreadable
    )
    results().print(text.render_evaluation(scores))
