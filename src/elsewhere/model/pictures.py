"""The ways in which a user hands images to a model."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from elsewhere.core.errors import InputError, listing
from elsewhere.core.files import as_path
from elsewhere.core.task import Label
from elsewhere.core.text import printable
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.photos import image_column, locate
from elsewhere.data.schema import find_column
from elsewhere.io.decoding import UnreadableError
from elsewhere.io.dialect import Dialect
from elsewhere.io.folders import CLASS, DOMAIN, FILE, LAYOUT, find_images, is_image, labelled_files, plain
from elsewhere.io.frames import named_rows
from elsewhere.io.image_formats import unread_format
from elsewhere.io.images import Images, faults_of, is_cut_off, unreadable
from elsewhere.io.tables import Table


def image_sources(rows: object, column: str) -> Array:
    """Paths or Pillow images, one for each row."""
    if isinstance(rows, Data) and isinstance(rows.x, Images):
        return rows.x.sources
    if isinstance(rows, Table):
        rows = files_in(rows, column)
    elif not isinstance(rows, pd.Series) and (frame := named_rows(rows)) is not None:
        rows = files_in(Table.of(frame, Dialect()), column)
    elif isinstance(rows, str | os.PathLike):
        path = as_path(rows)
        is_table = not (path.is_dir() or is_image(path) or unread_format(str(path)))
        rows = files_in(Table.read([path], Dialect()), column) if is_table else find_images([path])
    listed = list(rows) if isinstance(rows, Sequence | pd.Series | np.ndarray) else [rows]
    if not listed or not all(isinstance(each, str | os.PathLike | Image.Image) for each in listed):
        raise InputError("This model takes a folder, image files, Pillow images, or a table of image paths.")
    sources = (os.fspath(each) if isinstance(each, os.PathLike) else each for each in listed)
    return np.fromiter(sources, object)


def files_in(table: Table, column: str) -> Array:
    """From the column of training, or else the one that names images."""
    cells = table.cells
    name = (
        column
        if column in cells
        else image_column(cells, len(cells.columns) == 1) or find_column(column, cells.columns)
    )
    return np.array(locate(cells[name], table.origins), dtype=object)


def file_names(sources: Array) -> list[str]:
    names = (each if isinstance(each, str) else getattr(each, "filename", "") for each in sources)
    return [os.fsencode(name).decode(errors="backslashreplace") for name in names]


def labelled_images(folders: Sequence[Path], classes: Sequence[Label]) -> tuple[Array, pd.Series, pd.Series]:
    """Files, classes and domains. A class's folder may differ from training's in case and spacing."""
    if not all(folder.is_dir() for folder in folders):
        raise InputError(f"Images are scored by the folders that they are in. {LAYOUT}")
    (table, notes), known = labelled_files(folders), {plain(str(label)): label for label in classes}
    for note in notes:
        warnings.warn(printable(note), stacklevel=2)
    return table[FILE].to_numpy(), table[CLASS].map(lambda name: known.get(plain(name), name)), table[DOMAIN]


@contextmanager
def listing_faults(sources: Array) -> Iterator[None]:
    """At the first file that cannot be read, name them all. A JPEG that is cut off gets a warning."""
    files = [source for source in sources if isinstance(source, str)]
    if cut := list(filter(is_cut_off, files)):
        warnings.warn(f"Cut off, and read as if the rest were grey: {listing(cut, 5)}.", stacklevel=5)
    try:
        yield
    except UnreadableError:
        faults = faults_of(files)
        raise unreadable(list(filter(None, faults)), len(sources)) from None
