"""A column's cells as Python's own values, and as the text that says exactly what they are."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from elsewhere.core.errors import InputError


def values_of(column: pd.Series) -> list[Any]:
    """With None for a missing cell."""
    kind = getattr(column.dtype, "pyarrow_dtype", None)
    if column.dtype.kind == "f" and getattr(column.dtype, "itemsize", 8) == 4:
        # Widened as it is, a single-precision 0.1 would be written 0.10000000149011612.
        narrow = column.to_numpy(np.float32, na_value=np.nan)
        column = pd.Series(narrow.astype(str).astype(float))
    elif kind is not None and pa.types.is_nested(kind):
        return list(pa.array(column).to_pylist())
    values: list[Any] = column.astype(object).tolist()
    for row in np.flatnonzero(column.isna()):
        values[row] = None
    return values


def as_text(value: object) -> str:
    """
    >>> [as_text(value) for value in (None, 2**63 + 1, b"ok", [1, None, "é"])]
    ['', '9223372036854775809', 'ok', '[1, null, "é"]']
    """
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise InputError(f"The bytes {value[:20]!r} are no text. Write .parquet to keep them.") from None
    if isinstance(value, list | tuple | dict | np.ndarray):
        return json.dumps(as_json(value), ensure_ascii=False)
    return "" if value is None else str(value)


def as_json(value: object) -> object:
    """What JSON has no form for, such as a date or infinity, becomes text."""
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, Mapping):
        return {as_text(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [as_json(item) for item in value]
    if isinstance(value, float) and not math.isinf(value):
        return None if math.isnan(value) else value
    return value if value is None or isinstance(value, int) else as_text(value)
