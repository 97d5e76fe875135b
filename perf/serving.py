"""Predicting one row with an IIB model: by the command, and by a call beside a scikit-learn pipeline."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import elsewhere as ew
from perf.reading import table
from perf.timing import OURS, compared, in_turn, seconds

ROWS, COLUMNS, CALLS = 1000, 16, 200


def measure(options: Namespace) -> Iterator[str]:
    rows = table(ROWS, COLUMNS).drop(columns="day")
    checkouts = {OURS: Path(__file__).parents[1]} | ({"release": options.release} if options.release else {})
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(Path(folder, "rows.csv"), index=False)
        (one := rows.drop(columns=["y", "site"]).head(1)).to_csv(Path(folder, "one.csv"), index=False)
        commands = {}
        for name, checkout in checkouts.items():
            run = partial(_command, checkout, folder)
            run(f"fit rows.csv --target y --domain site --trials 3 --steps 100 --out {name}")
            commands[name] = partial(seconds, partial(run, f"predict {name} one.csv"))
            commands[name]()  # so that Python's bytecode is cached
        yield f"the command: {compared(in_turn(commands, options.rounds))}"
        model = ew.load(Path(folder, OURS))
    models = {OURS: model, "pipeline": _pipeline().fit(rows[one.columns], rows["y"])}
    calls = {name: partial(_milliseconds, partial(each.predict, one)) for name, each in models.items()}
    yield f"a call: {compared(in_turn(calls, options.rounds), ' ms')}"


def _command(checkout: Path, folder: str, line: str) -> None:
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve() / "src")}
    command = [sys.executable, "-m", "elsewhere", *line.split()]
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)


def _milliseconds(call: Callable[[], object]) -> float:
    call()
    return 1000 * seconds(lambda: [call() for _ in range(CALLS)]) / CALLS


def _pipeline() -> Pipeline:
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(columns, LogisticRegression())
