"""Sources whose rows are texts and nothing else: folders with a file for each text, and lists of texts."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.core.inputs import spaced
from elsewhere.core.phrasing import is_command_line, option
from elsewhere.data.dataset import Data
from elsewhere.data.images.folders import ANY_LAYOUT, CLASS, DOMAIN, FILE, labelled_files, walk
from elsewhere.data.reading import from_table
from elsewhere.data.row_source import RawRows, RowSource, warn_of
from elsewhere.data.schema import Schema
from elsewhere.data.tables.columnar import as_texts
from elsewhere.data.tables.dialect import Dialect, name_key
from elsewhere.data.tables.formats import DOUBTFUL_SUFFIXES, PACKED_SUFFIXES, SUFFIXES
from elsewhere.data.tables.kinds import TEXT
from elsewhere.data.tables.packed_files import File, TextFile
from elsewhere.data.tables.table import Table
from elsewhere.targets import CLASSIFICATION

ENDING = ".txt"
MOSTLY = 0.75  # the share of a folder's files that are texts; images with a caption each are only half


class TextFiles(RowSource):
    """Reads folders `domain/class/name.txt`. A model of one text also takes a plain folder of such files."""

    called, takes = "folders of texts", {"task", "positive", "encoding"}

    def matches(self) -> bool:
        """Return whether each path holds texts. Files that end in `.txt` may as well be tables."""
        if self.options.target is not None or (self.schema and not _only_text(self.schema)):
            return False
        return bool(self.paths) and all(map(self._holds_texts, self.paths))

    def data(self) -> Data:
        """Return the texts as the one input, with the classes and domains that their folders name."""
        if self.options.task not in (None, CLASSIFICATION):
            raise InputError(f"{option('task', self.options.task)} cannot be used with {self.called}.")
        files, notes = labelled_files(self.paths, "text", (ENDING,))
        texts = [_text_in(Path(file), self.options.encoding) for file in files[FILE]]
        if 2 * sum(map(_is_numbers, some := spaced(texts, 20))) > len(some):
            raise InputError(
                f"The files in {self.name}, such as {files[FILE][0]}, hold numbers and no text. Join them "
                f"into one table, or name the column to predict: {option('target', 'COL')}"
            )
        options = replace(self.options, target=CLASS, domain=DOMAIN, text=[TEXT], task=CLASSIFICATION)
        data = from_table(Table.of(files[[DOMAIN, CLASS]].assign(**{TEXT: texts}), Dialect()), options)
        return replace(data, name=self.name, notes=(*data.notes, *notes))

    def rows(self, also: Sequence[str] = ()) -> RawRows:
        """Return the files that were named, and those at any depth of the folders."""
        return self._rows_of([file for path in self.paths for file in _texts_among(_files_in(path))])

    def labelled(self) -> RawRows:
        """Return the texts that lie in folders of classes, with the names of those folders."""
        if not all(path.is_dir() for path in self.paths):
            raise InputError(
                f"Texts are labelled by the folders that they are in. {ANY_LAYOUT.format('text')}"
            )
        files, notes = labelled_files(self.paths, "text", (ENDING,))
        warn_of(notes)
        rows = self._rows_of(list(map(Path, files[FILE])))
        return replace(rows, y=files[CLASS], domains=files[DOMAIN], are_files=True)

    def _rows_of(self, files: list[Path]) -> RawRows:
        texts = pd.DataFrame(
            {_only_text(self.schema): [_text_in(each, self.options.encoding) for each in files]}
        )
        return RawRows(table=Table.of(texts, Dialect()), files=np.array(list(map(str, files)), object))

    def _holds_texts(self, path: Path) -> bool:
        files = _files_in(path)
        if not (texts := _texts_among(files)) or len(texts) < MOSTLY * len(files):
            return False
        if self.schema is None:
            return any(path in file.parent.parents for file in texts)
        if not path.is_dir() and (self.schema.target, self.schema.domain) != (CLASS, DOMAIN):
            return False  # a model that was trained on tables takes a lone file for a table
        header = _text_in(texts[0], self.options.encoding).partition("\n")[0]
        names = header.translate(str.maketrans(',;|"', "\t\t\t ")).split("\t")
        return name_key(_only_text(self.schema)) not in map(name_key, names)


class TextsInMemory(RowSource):
    """Reads a list, an array or a Series of texts, for a model whose one input is a text."""

    called = "texts"

    def matches(self) -> bool:
        """Return whether the source is a sequence of texts, and is neither a record nor a list of paths."""
        name = _only_text(self.schema)
        if not name or is_command_line() or (texts := as_texts(self.source)) is None:
            return False
        if isinstance(self.source, pd.Series):
            return name_key(name) not in map(name_key, texts.index)
        return not (self.paths and all(map(_names_files, self.paths)))

    def rows(self, also: Sequence[str] = ()) -> RawRows:
        """Return the texts as the model's column. The predictions get the index of a Series."""
        texts = as_texts(self.source)
        assert texts is not None
        return RawRows(table=Table.of(texts.to_frame(_only_text(self.schema)), Dialect()), index=texts.index)


def _only_text(schema: Schema | None) -> str:
    """Return the name of a model's input if it has just one and that is a text, and otherwise ""."""
    return next(iter(schema.columns)) if schema and list(schema.columns.values()) == [TEXT] else ""


def _files_in(path: Path) -> list[Path]:
    return [path.joinpath(*parts) for parts in walk(path)] if path.is_dir() else [path]


def _texts_among(files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() == ENDING]


def _text_in(path: Path, encoding: str | None) -> str:
    """Return a file's text. Most files are UTF-8, which spares detecting the character set of each."""
    with suppress(UnicodeError, OSError):
        return path.read_text(encoding or "utf-8").removeprefix("\ufeff")
    return TextFile(File(path), encoding).read()


def _is_numbers(text: str) -> bool:
    return sum(map(str.isdigit, text)) > 2 * sum(map(str.isalpha, text))


def _names_files(path: Path) -> bool:
    """Return whether a text is the path of a table or of a folder. A text such as "." is none."""
    is_folder = path.name.strip(".") != "" and path.is_dir()
    return is_folder or path.suffix.lower() in SUFFIXES | DOUBTFUL_SUFFIXES | PACKED_SUFFIXES
