"""The commands that train: compare and fit."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

import elsewhere as ew
from elsewhere.cli import arguments as o
from elsewhere.cli.arguments import results, resumable
from elsewhere.core.errors import listing
from elsewhere.core.phrasing import printable


@resumable()
def compare(
    context: Context,
    data: o.Sources,
    out: o.RunFolder = Path("run"),
    target: o.Target = None,
    domain: o.Domain = None,
    task: o.Task = None,
    drop: o.Drop = None,
    keep: o.Keep = None,
    categorical: o.Categorical = None,
    text: o.Text = None,
    na: o.Na = None,
    columns: o.Columns = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    positive: o.Positive = None,
    group: o.Group = None,
    time: o.Time = None,
    image: o.Image = None,
    mix: o.Mix = False,
    skip_unreadable: o.SkipUnreadable = False,
    methods: o.Methods = None,
    metric: o.Metric = None,
    selection: o.Selection = None,
    test_domain: o.TestDomain = None,
    ordered: o.Ordered = None,
    order: o.Order = None,
    trials: o.Trials = None,
    repeats: o.Repeats = None,
    seed: o.Seed = 0,
    steps: o.Steps = None,
    budget: o.Budget = None,
    settings: o.Set = None,
    encoder: o.Encoder = None,
    finetune: o.Finetune = None,
    image_size: o.ImageSize = None,
    jobs: o.Jobs = None,
    device: o.Device = "auto",
    ray: o.Ray = None,
    data_dir: o.DataDir = None,
    save: o.Save = None,
    by: o.By = None,
    one_at_a_time: o.OneAtATime = False,
    threshold: o.Threshold = None,
    protocol: o.Protocol = None,
    refit: o.Refit = None,
    test_curves: o.Curves = False,
    keep_weights: o.KeepWeights = False,
    shard: o.Shard = None,
) -> None:
    """Hold each domain out in turn, tune every method on the rest, and save the recommended model."""
    rows = o.read(context)
    study = ew.compare(
        rows,
        None if methods is None else o.names(methods),
        metric=metric,
        selection=selection,
        test_domains=test_domain or (),
        trials=trials,
        repeats=repeats,
        seed=seed,
        steps=steps,
        budget=budget,
        ordered=o.names(order) or ordered,
        settings=o.assignments(settings),
        encoder=encoder,
        finetune=finetune,
        image_size=image_size,
        jobs=jobs,
        device=device,
        ray=ray,
        out=out,
        command=context.obj,
        save=save,
        by=by,
        one_at_a_time=one_at_a_time,
        threshold=threshold,
        protocol=protocol,
        refit=refit,
        test_curves=test_curves,
        keep_weights=keep_weights,
        shard=shard,
    )
    if shard:
        print(study)
    else:
        _show(study, out)


@resumable()
def fit(
    context: Context,
    data: o.Sources,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the model.")] = Path("model"),
    target: o.Target = None,
    domain: o.Domain = None,
    task: o.Task = None,
    drop: o.Drop = None,
    keep: o.Keep = None,
    categorical: o.Categorical = None,
    text: o.Text = None,
    na: o.Na = None,
    columns: o.Columns = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    dates: o.Dates = None,
    encoding: o.Encoding = None,
    positive: o.Positive = None,
    group: o.Group = None,
    time: o.Time = None,
    image: o.Image = None,
    mix: o.Mix = False,
    skip_unreadable: o.SkipUnreadable = False,
    method: o.Method = "iib",
    metric: o.Metric = None,
    selection: o.Selection = None,
    ordered: o.Ordered = None,
    order: o.Order = None,
    trials: o.Trials = None,
    seed: o.Seed = 0,
    steps: o.Steps = None,
    budget: o.Budget = None,
    settings: o.Set = None,
    encoder: o.Encoder = None,
    finetune: o.Finetune = None,
    image_size: o.ImageSize = None,
    jobs: o.Jobs = None,
    device: o.Device = "auto",
    ray: o.Ray = None,
    data_dir: o.DataDir = None,
    threshold: o.Threshold = None,
) -> None:
    """Tune one method, train it on all domains, and save the model."""
    rows = o.read(context)
    model = ew.fit(
        rows,
        method,
        metric=metric,
        selection=selection,
        trials=trials,
        seed=seed,
        steps=steps,
        budget=budget,
        ordered=o.names(order) or ordered,
        settings=o.assignments(settings),
        encoder=encoder,
        finetune=finetune,
        image_size=image_size,
        jobs=jobs,
        device=device,
        ray=ray,
        out=out,
        threshold=threshold,
    )
    print(f"Saved {model.about['method']} to {printable(out)}, trained on {listing(model.about['domains'])}.")
    if (value := model.pipeline.threshold) is not None:
        print(
            printable(
                f"It predicts {model.classes[model.pipeline.target.positive]} from a probability of "
                f"{value:.3g}."
            )
        )
    print("For an estimate of how it does at a new domain, use elsewhere compare.")


def _show(study: "ew.Study", out: Path) -> None:
    from elsewhere.report import terminal

    console = results()
    console.print(terminal.render(study.summary, console))
    places = f"Report: {out / 'report.html'}" + (f"\nModel:  {out / 'model'}" if study.model else "")
    print(printable(f"\n{places}"))
