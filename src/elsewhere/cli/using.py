"""The commands that use a saved model: predict and evaluate."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import elsewhere as ew
from elsewhere.cli import options as o
from elsewhere.cli.output import results
from elsewhere.core.errors import InputError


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
    data_dir: o.DataDir = None,
) -> None:
    """Predict for new rows, in their order."""
    from elsewhere.core.files import atomically
    from elsewhere.scoring import predict_sources

    if out is not None and out.exists() and any(Path(name).exists() and out.samefile(name) for name in data):
        raise InputError(f"--out {out} would overwrite the input. Choose another file.")
    if out is not None and out.is_dir():
        raise InputError(f"--out {out} is a folder. Name a file.")
    predictions = predict_sources(ew.load(model), data, o.names(keep), o.names(columns) or None, data_dir)
    if out is None or (out.exists() and not out.is_file()):  # a pipe or device cannot be replaced
        predictions.to_csv(out or sys.stdout, index=False, lineterminator="\n")
        return
    with atomically(out) as draft:
        (predictions.to_parquet if out.suffix == ".parquet" else predictions.to_csv)(draft, index=False)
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
    data_dir: o.DataDir = None,
) -> None:
    """Score a model on labelled rows, domain by domain."""
    from elsewhere.report import text
    from elsewhere.scoring import evaluate_sources

    scores = evaluate_sources(
        ew.load(model), data, metric, target, domain, o.names(columns) or None, data_dir
    )
    results().print(text.render_evaluation(scores))
