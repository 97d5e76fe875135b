"""The files of Stata, SAS and SPSS, read by ReadStat."""

import os
import pickle
import subprocess
import sys
from typing import Any

import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.io.cells import key
from elsewhere.io.codebooks import CodedColumn, CodedPart, as_written
from elsewhere.io.dialect import Dialect, Part, named_frame
from elsewhere.io.files import File
from elsewhere.io.statistical_dates import as_times

READERS = {
    "Stata": "read_dta",
    "SPSS": "read_sav",
    "SAS": "read_sas7bdat",
    "SAS transport": "read_xport",
}
TRANSPORT_RECORD = 80  # bytes
READ_APART = """
import io, pickle, sys, pyreadstat
reader, content, options = pickle.load(sys.stdin.buffer)
try:
    result = getattr(pyreadstat, reader)(io.BytesIO(content), **options)
except Exception as error:  # a damaged file can make it raise almost anything
    result = str(error) + (" (encoding)" if isinstance(error, UnicodeError) else "")
pickle.dump(result, sys.stdout.buffer)
"""


def read_statistical(program: str, file: File, dialect: Dialect) -> Part:
    """Return a file's rows with their codes. A `Table` applies the labels, once it has all its files."""
    if program == "SAS transport" and file.size % TRANSPORT_RECORD:  # it does not say how many rows it has
        raise InputError(f"{file.path} is not a readable {program} file: it is cut off. Copy it again.")
    stored, about = _read_apart(program, file, dialect)
    frame, coded = named_frame(stored, file.path), {}
    for name, own_name in zip(frame.columns, stored.columns, strict=True):
        labels = about.variable_value_labels.get(own_name, {})
        codes, missing = _without_declared(frame[name], about.missing_ranges.get(own_name, []), labels)
        times = as_times(codes, program, about.original_variable_types.get(own_name))
        frame[name] = codes if times is None else times
        if times is not None:
            coded[name] = CodedColumn(codes, are_times=True)
        elif labels or missing:
            # Stata's missing values .a to .z may have labels, and ReadStat gives them as letters.
            tags = {code: f".{code}" for code in labels if program == "Stata" and isinstance(code, str)}
            named = {tags.get(code, key(code)): key(label) for code, label in labels.items() if key(label)}
            coded[name] = CodedColumn(codes, named, (*missing, *tags.values()))
    return CodedPart(frame, file.path, coded=coded)


def _read_apart(program: str, file: File, dialect: Dialect) -> tuple[pd.DataFrame, Any]:
    """Return the cells and the metadata. Another process reads them, since damage can crash ReadStat.

    That is a plain subprocess, because a worker of `multiprocessing.Pool` may start no other kind.
    """
    options: dict[str, object] = {"encoding": dialect.encoding, "disable_datetime_conversion": True}
    if program == "SPSS":
        options["user_missing"] = True  # which tells the codes that are declared missing
    done = subprocess.run(
        [sys.executable, "-P", "-c", READ_APART],
        input=pickle.dumps((READERS[program], file.read(), options)),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        capture_output=True,
        check=False,
    )
    if b"ImportError" in done.stderr or b"ModuleNotFoundError" in done.stderr:
        raise ImportError(done.stderr.decode(errors="replace").splitlines()[-1])
    result = "it is damaged, or too large" if done.returncode else pickle.loads(done.stdout)
    if isinstance(result, str):
        advice = " Give its --encoding." if "encoding" in result else ""
        raise InputError(f"{file.path} is not a readable {program} file: {result}.{advice}")
    frame, about = result
    return frame, about


def _without_declared(
    values: pd.Series, ranges: list[dict[str, Any]], labels: dict[Any, str]
) -> tuple[pd.Series, list[str]]:
    """Return a column without the values that SPSS declares missing, and the known codes among them."""
    missing = set()
    for each in ranges:
        low, high = each["lo"], each["hi"]
        known = [low] if low == high else [*labels, *values.dropna().unique()]
        missing |= {code for code in known if low <= code <= high}
    return as_written(values.mask(values.isin(missing)) if missing else values), sorted(map(key, missing))
