"""New images that a model does not see as their files hold them."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from PIL import Image

from elsewhere.core.errors import InputError
from elsewhere.core.types import Array
from elsewhere.io.decoding import Source, UnreadableError, in_threads, is_plain, read_picture
from elsewhere.io.images import SAME_UNITS, some_images
from elsewhere.io.scales import Scale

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
