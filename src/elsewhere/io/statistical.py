"""The files of Stata, SAS and SPSS, read by ReadStat."""

import io
from functools import partial

import pandas as pd
from loky import BrokenProcessPool, ProcessPoolExecutor

from elsewhere.core.errors import InputError, listing
from elsewhere.io.cells import key
from elsewhere.io.dialect import Dialect, Part, named_frame
from elsewhere.io.files import File

READERS = {
    "Stata": "read_dta",
    "SPSS": "read_sav",
    "SAS": "read_sas7bdat",
    "SAS transport": "read_xport",
}
TRANSPORT_RECORD = 80  # bytes


def read_statistical(program: str, file: File, dialect: Dialect) -> Part:
    """A column whose values all have labels is read as those. A value that is declared missing is so."""
    import pyreadstat

    if program == "SAS transport" and file.size % TRANSPORT_RECORD:  # it does not say how many rows it has
        raise InputError(f"{file.path} is not a readable {program} file: it is cut off. Copy it again.")
    read = partial(getattr(pyreadstat, READERS[program]), io.BytesIO(file.read()), encoding=dialect.encoding)
    try:
        with ProcessPoolExecutor(1) as apart:  # a damaged file can crash ReadStat, and its process with it
            frame, about = apart.submit(read).result()
    except BrokenProcessPool as error:
        raise InputError(
            f"{file.path} is not a readable {program} file: it is damaged, or too large."
        ) from error
    except Exception as error:  # or make it raise almost anything
        advice = (
            " Give its --encoding." if "encoding" in str(error) or isinstance(error, UnicodeError) else ""
        )
        raise InputError(f"{file.path} is not a readable {program} file: {error}.{advice}") from error
    partly = []
    for name, values in frame.items():
        labels = about.variable_value_labels.get(name, {})
        if len(labels) > 1 and values.dropna().isin(labels).all():
            frame[name] = values.map(labels).astype("category")
        else:
            frame[name] = _as_written(values)
            partly += [f"{name} ({key(value)} is {label})" for value, label in labels.items()][-1:]
    notes = [f"Kept as codes, since only some of their values have labels: {listing(partly, 8)}."]
    return Part(named_frame(frame, file.path), file.path, notes=notes if partly else [])


def _as_written(values: pd.Series) -> pd.Series:
    """These programs keep whole numbers as floats, which would make 1.0 of the label 1."""
    is_whole = (
        values.dtype.kind == "f" and (values.dropna() % 1 == 0).all() and not (values.abs() > 2**53).any()
    )
    return values.astype("Int64") if is_whole else values
