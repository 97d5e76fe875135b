"""Examines image files before they are used: for training by `scan`, and for prediction by two guards.

A scan decodes every file once, and gives `Images`: where each image is, and a hash of what it shows.
"""

import math
import os
import struct
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from elsewhere.core.cache import Cache, key_of
from elsewhere.core.errors import InputError, listing
from elsewhere.core.phrasing import option, quoting
from elsewhere.core.progress import bar
from elsewhere.core.types import Array
from elsewhere.data.images.decoding import (
    Source,
    UnreadableError,
    decode,
    in_threads,
    is_plain,
    may_be_partial,
    read_picture,
)
from elsewhere.data.images.scales import PixelRange, Scale

CHUNK = 256  # files between two writes to the cache
NO_IMAGE = ""  # the source of a row that has none, as a mixed table allows
ENTRY = struct.Struct("<q?4d?")  # a `_Scanned` in the cache
SAME_UNITS = "Are all the images in the same units?"
NARROWED = "Pillow keeps only 8 bits of 16-bit colour. Give the file's path, not the open image."
LOST = "The scale of training, {}, leaves almost nothing to see. Save the images in training's units."
FULL_WHITE = 65535


@dataclass(frozen=True, eq=False)
class Images:
    """Images as the rows of a data set.

    Attributes:
        sources: paths, or bytes `[n, channels, height, width]`.
        keys: a hash of each image's pixels as bytes, so that copies have equal keys.
        scale: turns the images of more than 8 bits into bytes, if there are any.
    """

    sources: Array
    keys: Array
    scale: Scale | None = None

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Array | slice) -> "Images":
        return Images(self.sources[rows], self.keys[rows], self.scale)

    @property
    def present(self) -> Array:
        """Return a mask of the rows that have an image. The others have the key 0."""
        return has_image(self.sources)

    @classmethod
    def of_pixels(cls, pixels: Array) -> Self:
        """Return the images in an array of bytes `[rows, channels, height, width]`."""
        return cls(pixels, np.array([key_of(f"{row.shape}".encode() + row.tobytes()) for row in pixels]))


def has_image(sources: Array) -> Array:
    """Return a mask of the paths, open images or arrays of pixels that stand for an image."""
    return np.array([not (isinstance(each, str) and each == NO_IMAGE) for each in sources], bool)


def scan(
    files: Sequence[str], *, skip: bool, progress: bool, whole: bool = True
) -> tuple[Images, Array, list[str]]:
    """Decode each file that is new or has changed, and fit one scale for any of more than 8 bits.

    Args:
        files: the paths, with `NO_IMAGE` for a row that has no image.
        skip: leave out unreadable files, instead of refusing them.
        whole: count a JPEG that is cut off as unreadable.

    Returns:
        The readable images, their mask among the files, and notes for the overview.
    """
    paths = np.array([file and os.path.abspath(file) for file in files], dtype=object)  # noqa: PTH100
    results = _cached(paths, partial(_look, whole=whole), whole, "Scanning", progress)
    faults = [result for result in results if isinstance(result, str)]
    if faults and (not skip or len(faults) == np.count_nonzero(paths)):
        raise unreadable(faults, len(paths))
    readable = np.array([isinstance(result, _Scanned) for result in results], dtype=bool)
    paths, found = paths[readable], [result for result in results if isinstance(result, _Scanned)]
    images = Images(paths, np.array([each.key for each in found], np.int64))
    notes = [quoting(f"Left out, unreadable: {fault}", "Left out an unreadable image.") for fault in faults]
    if animated := [path for path, each in zip(paths, found, strict=True) if each.animated]:
        notes.append(_note("Only the first frame is read of {}.", animated))
    if spans := {row: each.span for row, each in enumerate(found) if each.span}:
        images = _on_one_scale(images, spans, progress)
        notes += _scale_notes(images, spans)
    return images, readable, notes


