"""The results that a finished run has stored, as `load_study` gives them."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from elsewhere.core.errors import InputError
from elsewhere.core.files import read_json, sealed
from elsewhere.core.types import Json
from elsewhere.model import Model, load
from elsewhere.model.storage import MODEL_FILE
from elsewhere.study.execution.run_folder import (
    MODEL,
    PREDICTIONS_FILE,
    RUN_FILE,
    SHARDS,
    SUMMARY_FILE,
    TRIALS_FILE,
)
from elsewhere.study.results.summary import Summary


def read_results(folder: Path, **loading: Any) -> tuple[Json, Model | None, pd.DataFrame, pd.DataFrame]:
    """Return a run's summary with the keys of today's format, its model, its predictions and its trials."""
    if not (path := folder / SUMMARY_FILE).is_file():
        if (folder / RUN_FILE).is_file() or (folder / SHARDS).is_dir():
            raise InputError(f"The run in {folder} has not finished. Its command goes on where it stopped.")
        hint = " It holds a model, which load opens." if (folder / MODEL_FILE).is_file() else ""
        raise InputError(f"There is no run in {folder}. Give a folder that compare wrote.{hint}")
    summary = sealed(Summary.from_json(read_json(path), path).to_json())
    model = load(folder / MODEL, **loading) if (folder / MODEL).exists() else None
    return summary, model, _frame(folder / PREDICTIONS_FILE), _frame(folder / TRIALS_FILE)


def _frame(path: Path) -> pd.DataFrame:
    """Return a stored table, or an empty one if the run has no such file."""
    try:
        return pd.read_parquet(path) if path.exists() else pd.DataFrame()
    except pa.ArrowException as error:
        raise InputError(f"{path} is damaged. Copy it again from where it was made.") from error
