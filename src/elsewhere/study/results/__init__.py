"""From the records of the trials to a `Summary`. `summary.py` lists all that a study reports."""

from typing import Any


def weight_of(data: Any, rows: Any) -> Any:  # SHIM
    return None if data.weight is None else data.weight[rows]