def faults_of(files: Sequence[str]) -> list[str | None]:
    """Return for each file why it cannot be read whole, or None if it can or the row has no image."""
    results = in_threads(partial(_look, whole=True), files)
    return [result if isinstance(result, str) else None for result in results]


def require_whole(sources: Array) -> None:
    """Refuse new files that can be read only in part, such as a cut-off JPEG, as training does."""
    files = [source for source in sources if isinstance(source, str)]
    doubtful = list(compress(files, in_threads(may_be_partial, files)))
    if any(faults_of(doubtful)):
        raise unreadable(list(filter(None, faults_of(files))), len(sources))


def unreadable(faults: Sequence[str], total: int) -> InputError:
    """Return the error that lists every unreadable file's fault, out of `total` files."""
    advice = "Replace or remove them"
    if len(faults) < total:
        advice += f", or add {option('skip_unreadable', True)}"
    lines = "".join(f"\n  {fault}" for fault in faults)
    return InputError(f"{len(faults):,} of {total:,} images cannot be read. {advice}.{lines}")


def warn_of_misreads(sources: Array, scale: Scale | None) -> None:
    """Warn of new images that a model, with training's `scale`, would not see as their files hold them.

    Raises:
        InputError: where the model would see other pictures. One faint image among many is only warned of.
    """
    names = defaultdict(list)
    found = in_threads(lambda source: list(_misreads(source, scale)), sources)
    for row, (source, messages) in enumerate(zip(sources, found, strict=True), 1):
        for message in messages:
            names[message].append(source if isinstance(source, str) else f"number {row}")
    for message, files in names.items():
        told = f"{message} This concerns {_some_images(files)}."
        if message == NARROWED or (message == LOST.format(scale) and 2 * len(files) > len(sources)):
            raise InputError(told)
        warnings.warn(told, stacklevel=2)


class _Scanned(NamedTuple):
    """What the cache keeps of a file. An image of more than 8 bits has a `span`, and no key yet."""

    key: int
    animated: bool = False
    span: PixelRange | None = None

    def packed(self) -> bytes:
        return ENTRY.pack(self.key, self.animated, *(self.span or [math.nan] * 5))

    @classmethod
    def unpacked(cls, entry: bytes) -> Self:
        key, animated, *span = ENTRY.unpack(entry)
        return cls(key, animated, None if math.isnan(span[0]) else PixelRange(*span))


def _look(path: str, whole: bool) -> _Scanned | str:
    """Decode a file, and return what the cache keeps of it, or else why it cannot be read."""
    if path == NO_IMAGE:
        return _Scanned(0)
    try:
        picture = read_picture(path, whole)
    except UnreadableError as error:
        return str(error)
    span = picture.pixel_range()
    return _Scanned(0 if span else _key(picture.as_rgb(None)), picture.animated, span)


def _key(image: Image.Image) -> int:
    return key_of(f"{image.size}".encode() + image.tobytes())


def _cached(
    paths: Array, look: Callable[[str], _Scanned | str], how: object, verb: str, progress: bool
) -> list[_Scanned | str]:
    """Return the result of `look` for each file, calling it only for the files that the cache lacks.

    Args:
        how: whatever the result depends on, besides the file.
        verb: the first word of the progress bar.
    """
    cache, stamps = Cache.named("files"), np.array([_stamp(path, how) for path in paths])
    results: dict[int, _Scanned | str] = {
        row: _Scanned.unpacked(entry) for row, entry in enumerate(cache.get(stamps)) if entry
    }
    new = [row for row in range(len(paths)) if row not in results]
    with bar(f"{verb} {len(new):,} images", progress and len(new) > CHUNK) as tell:
        for start in range(0, len(new), CHUNK):
            rows = new[start : start + CHUNK]
            found = dict(zip(rows, in_threads(look, paths[rows]), strict=True))
            entries = {
                stamps[row]: each.packed()
                for row, each in found.items()
                if isinstance(each, _Scanned) and stamps[row]
            }
            cache.put(entries.keys(), entries.values())
            results |= found
            tell((start + CHUNK) / len(new))
    return [results[row] for row in range(len(paths))]


