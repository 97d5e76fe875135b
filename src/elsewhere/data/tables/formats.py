"""Which format a file has, and so which reader takes it. The content tells, and seldom the name."""

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from elsewhere.core.errors import InputError
from elsewhere.core.progress import bar
from elsewhere.data.images.decoding import CONVERT, unread_format
from elsewhere.data.tables import columnar, records
from elsewhere.data.tables.delimited import Delimited, Text
from elsewhere.data.tables.dialect import Dialect, Part, named_frame
from elsewhere.data.tables.packed_files import ZIP, File
from elsewhere.data.tables.statistical import read_statistical
from elsewhere.data.tables.workbooks import read_workbook

# Each binary format's first bytes, as a pattern.
READERS: dict[bytes, Callable[[File, Dialect], Part]] = {
    rb"PAR1[^\w\t ,;|]": columnar.read_parquet,
    rb"ARROW1\0|FEA1[\0-\x08]|\xff{4}.{3}\0": columnar.read_feather,
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": read_workbook,
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": partial(read_statistical, "Stata"),
    rb"\$FL[23]@": partial(read_statistical, "SPSS"),
    rb"\0{12}\xc2\xea\x81\x60": partial(read_statistical, "SAS"),
    rb"HEADER RECORD\*{7}LIB": partial(read_statistical, "SAS transport"),
}
UNREADABLE = {
    rb"RD[ABX][23]\n": "R data (.rda)",
    rb"[BX]\n\0\0\0[\x02\x03]": "R data (.rds)",
    rb".{128}DICM": "DICOM",
    rb"MATLAB \d\.\d MAT": "MATLAB",
    rb"\x89HDF": "HDF5",
    rb"CDF[\x01\x02\x05]": "NetCDF",
    rb"SQLite format 3\0": "SQLite",
    rb".{8}DUCK.\0": "DuckDB",
    rb"\0\x01\0\0Standard (?:Jet|ACE)": "Microsoft Access",
    rb"\x03.[\x01-\x0c][\x01-\x1f].{3}\0": "dBase",
    rb"\x80[\x02-\x05]": "Python's pickle",
    rb"\x93NUMPY": "NumPy's .npy",
    rb"Obj\x01": "Avro",
    rb"ORC[\0-\x08\n-\x1f]": "ORC",
    rb".{40}ASCII SPSS PORT": "SPSS portable",
    rb"\*\*COMPRESSED\*\*": "SAS CPORT",
    rb"%PDF-": "PDF",
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html|table)": "HTML",
    rb"(?:\xef\xbb\xbf)?\s*<\?xml": "XML",
    rb"7z\xbc\xaf": "7z",
    rb"Rar!\x1a": "RAR",
    rb".{257}ustar(?:\0| {2})": "tar",
    rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*": "an image",
}
UNREADABLE_DOCUMENTS = {
    "xl/workbook.bin": "Excel's binary xlsb",
    "word/document.xml": "Word",
    "Index/Document.iwa": "Apple Numbers",
}


def read_part(path: Path, dialect: Dialect, progress: bool = False) -> Part:
    """All the rows of a file."""
    file = File(path)
    if not isinstance(found := _opened(file, dialect), Delimited):
        return found
    with bar(f"Reading {path.name}", progress and file.is_large) as tell:
        return found.whole(tell)


def read_blocks(path: Path, dialect: Dialect) -> Iterator[Part]:
    """A large file of delimited text or Parquet a block at a time, and any other whole."""
    file = File(path)
    if file.is_large and _binary_reader(file) is columnar.read_parquet:
        yield from columnar.parquet_blocks(file, dialect)
    elif not isinstance(found := _opened(file, dialect), Delimited):
        yield found
    elif file.is_large:
        yield from found.blocks()
    else:
        yield found.whole(lambda _: None)


def is_unicode(path: Path) -> bool:
    """Whether a file is text in UTF-8 or UTF-16, by the look of it."""
    with suppress(InputError):
        return path.is_file() and not _binary_reader(file := File(path)) and Text(file, None).is_unicode
    return False


def refuse_by_name(path: Path) -> None:
    """Raise an error if the file's format is known, and cannot be read."""
    _binary_reader(File(path))


def _opened(file: File, dialect: Dialect) -> Part | Delimited:
    """Delimited text is left for the caller to read, whole or in blocks."""
    if read := _binary_reader(file):
        part = read(file, dialect)
    else:
        text = Text(file, dialect.encoding)
        start = file.start.decode(text.encoding, "ignore").lstrip("\ufeff")
        if records.is_json(start):
            parse = records.read_json
        elif records.is_arff(start):
            parse = records.read_arff
        elif records.is_libsvm(start if len(file.start) == file.size else start.rpartition(" ")[0]):
            parse = records.read_libsvm
        else:
            return Delimited(text, dialect)
        cells = named_frame(parse(file.path, text.read()), file.path)
        part = Part(cells, file.path, sparse=parse is records.read_libsvm, notes=text.notes)
    if part.cells.empty:
        raise InputError(f"{file.path} has no rows.")
    return part


def _binary_reader(file: File) -> Callable[[File, Dialect], Part] | None:
    """None for text. A format that is known but not read is refused by its name."""
    names = [name for start, name in UNREADABLE.items() if re.match(start, file.start, re.DOTALL)]
    if file.start.startswith(ZIP):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(file.read())) as archive:
            names += [name for part, name in UNREADABLE_DOCUMENTS.items() if part in archive.namelist()]
    if not names and (other := unread_format(str(file.path))):
        raise InputError(f"{file.path} is an image in {other}, which is not read. {CONVERT}.")
    if names:
        raise InputError(
            f"{file.path} is in the format of {names[0]}, which cannot be read as a table. Save its table as "
            "CSV or Parquet, or load it in Python and pass the data frame."
        )
    readers = (read for start, read in READERS.items() if re.match(start, file.start, re.DOTALL))
    return next(readers, columnar.read_parquet if file.path.suffix.lower() == ".parquet" else None)
