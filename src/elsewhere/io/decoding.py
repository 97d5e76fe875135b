"""Any image as upright RGB bytes."""

import io
import math
import struct
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from elsewhere.core.errors import InputError
from elsewhere.core.limits import MOST_PIXELS
from elsewhere.core.types import Array
from elsewhere.io import pngs, tiffs
from elsewhere.io.image_formats import CONVERT, FORMATS, unread_format
from elsewhere.io.picture import UPRIGHT, Picture, require_pixels
from elsewhere.io.scales import Scale

JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
THREADS = 8

Source: TypeAlias = str | Array | Image.Image  # a path, bytes [channels, height, width], or an open image
T = TypeVar("T")
R = TypeVar("R")


class UnreadableError(InputError):
    pass


def decode(source: Source, whole: bool = False, scale: Scale | None = None) -> Image.Image:
    """The image that a network is shown. See `read_picture` for `whole`.

    `scale` is for images of more than 8 bits. Without one, they are read as the models of format 1 expect:
    grey by a guess for each image, and 16-bit colour by its high byte.
    """
    return read_picture(source, whole, every_bit=scale is not None).as_rgb(scale)


def read_picture(source: Source, whole: bool = False, every_bit: bool = True) -> Picture:
    """Decode a file's first image.

    Unless the file must be read `whole`, a TIFF may have further pages, and a JPEG that is cut off ends in
    grey, as some of the benchmarks' do.
    """
    if isinstance(source, np.ndarray):
        source = Image.fromarray(source[0] if len(source) == 1 else source.transpose(1, 2, 0))
    if isinstance(source, Image.Image):
        return _by_pillow(source)
    with _naming_faults(source):
        content = Path(source).read_bytes()
        content += JPEG_END if content.startswith(JPEG_START) and not whole else b""
        picture = _of_content(content, every_bit)
        if whole and _lacks_its_end(content):
            raise ValueError("it is cut off")
    if whole and picture.pages > 1:
        raise UnreadableError(
            f"{source}: a TIFF of {picture.pages:,} pages or bands. Save each as its own file"
        )
    return picture


def is_plain(file: str) -> bool:
    """Whether a file's header shows one image of 8 bits, which is far quicker than decoding it."""
    with suppress(Exception), Path(file).open("rb") as opened:
        start = opened.read(32)
        with Image.open(opened, formats=FORMATS) as image:
            if isinstance(image, TiffImageFile):
                return not (tiffs.is_deep(image) or tiffs.may_hold_more(image))
            return not (_is_deep_grey(image) or _is_deep_colour(image, start) or _has_frames(image))
    return False


def _lacks_its_end(content: bytes) -> bool:
    """Return whether a JPEG has no end mark after its pixels begin.

    Pillow misses that where the rest is zeros, or where a program has set `LOAD_TRUNCATED_IMAGES`.
    """
    if not content.startswith(JPEG_START):
        return False
    with Image.open(stream := io.BytesIO(content), formats=FORMATS):  # which reads up to the pixels
        return content.find(JPEG_END, stream.tell()) < 0


@contextmanager
def _naming_faults(file: str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise UnreadableError(f"{file}: past the limit of {MOST_PIXELS:,} pixels. Scale it down") from None
    except UnidentifiedImageError:
        if name := unread_format(file):
            raise UnreadableError(f"{file}: {name} is not read. {CONVERT}") from None
        raise UnreadableError(f"{file}: not an image in a known format") from None
    except Exception as error:  # a damaged file can make a decoder raise almost anything
        raise UnreadableError(f"{file}: {getattr(error, 'strerror', None) or error}") from error


def _of_content(content: bytes, every_bit: bool) -> Picture:
    try:
        return _of_opened(Image.open(io.BytesIO(content), formats=FORMATS), content, every_bit)
    except (OSError, SyntaxError, ValueError, struct.error) as error:
        if content.startswith(tiffs.STARTS) and isinstance(error, UnidentifiedImageError):
            return tiffs.read(content)  # such as one of doubles, or of floats in colour
        if not content.startswith(pngs.START):
            raise
    content = pngs.without_metadata(content, keep_exif=True)
    return _of_opened(Image.open(io.BytesIO(content), formats=FORMATS), content, every_bit)


def _of_opened(image: ImageFile, content: bytes, every_bit: bool) -> Picture:
    require_pixels(image.width * image.height)
    if isinstance(image, TiffImageFile):
        # Pillow also misreads some deep grey: large unsigned values, and compressed big-endian ones.
        if every_bit and tiffs.is_deep(image):
            return tiffs.read(content)
        pages = tiffs.count_images(image, content)
        return replace(_by_pillow(image), pages=pages)
    if every_bit and _is_deep_colour(image, content):
        picture = pngs.read(content) if image.format == "PNG" else _deep_ppm(image, content)
        return replace(picture, turn=_turn(image), animated=_has_frames(image))
    return replace(_by_pillow(image), animated=_has_frames(image))


def _by_pillow(image: Image.Image) -> Picture:
    image.load()
    return Picture(np.asarray(image) if _is_deep_grey(image) else image, turn=_turn(image))


def _deep_ppm(image: ImageFile, content: bytes) -> Picture:
    """With the header's white at 65,535, as Pillow reads the grey kind."""
    shape = image.height, image.width, 3
    samples = np.frombuffer(content, ">u2", math.prod(shape), image.tile[0].offset).reshape(shape)
    return Picture((samples * (65535 / _ppm_white(image))).round().astype(np.uint32))


def _ppm_white(image: ImageFile) -> int:
    codec, _, _, arguments = image.tile[0]
    return int(arguments[-1]) if codec == "ppm" and isinstance(arguments, tuple) else 255


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_deep_colour(image: ImageFile, start: bytes) -> bool:
    """Whether Pillow would keep only the high byte of each value."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return False
    if image.format == "PPM":
        return image.mode == "RGB" and _ppm_white(image) > 255
    return image.format == "PNG" and start[pngs.BIT_DEPTH] == 16


def _turn(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # a viewer too shows an image with damaged EXIF as it is stored
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _has_frames(image: Image.Image) -> bool:
    """A camera's JPEG may hold a preview or a depth map too, which does not count."""
    with suppress(Exception):  # damage after the first frame
        return image.format != "MPO" and bool(getattr(image, "is_animated", False))
    return True


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Pillow lets other threads run while it decodes."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, items))
