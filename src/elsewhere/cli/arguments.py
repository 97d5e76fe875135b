"""The arguments and options that commands share.

Results go to standard output, and everything else to standard error.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from typer import Argument, Context, Option

import elsewhere as ew
from elsewhere.core.errors import InputError

READING, IMAGES, SEARCH, RUNNING = "Reading a table", "Images", "The search", "Where it runs"
RESEARCH = "For a paper"


def option(panel: str, name: str, metavar: str | None, about: str) -> Any:
    return Option(name, metavar=metavar, help=about, rich_help_panel=panel)


Sources = Annotated[
    list[str],
    Argument(
        metavar="DATA...", help="Tables, a folder domain/class/image, an .npz, a benchmark, or FILE.py:NAME."
    ),
]
RunFolder = Annotated[
    Path, Option(metavar="DIR", help="The folder for the report, the trials and the model.")
]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A model folder, or a run folder.")]

Target = Annotated[str | None, option(READING, "--target", "COL", "The column to predict.")]
Domain = Annotated[
    str | None, option(READING, "--domain", "COL", "The column of domains. Default: each file is one.")
]
Task = Annotated[
    str | None, option(READING, "--task", "TASK", "classification or regression. Default: inferred.")
]
Drop = Annotated[list[str] | None, option(READING, "--drop", "A,B", "Columns to leave out.")]
Categorical = Annotated[
    list[str] | None, option(READING, "--categorical", "A,B", "Columns whose numbers are names.")
]
Text = Annotated[
    list[str] | None, option(READING, "--text", "A,B", "Columns of free text. Default: told by their cells.")
]
Na = Annotated[
    list[str] | None, option(READING, "--na", "[COL=]TOKEN", "A mark for missing cells. Repeatable.")
]
Columns = Annotated[
    list[str] | None, option(READING, "--columns", "A,B,...", "The names, for files with no header.")
]
Sheet = Annotated[str | None, option(READING, "--sheet", "NAME", "The sheet of a workbook with several.")]
Decimal = Annotated[str | None, option(READING, "--decimal", ".|,", "The decimal mark, if it is unclear.")]
Dates = Annotated[
    str | None, option(READING, "--dates", "ORDER", "day-first or month-first, if it is unclear.")
]
Encoding = Annotated[
    str | None, option(READING, "--encoding", "NAME", "A text file's character set, such as cp1250 or gbk.")
]
Positive = Annotated[
    str | None,
    option(READING, "--positive", "LABEL", "The class that F1 is about. Of many, those to read as yes: A,B."),
]
Group = Annotated[
    str | None,
    option(
        READING,
        "--group",
        "COL",
        "Rows that share this are never split apart. Default: an ID that recurs. Or none.",
    ),
]
Keep = Annotated[
    list[str] | None,
    option(READING, "--keep", "COLS", "Inputs to use although they look like identifiers or leaks."),
]
Time = Annotated[
    str | None,
    option(
        READING,
        "--time",
        "COL",
        "Train on the past, and score the future. Default: days that link domains. Or none.",
    ),
]

Image = Annotated[str | None, option(IMAGES, "--image", "COL", "A table's column of image paths.")]
Mix = Annotated[bool, option(IMAGES, "--mix", None, "Use the table's other columns beside its images.")]
SkipUnreadable = Annotated[bool, option(IMAGES, "--skip-unreadable", None, "Leave out damaged images.")]
Finetune = Annotated[
    str | None,
    option(IMAGES, "--finetune", "none|last|all", "How much of a backbone to train. Default: none."),
]
ImageSize = Annotated[
    int | None, option(IMAGES, "--image-size", "N", "Scale images to N pixels. Default: the backbone's own.")
]

Methods = Annotated[
    list[str] | None,
    option(
        SEARCH,
        "--methods",
        "A,B",
        "Names, FILE.py:CLASS, or all. Default: constant, linear, trees, forest, kernel, erm, iib, "
        "twins-erm, blend.",
    ),
]
Method = Annotated[str, option(SEARCH, "--method", "NAME", "See: elsewhere list methods")]
Metric = Annotated[
    str | None,
    option(
        SEARCH,
        "--metric",
        "NAME",
        "accuracy, balanced-accuracy, auroc, f1, log-loss, brier; rmse, mse, mae, r2.",
    ),
]
Selection = Annotated[
    str | None,
    option(
        SEARCH,
        "--selection",
        "RULE",
        "training-domain, leave-one-out (default from four domains up), or oracle (sees the test domain).",
    ),
]
TestDomain = Annotated[
    list[str] | None, option(SEARCH, "--test-domain", "NAME", "Hold out only this one. Repeatable.")
]
OneAtATime = Annotated[
    bool, option(SEARCH, "--one-at-a-time", None, "Hold out each domain alone, even of more than five.")
]
By = Annotated[
    list[str] | None, Option("--by", metavar="COL", help="Score this column's subgroups too. Repeatable.")
]
Threshold = Annotated[
    str | None,
    option(
        SEARCH,
        "--threshold",
        "RULE",
        "For two classes: a probability, or sensitivity=, specificity= or precision=0.9.",
    ),
]
Ordered = Annotated[
    bool | None,
    option(
        SEARCH,
        "--ordered/--no-ordered",
        None,
        "Score each domain from its past. Default: if they are periods.",
    ),
]
Order = Annotated[
    list[str] | None, option(SEARCH, "--order", "A,B,...", "--ordered, with the periods in this order.")
]
Trials = Annotated[
    int | None, option(SEARCH, "--trials", "N", "Trials for each method: 8, or as many as a --budget allows.")
]
Save = Annotated[
    str | None, option(SEARCH, "--save", "METHOD", "Save this method's model, not the recommended one.")
]
Repeats = Annotated[
    int | None,
    option(SEARCH, "--repeats", "N", "Do it all N times, with new splits and weights. Default: 1."),
]
Protocol = Annotated[
    str | None, option(RESEARCH, "--protocol", "domainbed", "DomainBed's splits, recipe, search and seeds.")
]
Refit = Annotated[
    bool | None,
    option(RESEARCH, "--refit/--no-refit", None, "Train a model on all domains. Default: unless --protocol."),
]
Curves = Annotated[
    bool, option(RESEARCH, "--test-curves", None, "Score the test domains at every checkpoint, for plots.")
]
KeepWeights = Annotated[bool, option(RESEARCH, "--keep-weights", None, "Save each fold's chosen trials.")]
Seed = Annotated[int, option(SEARCH, "--seed", "N", "The same seed gives the same result.")]
Steps = Annotated[int | None, option(SEARCH, "--steps", "N", "Training steps of the neural methods.")]
Budget = Annotated[
    str | None,
    option(SEARCH, "--budget", "TIME", "Keep to about 90s, 5m or 2h by dropping weak trials early."),
]
Set = Annotated[
    list[str] | None,
    option(SEARCH, "--set", "[METHOD.]NAME=VALUE", "Fix a setting, or search LOW..HIGH or A,B. Repeatable."),
]
Encoder = Annotated[
    str | None,
    option(
        SEARCH,
        "--encoder",
        "A,B",
        "A built-in network, FILE.py:NAME, or pretrained models to choose among. See: list encoders",
    ),
]

Jobs = Annotated[int | None, option(RUNNING, "--jobs", "N", "Processes. Default: one for each core.")]
Device = Annotated[str, option(RUNNING, "--device", "NAME", "auto, cpu, cuda (all GPUs), cuda:N or mps.")]
PredictOn = Annotated[
    str,
    option(RUNNING, "--device", "NAME", "Where a network on images or texts runs: cpu, cuda, mps or auto."),
]
OwnNetwork = Annotated[
    str | None, Option("--encoder", metavar="FILE.py:NAME", help="Your own network, if the model has one.")
]
Shard = Annotated[
    str | None,
    option(RUNNING, "--shard", "K/N", "Train only the K-th of N parts. The command without it merges them."),
]
Ray = Annotated[
    str | None, option(RUNNING, "--ray", "ADDRESS", "Run on this Ray cluster: HOST:PORT, or auto on a node.")
]
DataDir = Annotated[
    Path | None,
    option(RUNNING, "--data-dir", "DIR", "Where benchmarks are. Default: ELSEWHERE_DATA, or the cache."),
]


def names(values: list[str] | None) -> list[str]:
    """The names in an option that is separated by commas, repeated, or both."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def assignments(values: list[str] | None) -> dict[str, str]:
    for value in values or ():
        if "=" not in value:
            raise InputError(f"--set needs NAME=VALUE, such as iib.compression=1e-3, not {value!r}.")
    return {name.strip(): text.strip() for name, _, text in (value.partition("=") for value in values or ())}


def read(context: Context) -> "ew.Data":
    """The data that a command's own parameters describe."""
    given = context.params
    single = (
        "target",
        "domain",
        "task",
        "na",
        "positive",
        "group",
        "time",
        "image",
        "skip_unreadable",
        "data_dir",
        "sheet",
        "decimal",
        "dates",
        "encoding",
        "drop",
        "keep",
        "categorical",
        "text",
        "mix",
    )
    from elsewhere.data.sources import read_for

    reading = {name: given[name] for name in single}
    return read_for(given.get("metric"), given["data"], columns=names(given["columns"]) or None, **reading)


PIPE_WIDTH = 160


def results() -> Console:
    return Console(
        markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else PIPE_WIDTH
    )


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("\nStopped. The same command goes on from here.", file=sys.stderr)
        raise
