"""Folders of tables, and tables that are partitioned into folders such as `site=north`."""

import re
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.data.images.decoding import unread_formats
from elsewhere.data.images.folders import is_image, names_a_split, walk
from elsewhere.data.tables.dialect import Part, name_key
from elsewhere.data.tables.formats import refuse_by_name

SUFFIXES = {
    ".csv",
    ".tsv",
    ".tab",
    ".psv",
    ".parquet",
    ".pq",
    ".feather",
    ".arrow",
    ".json",
    ".jsonl",
    ".ndjson",
}
SUFFIXES |= {".xlsx", ".xlsm", ".xls", ".ods", ".dta", ".sav", ".zsav", ".sas7bdat", ".xpt", ".arff", ".svm"}
# A folder with better tables keeps its notes under these.
DOUBTFUL_SUFFIXES = {".txt", ".dat", ".data", ".json"}
PACKED = {".gz", ".bz2", ".xz", ".zst", ".zip"}
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def holds_tables(folder: Path, has_target: bool) -> bool:
    """Rather than images, which often have a table or some notes beside them. Only tables have a target."""
    has_images = any(is_image(steps[-1]) for steps in walk(folder))
    if has_images != has_target:
        return has_target
    tables, others = _contents(folder)
    if not has_target and unread_formats(list(map(str, others))):  # such as DICOM, with a table of labels
        return False
    return len(tables) > sum(map(is_image, others)) and (has_target or len(tables) >= len(others) - 2)


def tables_in(folder: Path) -> tuple[list[Path], list[str]]:
    """The tables at any depth of a folder, and a note of the files that were left out."""
    tables, others = _contents(folder)
    if not tables:
        for path in others[:10]:
            refuse_by_name(path)
        raise InputError(f"There are no tables in {folder}. Name the files, if their endings are unusual.")
    left_out = listing((path.relative_to(folder) for path in others), 5)
    return tables, [f"Left out of {folder.resolve().name}, as no tables: {left_out}."] if others else []


def with_partitions(part: Part, folder: Path) -> Part:
    """With a column for each `name=value` on the way from the folder to the file."""
    assert part.path
    present, found = set(map(name_key, part.cells.columns)), {}
    for step in (folder.name, *part.path.relative_to(folder).parts[:-1]):
        name, _, value = map(unquote, step.partition("="))
        if name and "=" in step and name_key(name) not in present:
            found[name] = "" if value == NULL_PARTITION else value
    return replace(part, cells=part.cells.assign(**found), in_folder=True)


def pieces_of(name: str) -> list[str]:
    """A file's name as its words and the marks between them.

    >>> pieces_of("wine-red.csv")
    ['wine', '-', 'red', '.', 'csv']
    """
    return re.split(r"(?<=[-_./\\ ])|(?=[-_./\\ ])", name)


def without_splits(files: pd.Series) -> tuple[pd.Series, list[str]]:
    """Files such as `north_train` and `north_test` are one domain. With a note.

    >>> without_splits(pd.Series(["a/train", "a/test", "b/train"]))[0].tolist()
    ['a', 'a', 'b']
    """
    words = {name: pieces_of(name) for name in files.unique()}
    sites = {name: "".join(filterfalse(names_a_split, each)).strip("-_./\\ ") for name, each in words.items()}
    if not all(sites.values()) or not 1 < len(set(sites.values())) < len(sites):
        return files, []
    return files.map(sites), [
        f"Merged the files named for splits, which are no domains: {listing(sites, 6)}."
    ]


def _contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The tables and the other files, without what Spark and Excel leave behind."""
    paths = [folder.joinpath(*steps) for steps in walk(folder) if not _is_litter(steps)]
    for suffixes in (SUFFIXES - DOUBTFUL_SUFFIXES, DOUBTFUL_SUFFIXES):
        if tables := {path for path in paths if _suffix(path) in suffixes and path.stem.lower() != "readme"}:
            break
    return [path for path in paths if path in tables], [path for path in paths if path not in tables]


def _is_litter(steps: tuple[str, ...]) -> bool:
    *folders, name = steps
    is_marker = name.startswith("_") and "." not in name
    return is_marker or name.startswith("~$") or any(each[0] == "_" and "=" not in each for each in folders)


def _suffix(path: Path) -> str:
    return next((suffix.lower() for suffix in reversed(path.suffixes) if suffix.lower() not in PACKED), "")
