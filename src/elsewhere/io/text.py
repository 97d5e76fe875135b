"""A file's bytes as text."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import chardet

from elsewhere.core.errors import InputError
from elsewhere.core.quoting import quoting
from elsewhere.io.files import File

WESTERN = "cp1252"
# What the detector may answer, and how each is read. Given more, it misreads many a small file.
CANDIDATES = {
    **dict.fromkeys(["ascii", "utf-8", "utf-8-sig"], "utf-8"),
    **{name: name for name in ("utf-16", "utf-16-le", "utf-16-be")},
    **dict.fromkeys([WESTERN, "iso8859-1"], WESTERN),
}
SAMPLE_BYTES = 2**20
CONTROLS_AS_SPACES = bytes.maketrans(bytes(range(14, 32)), b" " * 18)  # a few would make a table "binary"
ADVICE = "name its character set, as in --encoding gbk or --encoding cp1250"


class Text:
    """A text file, in the character set that the user named or else the one that it is found to have.

    Attributes:
        notes: tells of a character set that is no Unicode, since that is a guess.
    """

    def __init__(self, file: File, encoding: str | None) -> None:
        self.file, self.is_named, self.notes = file, encoding is not None, []
        if encoding is None:
            sample = _sample(file)
            found = chardet.detect(
                sample.translate(CONTROLS_AS_SPACES),
                max_bytes=len(sample) + 1,
                include_encodings=CANDIDATES,
                compat_names=False,
            )["encoding"]
            if found not in CANDIDATES:
                raise self._undecodable()
            encoding = CANDIDATES[found]
            if encoding == WESTERN and (
                word := re.search(rb"\w{0,20}[\x80-\xff][\w\x80-\xff]{0,20}", sample)
            ):
                guess = f"{file.path.name} is not Unicode, and was read as Western (Windows-1252)"
                told = f"{guess}, as in {word[0].decode(WESTERN, 'replace')!r}. If that is garbled, {ADVICE}."
                self.notes.append(quoting(told, stored=f"{guess}."))
        self.encoding = encoding

    @property
    def is_unicode(self) -> bool:
        return self.encoding.startswith("utf")

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Lines keep their own endings, and a byte order mark is skipped."""
        try:
            with self.file.open() as stream:
                text = io.TextIOWrapper(stream, self.encoding, newline="")
                has_mark = self.file.start[:4].decode(self.encoding, "ignore").startswith("\ufeff")
                text.read(int(has_mark))
                yield text
        except UnicodeError as error:
            raise self._undecodable() from error

    def read(self) -> str:
        with self.open() as text:
            return text.read()

    def _undecodable(self) -> InputError:
        if self.is_named:
            return InputError(f"{self.file.path} is not text in {self.encoding}. Give another --encoding.")
        return InputError(
            f"{self.file.path} is in no known format of table, nor is it text in UTF-8, UTF-16 or Western "
            f"(Windows-1252). If it is text, {ADVICE}."
        )


def _sample(file: File) -> bytes:
    """The first stretch with more than ASCII in it, or else the start. It ends with a whole character."""
    with file.open() as stream:
        while sample := stream.read(SAMPLE_BYTES):
            if not sample.isascii():
                while (
                    not sample[-2:].isascii()
                    and len(sample) < SAMPLE_BYTES + 1000
                    and (more := stream.read(2))
                ):
                    sample += more
                return sample
    return file.start
