"""What a cell means: a number, a name, or nothing."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from elsewhere.core.errors import InputError
from elsewhere.core.types import Array

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null"})
MISSING_NUMBER = MISSING | {"none", "-", "--", "."}
NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)"
DRESSED_NUMBER = r"[+−(-]?[$€£]?\s?[+−-]?\d[\d.,'’\s\u00a0\u202f]*[%€)-]?"  # noqa: RUF001
LARGEST = 1e100


def key(value: object) -> str:
    """One spelling for a name, so that 1, 1.0 and "1" from different files are the same one."""
    text = unicodedata.normalize("NFC", str(value).strip()).removesuffix(" 00:00:00")
    if text.lower() in ("true", "false"):
        return text.lower()
    return text.partition(".")[0] if re.fullmatch(r"-?\d+\.0+", text) else text


def names(cells: pd.Series, marks: Sequence[str] = (), missing: frozenset[str] = MISSING) -> pd.Series:
    """The cells as categorical keys. `marks` are the user's own marks for a missing cell."""
    try:
        codes, distinct = pd.factorize(cells)
    except (TypeError, NotImplementedError) as error:
        raise _not_plain(cells) from error
    absent = missing | {key(mark).lower() for mark in marks}
    keys = [None if text.lower() in absent else text for text in map(key, distinct)]
    return pd.Series(pd.Categorical([*keys, None])[codes], index=cells.index, name=cells.name)


def _text(cells: pd.Series, marks: Sequence[str]) -> pd.Series:
    try:
        text = cells.astype("string").str.strip().str.lower()
    except (ValueError, TypeError, NotImplementedError) as error:
        raise _not_plain(cells) from error
    text = text.mask(text.isin(MISSING_NUMBER | {mark.lower() for mark in marks}))
    return text.replace({"true": "1", "false": "0"})


def _not_plain(cells: pd.Series) -> InputError:
    return InputError(f"Column {cells.name!r} holds lists, bytes or other nested values. Use --drop.")


def looks_numeric(cells: pd.Series, marks: Sequence[str] = ()) -> bool:
    """Whether most cells are meant as numbers, even if some cannot be read. True and false are 1 and 0."""
    if is_numeric_dtype(cells):
        return True
    text = _text(cells, marks).dropna()
    if text.empty:
        return names(cells, marks).nunique() < 2
    return bool(text.str.fullmatch(f"(?:{NUMBER}|{DRESSED_NUMBER})").mean() > 0.5)


def numbers(cells: pd.Series, marks: Sequence[str] = ()) -> Array:
    """The cells as floats, with NaN for the missing ones. Any other text is an error."""
    if is_numeric_dtype(cells):
        values = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        text = _text(cells, marks)
        unreadable = ~text.str.fullmatch(NUMBER).fillna(True).to_numpy(bool)
        _refuse(cells, unreadable, "is not a plain number such as 1234.5")
        values = text.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
    numeric_marks = [float(mark) for mark in marks if re.fullmatch(NUMBER, mark.lower())]
    values = np.where(np.isin(values, numeric_marks), math.nan, values)
    _refuse(cells, np.abs(values) > LARGEST, "is too large")
    return values


def _refuse(cells: pd.Series, bad: Array, reason: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        value = str(cells.iloc[row])
        raise InputError(
            f"Column {cells.name!r} holds numbers, but {value!r} in row {cells.index[row] + 1} {reason}. "
            f"Correct it. In training, you can also mark it as missing with --na '{cells.name}={value}', "
            "or name the column after --categorical or --drop."
        )
