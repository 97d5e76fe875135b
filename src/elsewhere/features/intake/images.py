"""The intake of a model of image files."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from elsewhere.core.errors import InputError
from elsewhere.core.files import as_path
from elsewhere.core.task import Label
from elsewhere.core.text import printable
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.photos import image_column, locate, require_images
from elsewhere.features.intake.base import Intake, NewRows
from elsewhere.io.dialect import Dialect, find_column
from elsewhere.io.folders import CLASS, DOMAIN, FILE, LAYOUT, find_images, is_image, labelled_files, plain
from elsewhere.io.frames import named_rows
from elsewhere.io.image_formats import unread_format
from elsewhere.io.images import Images, faults_of, has_image, require_whole, unreadable
from elsewhere.io.kinds import IMAGE
from elsewhere.io.tables import Table


class ImageIntake(Intake):
    """Takes a folder, a file, a list of files or Pillow images, or a table of paths."""

    @property
    def column(self) -> str:
        return self.schema.columns_of(IMAGE)[0]

    def read(self, rows: object, all_columns: bool) -> NewRows:
        """Return the images as the model's one column. Those of `Data` were examined when it was read."""
        sources = _sources(rows, self.column)
        fix = "This model has no other input, so fill those cells or remove their rows."
        require_images(has_image(sources), pd.RangeIndex(len(sources)), self.column, fix)
        if not isinstance(rows, Data):
            require_whole(sources)
        return NewRows({self.column: sources}, names={FILE: _file_names(sources)})

    def are_images(self, paths: Sequence[Path]) -> bool:
        return self._hold_images(paths) or any(unread_format(str(path)) for path in paths)

    def is_labelled_folder(self, path: Path) -> bool:
        return path.is_dir()

    def without_unreadable(self, table: Table) -> Table:
        return table.take(readable(_files_in(table, self.column)))


def readable(files: Array) -> Array:
    """Which of the files can be read. Each of the others gets a warning."""
    faults = faults_of(list(files))
    if all(faults):
        raise unreadable(list(filter(None, faults)), len(files))
    for fault in filter(None, faults):
        warnings.warn(f"Left out, unreadable: {fault}", stacklevel=2)
    return np.array([fault is None for fault in faults])


def _sources(rows: object, column: str) -> Array:
    """Paths or Pillow images, one for each row."""
    if isinstance(rows, Data) and isinstance(rows.x, Images):
        return rows.x.sources
    if isinstance(rows, Data) and rows.images:
        return rows.images.sources
    if isinstance(rows, Table):
        rows = _files_in(rows, column)
    elif not isinstance(rows, pd.Series) and (frame := named_rows(rows)) is not None:
        rows = _files_in(Table.of(frame, Dialect()), column)
    elif isinstance(rows, str | os.PathLike):
        path = as_path(rows)
        is_table = not (path.is_dir() or is_image(path) or unread_format(str(path)))
        rows = _files_in(Table.read([path], Dialect()), column) if is_table else find_images([path])
    listed = list(rows) if isinstance(rows, Sequence | pd.Series | np.ndarray) else [rows]
    if not listed or not all(isinstance(each, str | os.PathLike | Image.Image) for each in listed):
        raise InputError("This model takes a folder, image files, Pillow images, or a table of image paths.")
    sources = (os.fspath(each) if isinstance(each, os.PathLike) else each for each in listed)
    return np.fromiter(sources, object)


def _files_in(table: Table, column: str) -> Array:
    """From the column of training, or else the one that names images."""
    cells = table.cells
    name = (
        column
        if column in cells
        else image_column(cells, len(cells.columns) == 1) or find_column(column, cells.columns)
    )
    return np.array(locate(cells[name], table.origins), dtype=object)


def _file_names(sources: Array) -> list[str]:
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
