"""Images as rows: where each one is, and what it shows.

New images that a model does not see as their files hold them.
"""

import math
import os
import struct
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from elsewhere.core.errors import InputError, listing
from elsewhere.core.files import Cache, key_of
from elsewhere.core.phrasing import quoting
from elsewhere.core.progress import bar
from elsewhere.core.types import Array
from elsewhere.data.images import decoding
from elsewhere.data.images.decoding import (
    JPEG_END,
    JPEG_START,
    Source,
    UnreadableError,
    decode,
    in_threads,
    is_plain,
    read_picture,
)
from elsewhere.data.images.scales import Extent, Scale

CHUNK = 256
NO_IMAGE = ""  # the source of a row that has none, as a mixed table allows
SAME_UNITS = "Are all the images in the same units?"
ENTRY = struct.Struct("<q?4d?")


@dataclass(frozen=True, eq=False)
class Images:
    """Images as the rows of a data set.

    Attributes:
        sources: paths, or bytes `[n, channels, height, width]`.
        keys: equal for equal pixels, once these are bytes.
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
        """Return which rows have an image. The others have the key 0."""
        return has_image(self.sources)

    @classmethod
    def of_pixels(cls, pixels: Array) -> Self:
        return cls(pixels, np.array([key_of(f"{row.shape}".encode() + row.tobytes()) for row in pixels]))


def has_image(sources: Array) -> Array:
    """Return which of these paths, open images or arrays of pixels are an image."""
    return np.array([not (isinstance(each, str) and each == NO_IMAGE) for each in sources], bool)


class Scanned(NamedTuple):
    """What the cache keeps of a file. An image of more than 8 bits has an `extent`, and no key yet."""

    key: int
    animated: bool = False
    extent: Extent | None = None

    def packed(self) -> bytes:
        return ENTRY.pack(self.key, self.animated, *(self.extent or [math.nan] * 5))

    @classmethod
    def unpacked(cls, entry: bytes) -> Self:
        key, animated, *extent = ENTRY.unpack(entry)
        return cls(key, animated, None if math.isnan(extent[0]) else Extent(*extent))


def scan(
    files: Sequence[str], *, skip: bool, progress: bool, whole: bool = True
) -> tuple[Images, Array, list[str]]:
    """Decode each file that is new or has changed. Returns the readable ones, their mask, and notes."""
    paths = np.array([file and os.path.abspath(file) for file in files], dtype=object)  # noqa: PTH100
    results = _cached(
        paths, lambda path: _look(path, whole) if path else Scanned(0), (whole,), "Scanning", progress
    )
    faults = [result for result in results if isinstance(result, str)]
    if faults and (not skip or len(faults) == np.count_nonzero(paths)):
        raise unreadable(faults, len(paths))
    readable = np.array([isinstance(result, Scanned) for result in results], dtype=bool)
    paths, found = paths[readable], [result for result in results if isinstance(result, Scanned)]
    images = Images(paths, np.array([each.key for each in found], np.int64))
    notes = [quoting(f"Left out, unreadable: {fault}", "Left out an unreadable image.") for fault in faults]
    if animated := [path for path, each in zip(paths, found, strict=True) if each.animated]:
        notes.append(_note("Only the first frame is read of {}.", animated))
    if extents := {row: each.extent for row, each in enumerate(found) if each.extent}:
        images = _on_one_scale(images, extents, progress)
        notes += _scale_notes(images, extents)
    return images, readable, notes


def _on_one_scale(images: Images, extents: dict[int, Extent], progress: bool) -> Images:
    """Keys are of the scaled pixels, so that no cache of embeddings and no run folder need know the scale."""
    scale, keys, rows = Scale.fitting(list(extents.values())), images.keys.copy(), list(extents)

    def look(path: str) -> Scanned:
        return Scanned(_key(decode(path, scale=scale)))

    results = _cached(images.sources[rows], look, (scale,), "Scaling", progress)
    keys[rows] = [result.key for result in results if isinstance(result, Scanned)]
    return Images(images.sources, keys, replace(scale, beside_bytes=len(rows) < int(images.present.sum())))


def _scale_notes(images: Images, extents: dict[int, Extent]) -> list[str]:
    scale = images.scale
    assert scale
    notes = [f"{len(extents):,} images have more than 8 bits. All are read on one scale, {scale}."]
    if strays := [row for row, each in extents.items() if not scale.holds(each)]:
        notes.append(_note("Values far outside it are clipped in {}.", images.sources[strays]))
    if flat := [row for row, each in extents.items() if scale.flattens(each)]:
        notes.append(_note("It leaves almost no contrast in {}. " + SAME_UNITS, images.sources[flat]))
    elif all(scale.flattens(each._replace(least=each.low, most=each.high)) for each in extents.values()):
        notes.append(
            "It is set by under 2% of each image's pixels, and leaves the rest almost no contrast. "
            "If those are faults or padding, clip them in the files."
        )
    return notes


def _note(template: str, files: Sequence[str] | Array) -> str:
    """Return a note on some files. A report holds only their count, since a name may be a person's."""
    return quoting(template.format(some_images(files)), template.format(f"{len(files):,} of the images"))


