"""The files of Stata, SAS and SPSS, read by ReadStat."""

import io

import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.io.dialect import Dialect, Part, named_frame
from elsewhere.io.files import File

READERS = {
    "Stata": "read_dta",
    "SPSS": "read_sav",
    "SAS": "read_sas7bdat",
    "SAS transport": "read_xport",
}


def read_statistical(program: str, file: File, dialect: Dialect) -> Part:
    """A value that has a label is read as its label, and one that is declared missing as missing."""
    import pyreadstat

    try:
        frame, about = getattr(pyreadstat, READERS[program])(
            io.BytesIO(file.read()), encoding=dialect.encoding
        )
    except Exception as error:  # a damaged file can make it raise almost anything
        advice = (
            " Give its --encoding." if "encoding" in str(error) or isinstance(error, UnicodeError) else ""
        )
        raise InputError(f"{file.path} is not a readable {program} file: {error}.{advice}") from error
    for name, values in frame.items():
        frame[name] = _labelled(values, about.variable_value_labels.get(name, {}))
    return Part(named_frame(frame, file.path), file.path)


def _labelled(values: pd.Series, labels: dict[object, str]) -> pd.Series:
    """These programs keep whole numbers as floats, which would make 1.0 of the label 1."""
    if values.dtype.kind == "f" and (values.dropna() % 1 == 0).all() and not (values.abs() > 2**53).any():
        values = values.astype("Int64")
    if not labels:
        return values
    return pd.Series([None if pd.isna(value) else labels.get(value, value) for value in values], dtype=object)
