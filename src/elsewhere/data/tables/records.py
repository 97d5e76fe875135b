"""The text formats that are not delimited: JSON, LIBSVM and ARFF. Each has a test and a reader."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.limits import MOST_LOOSE_CELLS, require_cells
from elsewhere.core.types import Json

LIBSVM_LABEL = "label"
LIBSVM_LINE = r"[+-]?\d[\d.eE+-]*(?:\s+(?:\d+|qid):[\d.eE+-]+)*"
COMMENT = r"(?m)^(?:#|//).*"
ARFF_DATE = r"""(?im)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)date\b.*"""
ARFF_INTEGER = r"(?im)^(\s*@attribute\s.*\s)integer\s*$"


def is_json(start: str) -> bool:
    """Tell whether a file's start is that of JSON Lines, or of a JSON list or object."""
    return bool(re.match(r"\s*(?:\{|\[\s*[{\r\n])", re.sub(COMMENT, "", start)))


def read_json(path: Path, text: str, bad_rows: dict[int, str] | None = None) -> pd.DataFrame:
    """Return the rows of JSON Lines, or of one JSON value that holds a table.

    Given `bad_rows`, a line that is no JSON object becomes an empty row, and its reason is added there.
    """
    text = re.sub(COMMENT, "", text)
    records: list[Any] = []
    is_one_value = text.lstrip().startswith("[") or re.match(r"\s*\{\s*[\r\n]", text)
    for number, line in enumerate([text] if is_one_value else re.split(r"\r\n|\r|\n", text), 1):
        try:
            found = json.loads(line) if line.strip() else []
        except (ValueError, RecursionError) as error:
            if bad_rows is not None and not is_one_value:
                records.append(line)
                continue
            place = getattr(error, "lineno", 1) if is_one_value else number
            raise InputError(
                f"Line {place} of {path} is not JSON: {getattr(error, 'msg', error)}. Mend it, or put a "
                "record on each line."
            ) from error
        records += found if isinstance(found, list) else [found]
    if len(records) == 1 and isinstance(records[0], dict):
        records = _unwrapped(records[0])
    for row, record in enumerate(records):
        if bad_rows is not None and not isinstance(record, dict):
            bad_rows[row], records[row] = f"The line is no JSON object: {str(record)[:80]!r}.", {}
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} must hold JSON objects, one for each row.")
    return frame_of(records, path)


def frame_of(records: list[Json], source: object) -> pd.DataFrame:
    """Return records as a frame, in which nested objects are columns such as `patient.age`.

    The cells keep their types, where pandas would make floats of whole numbers beside a gap.
    """
    flat = [dict(_flattened(record)) for record in records]
    require_cells(len(flat), len({name for record in flat for name in record}), source, MOST_LOOSE_CELLS)
    return pd.DataFrame(flat, dtype=object)


def is_libsvm(start: str) -> bool:
    """Tell whether the first line with a colon is LIBSVM's, with only labels and comments before it."""
    for line in start.splitlines():
        if (content := line.partition("#")[0].strip()) and not re.fullmatch(LIBSVM_LINE, content):
            return False
        if ":" in content:
            return True
    return False


def read_libsvm(path: Path, text: str) -> pd.DataFrame:
    """Return a LIBSVM file as a dense frame, whose columns are named by their numbers in the file."""
    from sklearn.datasets import load_svmlight_file

    try:
        x, y, query = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True, query_id=True)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} starts as a LIBSVM file, but does not go on as one: {error}") from error
    if 0 < len(query) < len(y):
        raise InputError(f"Only {len(query):,} of the {len(y):,} lines of {path} have a qid. Give all one.")
    used = np.unique(x.indices)
    require_cells(len(y), len(used), path)
    labels = {LIBSVM_LABEL: y if (y % 1).any() else y.astype(np.int64)}
    if len(query):
        labels["qid"] = query
    return pd.DataFrame(x[:, used].toarray(), columns=used).assign(**labels)


def is_arff(start: str) -> bool:
    """Tell whether a file starts as ARFF, the format of Weka and OpenML."""
    lines = (line.strip() for line in start.splitlines())
    return next((line for line in lines if line and line[0] != "%"), "").lower().startswith("@relation")


def read_arff(path: Path, text: str) -> pd.DataFrame:
    """Return the rows of an ARFF file. Its nominal attributes are categories."""
    import arff

    if re.search(r"(?im)^\s*@attribute\s.*\srelational\s*$", text):
        raise InputError(
            f"{path} is a relational ARFF file of time series, which is not read. Use its .ts file, which "
            "the UEA archive has beside it."
        )
    text = re.sub(ARFF_DATE, r"\1string", "\n".join(text.splitlines()))  # the library reads no dates
    require_cells(text.count("\n"), text.lower().count("@attribute"), path, MOST_LOOSE_CELLS)
    try:
        found = arff.loads(re.sub(ARFF_INTEGER, r"\1numeric", text))  # or it would round down any fractions
    except Exception as error:  # the library raises errors of many kinds
        problem = f"{type(error).__name__} in line {getattr(error, 'line', '?')}"  # str(error) fails on a %
        raise InputError(f"{path} starts as an ARFF file, but does not go on as one: {problem}.") from error
    frame = pd.DataFrame(found["data"], columns=[name for name, _ in found["attributes"]])
    return frame.astype({name: "category" for name, kind in found["attributes"] if isinstance(kind, list)})


def _unwrapped(only: Json) -> list[Json]:
    """Return the rows in a file's only object, which may hold a list of rows or pandas' columns."""
    lists = [
        value for value in only.values() if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(lists) == 1 and only.keys() & {"data", "rows", "records", "results"}:
        return lists[0]
    if only and all(isinstance(value, dict) and all(map(str.isdigit, value)) for value in only.values()):
        rows = dict.fromkeys(row for column in only.values() for row in column)
        return [{name: column.get(row) for name, column in only.items()} for row in rows]
    return [only]


def _flattened(record: Json) -> Iterator[tuple[str, object]]:
    """Yield a record's names and values, with the names in nested objects joined by dots."""
    yield from ((name, value) for name, value in record.items() if not isinstance(value, dict))
    for name, value in record.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{inner}", cell) for inner, cell in _flattened(value))
