"""What a cell means: a number, a date, a name, or nothing."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype, is_datetime64_any_dtype, is_numeric_dtype

from elsewhere.core.errors import InputError
from elsewhere.core.types import Array

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n"})
MISSING_NUMBER = MISSING | {"none", "nil", "missing", "-", "--", "–", "—", ".", "#div/0!", "#value!", "#num!"}
USUAL_BLANKS = ("", "?", "NA", "N/A", "NaN", "nan", "null", "NULL")
NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)"
DRESSED_NUMBER = "[+−(-]?[$€£¥₹]? ?[+−-]?[.,]?\\d[\\d.,'’ ]*(?:e[+-]?\\d+)? ?[%$€£¥₹]?[)-]?"  # noqa: RUF001
ISO_DATE = r"\d{4}-\d\d-\d\d(?:[t ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?"
LARGEST = 1e100


def key(value: object) -> str:
    """One spelling for a name, so that 1, 1.0 and "1" from different files are the same one."""
    text = unicodedata.normalize("NFC", " ".join(str(value).split())).removesuffix(" 00:00:00")
    if text.lower() in ("true", "false"):
        return text.lower()
    return text.partition(".")[0] if re.fullmatch(r"-?\d+\.0+", text) else text


def fold(key: str) -> str:
    """The same in any letter case. One or two letters keep theirs, as in handwriting or the genotype Aa."""
    return key.casefold() if len(key) > 2 or key.casefold() == "no" else key


def names(cells: pd.Series, marks: Sequence[str] = (), missing: frozenset[str] = MISSING) -> pd.Series:
    """The cells as categorical keys. `marks` are the user's own marks for a missing cell."""
    try:
        codes, distinct = pd.factorize(cells)
    except (TypeError, NotImplementedError) as error:
        raise _not_plain(cells) from error
    absent = missing | {key(mark).lower() for mark in marks}
    keys = [None if text.lower() in absent else text for text in map(key, distinct)]
    return pd.Series(pd.Categorical([*keys, None])[codes], index=cells.index, name=cells.name)


def text(cells: pd.Series, marks: Sequence[str]) -> pd.Series:
    """In lower case, and with nothing for a missing cell."""
    try:
        text = cells.astype("string[pyarrow]").str.strip().str.lower()
        text = text.str.replace("\u00a0", " ").str.replace("\u202f", " ")
    except (ValueError, TypeError, NotImplementedError) as error:
        raise _not_plain(cells) from error
    text = text.mask(text.isin(MISSING_NUMBER | {mark.lower() for mark in marks}))
    return text.replace({"true": "1", "false": "0"})


def _not_plain(cells: pd.Series) -> InputError:
    return InputError(f"Column {cells.name!r} holds lists, bytes or other nested values. Use --drop.")


def plain_numbers(cells: pd.Series) -> Array | None:
    """The values, if every cell is a plain number in text or a usual blank. It is many times faster than
    `text`, and most cells of a large table are of this kind."""
    if infer_dtype(cells, skipna=True) != "string":
        return None
    try:
        written = pa.array(cells, from_pandas=True)
        for part in (written[:100], written):  # fail early
            values = pc.if_else(pc.is_in(part, pa.array(USUAL_BLANKS)), None, part).cast(pa.float64())
    except (pa.ArrowException, UnicodeEncodeError):
        return None
    return None if pc.any(pc.is_nan(values)).as_py() else np.asarray(values.to_numpy(zero_copy_only=False))


def looks_numeric(cells: pd.Series, marks: Sequence[str] = ()) -> bool:
    """Whether most cells are meant as numbers, even if some cannot be read. True and false are 1 and 0."""
    if is_numeric_dtype(cells) or plain_numbers(cells) is not None:
        return True
    written = text(cells, marks).dropna()
    if written.empty:
        return names(cells, marks).nunique() < 2
    return mostly(written, f"{NUMBER}|{DRESSED_NUMBER}")


def looks_like_dates(cells: pd.Series, marks: Sequence[str] = ()) -> bool:
    if is_datetime64_any_dtype(cells) or is_numeric_dtype(cells) or plain_numbers(cells) is not None:
        return is_datetime64_any_dtype(cells)
    return mostly(text(cells, marks).dropna(), ISO_DATE)


def mostly(written: pd.Series, pattern: str) -> bool:
    sample = written.iloc[:: len(written) // 5000 + 1]
    return bool(2 * sample.str.fullmatch(f"(?:{pattern})").sum() > len(sample))


def dates(cells: pd.Series, marks: Sequence[str] = ()) -> Array:
    """Times, or text in ISO form, to the second and by the clock of their own place."""
    if is_datetime64_any_dtype(cells):
        return np.asarray(cells.dt.tz_localize(None), "datetime64[s]")
    written = text(cells, marks)
    is_iso = written.str.fullmatch(ISO_DATE).fillna(False).astype(bool)
    parsed = pd.to_datetime(written.where(is_iso).str.upper(), format="ISO8601", errors="coerce")
    _refuse(cells, (parsed.isna() & written.notna()).to_numpy(), "is not a date such as 2024-12-31", "dates")
    return parsed.to_numpy().astype("datetime64[s]")


def days(times: pd.Series) -> Array:
    """Since 1970."""
    since: Array = (times.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return since


def numbers(cells: pd.Series, marks: Sequence[str] = ()) -> Array:
    """The cells as floats, with NaN for the missing ones. Any other text is an error."""
    if is_numeric_dtype(cells):
        values = cells.to_numpy(np.float64, na_value=np.nan)
    elif (plain := plain_numbers(cells)) is not None:
        values = plain
    else:
        written = text(cells, marks)
        unreadable = ~written.str.fullmatch(NUMBER).fillna(True).to_numpy(bool)
        _refuse(cells, unreadable, "is not a plain number such as 1234.5")
        values = written.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
    numeric_marks = [float(mark) for mark in marks if re.fullmatch(NUMBER, mark.lower())]
    values = np.where(np.isin(values, numeric_marks), math.nan, values)
    _refuse(cells, np.abs(values) > LARGEST, "is too large")
    return values


def _refuse(cells: pd.Series, bad: Array, reason: str, kind: str = "numbers") -> None:
    if bad.any():
        row = int(bad.argmax())
        value = str(cells.iloc[row])
        raise InputError(
            f"Column {cells.name!r} holds {kind}, but {value!r} in row {cells.index[row] + 1} {reason}. "
            f"Correct it. In training, you can also mark it as missing with --na '{cells.name}={value}', "
            "or name the column after --categorical or --drop."
        )