def some_images(files: Sequence[str] | Array) -> str:
    """A count and a few names, for a note."""
    names = (os.fsencode(file).decode(errors="backslashreplace") for file in files)
    return f"{len(files):,} of the images: {listing(names, 3)}"


def _cached(
    paths: Array, look: Callable[[str], Scanned | str], how: tuple[object, ...], verb: str, progress: bool
) -> list[Scanned | str]:
    """`look` at each file that is new or has changed, or was not yet looked at in this way (`how`)."""
    cache, stamps = Cache.named("files"), np.array([_stamp(path, how) for path in paths])
    results: dict[int, Scanned | str] = {
        row: Scanned.unpacked(entry) for row, entry in enumerate(cache.get(stamps)) if entry
    }
    new = [row for row in range(len(paths)) if row not in results]
    with bar(f"{verb} {len(new):,} images", progress and len(new) > CHUNK) as tell:
        for start in range(0, len(new), CHUNK):
            rows = new[start : start + CHUNK]
            found = dict(zip(rows, in_threads(look, paths[rows]), strict=True))
            good = {
                row: each.packed() for row, each in found.items() if isinstance(each, Scanned) and stamps[row]
            }
            cache.put(stamps[list(good)], good.values())
            results |= found
            tell((start + CHUNK) / len(new))
    return [results[row] for row in range(len(paths))]


def faults_of(files: Sequence[str]) -> list[str | None]:
    """Return for each file why it cannot be read whole, or None if it can or the row has no image."""
    results = in_threads(lambda file: file != NO_IMAGE and _look(file, whole=True), files)
    return [result if isinstance(result, str) else None for result in results]


def require_whole(sources: Array) -> None:
    """Refuse new files that could be read only in part, as training does: cut off, or of several pages."""
    files = [source for source in sources if isinstance(source, str)]
    doubtful = list(compress(files, in_threads(_may_be_partial, files)))
    if any(faults_of(doubtful)):
        raise unreadable(list(filter(None, faults_of(files))), len(sources))


def _may_be_partial(file: str) -> bool:
    """Return whether a file must be decoded to know that it is whole. Its two ends settle that for most."""
    with suppress(OSError, ValueError), Path(file).open("rb") as opened:
        start, _, end = opened.read(4), opened.seek(-2, os.SEEK_END), opened.read()
        return end != JPEG_END if start.startswith(JPEG_START) else start.startswith(decoding.STARTS)
    return False


def unreadable(faults: Sequence[str], total: int) -> InputError:
    advice = "Replace or remove them"
    if len(faults) < total:
        advice += ", or add --skip-unreadable"
    lines = "".join(f"\n  {fault}" for fault in faults)
    return InputError(f"{len(faults):,} of {total:,} images cannot be read. {advice}.{lines}")


def _stamp(path: str, how: tuple[object, ...]) -> int:
    """Return what the cache knows a file by, or 0 if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib takes no path for the working directory)
    except (OSError, ValueError):
        return 0
    return key_of(
        repr((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns, how, ENTRY.format)).encode()
    )


def _look(path: str, whole: bool) -> Scanned | str:
    """What a file holds, or its fault."""
    try:
        picture = read_picture(path, whole)
    except UnreadableError as error:
        return str(error)
    extent = picture.extent()
    return Scanned(0 if extent else _key(picture.as_rgb(None)), picture.animated, extent)


def _key(image: Image.Image) -> int:
    return key_of(f"{image.size}".encode() + image.tobytes())


NARROWED = "Pillow keeps only 8 bits of 16-bit colour. Give the file's path, not the open image."
LOST = "The scale of training, {}, leaves almost nothing to see. Save the images in training's units."
FULL_WHITE = 65535


def warn_of_misreads(sources: Array, scale: Scale | None) -> None:
    """Give one warning for each kind, with the images that it concerns. `scale` is that of training.

    Raises:
        InputError: where the model would see other pictures. One faint image among many is only warned of.
    """
    names = defaultdict(list)
    found = in_threads(lambda source: list(_misreads(source, scale)), sources)
    for row, (source, messages) in enumerate(zip(sources, found, strict=True), 1):
        for message in messages:
            names[message].append(source if isinstance(source, str) else f"number {row}")
    for message, files in names.items():
        told = f"{message} This concerns {some_images(files)}."
        if message == NARROWED or (message == LOST.format(scale) and 2 * len(files) > len(sources)):
            raise InputError(told)
        warnings.warn(told, stacklevel=2)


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
        extent = picture.extent()
        if extent is None:
            if scale and (scale.black, scale.white) != (0, FULL_WHITE) and _was_narrowed(source):
                yield NARROWED
            elif expects_deep:
                yield only_bytes
        elif scale is None:
            yield "The model has no scale for images of more than 8 bits, so each is scaled on its own."
        elif scale.loses(extent):
            yield LOST.format(scale)
        elif scale.clips(extent):
            yield f"Values outside the scale of training, {scale}, are clipped. {SAME_UNITS}"
        elif scale.flattens(extent):
            yield f"The scale of training, {scale}, leaves almost no contrast. {SAME_UNITS}"


def _was_narrowed(source: Source) -> bool:
    """Whether an open image of 8 bits comes from a file of more."""
    file = str(getattr(source, "filename", "")) if isinstance(source, Image.Image) else ""
    return bool(file) and not is_plain(file) and read_picture(file).extent() is not None
