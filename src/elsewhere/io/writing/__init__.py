"""A table written block by block, in the format that its file's name asks for, with its cells unchanged."""

import bz2
import gzip
import lzma
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias

import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.io.writing.parquet import write_parquet
from elsewhere.io.writing.text import write_delimited, write_json, write_json_lines
from elsewhere.io.writing.workbook import write_workbook

__all__ = ["write_delimited", "writer_for"]

Writer: TypeAlias = Callable[[Iterable[pd.DataFrame], Path], None]
TextWriter: TypeAlias = Callable[[Iterable[pd.DataFrame], IO[str]], None]

BINARY: dict[str, Writer] = {".parquet": write_parquet, ".pq": write_parquet, ".xlsx": write_workbook}
TEXT: dict[str, TextWriter] = {
    **dict.fromkeys([".tsv", ".tab"], partial(write_delimited, delimiter="\t")),
    **dict.fromkeys([".jsonl", ".ndjson"], write_json_lines),
    ".json": write_json,
}
COMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
NOT_WRITTEN = {
    *(".xls", ".xlsm", ".xlsb", ".ods", ".numbers"),
    *(".feather", ".arrow", ".arrows", ".ipc", ".orc", ".avro", ".h5", ".hdf", ".hdf5", ".nc"),
    *(".dta", ".sav", ".zsav", ".sas7bdat", ".xpt", ".rds", ".rda", ".rdata", ".mat", ".arff", ".libsvm"),
    *(".npy", ".npz", ".pkl", ".pickle", ".joblib", ".pt", ".onnx", ".db", ".sqlite", ".duckdb", ".sql"),
    *(".html", ".htm", ".xml", ".yaml", ".yml", ".toml", ".md", ".tex", ".pdf", ".docx", ".png", ".jpg"),
    *(".zip", ".zst", ".zstd", ".lz4", ".7z", ".rar", ".tar", ".tgz"),
}


def writer_for(path: Path) -> Writer:
    """By the name's ending, in any letter case. One that names no format, such as `.txt`, gets CSV."""
    compressor = COMPRESSORS.get(path.suffix.lower())
    ending = (Path(path.stem) if compressor else path).suffix.lower()
    if ending in NOT_WRITTEN or (compressor and ending in BINARY):
        raise InputError(
            f"Cannot write {path.name} in the format that it names. Choose .parquet, .xlsx, or .csv, .tsv, "
            ".json or .jsonl, which may be followed by .gz, .bz2 or .xz."
        )
    return BINARY.get(ending) or partial(_write_text, TEXT.get(ending, write_delimited), compressor or open)


def _write_text(
    write: TextWriter, opener: Callable[..., Any], blocks: Iterable[pd.DataFrame], path: Path
) -> None:
    # A file's name may hold bytes that are no text.
    with opener(path, "wt", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write(blocks, file)