def _stamp(path: str, how: object) -> int:
    """Return what the cache knows a file by, or 0 if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib takes no path for the working directory)
    except (OSError, ValueError):
        return 0
    state = path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return key_of(repr((*state, (how,), ENTRY.format)).encode())


def _on_one_scale(images: Images, spans: dict[int, PixelRange], progress: bool) -> Images:
    """Return the images with their scale, and with keys for those of more than 8 bits.

    A key is a hash of the scaled pixels, so no cache of embeddings and no run folder need know the scale.
    """
    scale, keys, rows = Scale.fitting(list(spans.values())), images.keys.copy(), list(spans)

    def look(path: str) -> _Scanned:
        return _Scanned(_key(decode(path, scale=scale)))

    results = _cached(images.sources[rows], look, scale, "Scaling", progress)
    keys[rows] = [result.key for result in results if isinstance(result, _Scanned)]
    return Images(images.sources, keys, replace(scale, beside_bytes=len(rows) < int(images.present.sum())))


def _scale_notes(images: Images, spans: dict[int, PixelRange]) -> list[str]:
    """Return notes that give the scale, and name the images that it clips or flattens."""
    scale = images.scale
    assert scale
    notes = [f"{len(spans):,} images have more than 8 bits. All are read on one scale, {scale}."]
    if strays := [row for row, each in spans.items() if not scale.holds(each)]:
        notes.append(_note("Values far outside it are clipped in {}.", images.sources[strays]))
    if flat := [row for row, each in spans.items() if scale.flattens(each)]:
        notes.append(_note("It leaves almost no contrast in {}. " + SAME_UNITS, images.sources[flat]))
    elif all(scale.flattens(each._replace(least=each.low, most=each.high)) for each in spans.values()):
        notes.append(
            "It is set by under 2% of each image's pixels, and leaves the rest almost no contrast. "
            "If those are faults or padding, clip them in the files."
        )
    return notes


def _misreads(source: Source, scale: Scale | None) -> Iterator[str]:
    """Yield each way in which the model sees an image otherwise than its file holds it."""
    expects_deep = scale is not None and not (scale.beside_bytes or scale.is_usual)
    only_bytes = f"The model was trained on deeper images alone, {scale}, and 8 bits are taken as they are."
    if isinstance(source, str) and is_plain(source):
        if expects_deep:
            yield only_bytes
        return
    with suppress(UnreadableError):  # reported when it is read
        picture = read_picture(source)
        if picture.animated:
            yield "Only the first frame of an animation is read."
        span = picture.pixel_range()
        if span is None:
            if scale and (scale.black, scale.white) != (0, FULL_WHITE) and _was_narrowed(source):
                yield NARROWED
            elif expects_deep:
                yield only_bytes
        elif scale is None:
            yield "The model has no scale for images of more than 8 bits, so each is scaled on its own."
        elif scale.loses(span):
            yield LOST.format(scale)
        elif scale.clips(span):
            yield f"Values outside the scale of training, {scale}, are clipped. {SAME_UNITS}"
        elif scale.flattens(span):
            yield f"The scale of training, {scale}, leaves almost no contrast. {SAME_UNITS}"


def _was_narrowed(source: Source) -> bool:
    """Return whether an open image of 8 bits comes from a file of more."""
    file = str(getattr(source, "filename", "")) if isinstance(source, Image.Image) else ""
    return bool(file) and not is_plain(file) and read_picture(file).pixel_range() is not None


def _note(template: str, files: Sequence[str] | Array) -> str:
    """Return a note on some files. A report holds only their count, since a name may be a person's."""
    return quoting(template.format(_some_images(files)), template.format(f"{len(files):,} of the images"))


def _some_images(files: Sequence[str] | Array) -> str:
    """Return a count of files and a few of their names, for a message."""
    names = (os.fsencode(file).decode(errors="backslashreplace") for file in files)
    return f"{len(files):,} of the images: {listing(names, 3)}"
