"""Any image as upright RGB bytes."""

import io
import struct
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from elsewhere.core.errors import InputError
from elsewhere.core.limits import MOST_PIXELS
from elsewhere.core.types import Array
from elsewhere.io.image_formats import CONVERT, FORMATS, unread_format
from elsewhere.io.scales import Extent, Scale

JPEG_START, JPEG_END, PNG_START = b"\xff\xd8", b"\xff\xd9", b"\x89PNG"
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
ZERO_IS_WHITE, ZERO_IS_BLACK, RGB = range(3)  # a TIFF page's PhotometricInterpretation
PREVIEW_OR_MASK = 0b101  # in a TIFF page's NewSubfileType
UPRIGHT = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
THREADS = 8

Source: TypeAlias = str | Array | Image.Image  # a path, bytes [channels, height, width], or an open image
T = TypeVar("T")
R = TypeVar("R")


class UnreadableError(InputError):
    pass


@dataclass(frozen=True)
class Picture:
    """An image as its file holds it, before it is scaled and turned.

    Attributes:
        pixels: an image of 8 bits, or else floats `[height, width]` or `[height, width, 3]`.
        opacity: bytes `[height, width]` that go with the floats, if any.
        pages: of a TIFF, of which this is the first.
        animated: whether this is the first frame of several.
    """

    pixels: Image.Image | Array
    opacity: Array | None = None
    turn: Image.Transpose | None = None
    pages: int = 1
    animated: bool = False

    def extent(self) -> Extent | None:
        """The range of its values, if it has more than 8 bits."""
        return None if isinstance(self.pixels, Image.Image) else Extent.of(self.pixels)

    def as_rgb(self, scale: Scale | None) -> Image.Image:
        image = self.pixels
        if not isinstance(image, Image.Image):
            image = Image.fromarray((scale or Scale.guessed(image)).as_bytes(image))
        if self.opacity is not None:
            image.putalpha(Image.fromarray(self.opacity))
        if image.has_transparency_data:  # a drawing is often black ink on nothing
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("RGB")
        return image if self.turn is None else image.transpose(self.turn)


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
    if whole and picture.pages > 1:
        raise UnreadableError(f"{source}: a TIFF of {picture.pages:,} pages. Save each page as its own file")
    return picture


def is_plain(file: str) -> bool:
    """Whether a file's header shows one image of 8 bits, which is far quicker than decoding it."""
    with suppress(Exception), Path(file).open("rb") as opened:
        start = opened.read(32)
        with Image.open(opened, formats=FORMATS) as image:
            return not (_is_deep_grey(image) or _is_deep_colour(image, start) or _has_frames(image))
    return False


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
        image = Image.open(io.BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        if content.startswith(TIFF_STARTS):  # such as one of doubles, or of floats in colour
            return _by_tifffile(content)
        if content.startswith(PNG_START):  # such as one whose metadata fails its checksum
            return _by_libpng(content)
        raise
    _require_pixels(image.width * image.height)
    if image.format == "TIFF":
        # Pillow also misreads some deep grey: large unsigned values, and compressed big-endian ones.
        if every_bit and (_is_deep_grey(image) or _is_deep_colour(image, content)):
            return _by_tifffile(content)
        pages = _count_pages(content) if _has_frames(image) else 1
        return replace(_by_pillow(image), pages=pages)
    if every_bit and _is_deep_colour(image, content):
        return replace(_by_libpng(content), turn=_turn(image), animated=_has_frames(image))
    return replace(_by_pillow(image), animated=_has_frames(image))


def _by_pillow(image: Image.Image) -> Picture:
    image.load()
    return Picture(np.asarray(image, np.float32) if _is_deep_grey(image) else image, turn=_turn(image))


def _by_libpng(content: bytes) -> Picture:
    import imagecodecs

    width, height = struct.unpack_from(">II", content, 16)
    _require_pixels(width * height)
    samples = np.atleast_3d(imagecodecs.png_decode(content))
    if samples.shape[2] in (2, 4):
        return _of_samples(samples[..., :-1], samples[..., -1])
    return _of_samples(samples, None)


def _by_tifffile(content: bytes) -> Picture:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        _require_pixels(page.imagewidth * page.imagelength * page.imagedepth)
        extras = list(page.extrasamples)
        has_alpha = bool(extras) and extras[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED
        colours = page.samplesperpixel - has_alpha
        meaning = page.tags.valueof("PhotometricInterpretation", ZERO_IS_BLACK)
        if colours not in (1, 3) or meaning not in (ZERO_IS_WHITE, ZERO_IS_BLACK, RGB) or page.imagedepth > 1:
            raise ValueError(f"a TIFF of shape {list(page.shape)} that is neither grey nor RGB. {CONVERT}")
        samples = page.asarray()
        if meaning == ZERO_IS_WHITE:
            samples = 2**page.bitspersample - 1 - samples if samples.dtype.kind == "u" else -samples
        samples = np.moveaxis(samples, page.axes.index("S"), -1) if "S" in page.axes else samples[..., None]
        picture = _of_samples(samples[..., :colours], samples[..., -1] if has_alpha else None)
        turn = UPRIGHT.get(page.tags.valueof("Orientation"))
    return replace(picture, turn=turn, pages=_count_pages(content))


def _of_samples(colours: Array, alpha: Array | None) -> Picture:
    """From `[height, width, 1 or 3]`, of any type."""
    colours = colours[..., 0] if colours.shape[2] == 1 else colours
    if colours.dtype == np.uint8:
        return Picture(Image.fromarray(colours if alpha is None else np.dstack([colours, alpha])))
    if alpha is not None:
        alpha = Scale(0, 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max).as_bytes(alpha)
    return Picture(colours.astype(np.float32), alpha)


def _count_pages(content: bytes) -> int:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        return sum(not page.aspage().subfiletype & PREVIEW_OR_MASK for page in file.pages)


def _turn(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # a viewer too shows an image with damaged EXIF as it is stored
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_deep_colour(image: Image.Image, start: bytes) -> bool:
    """Whether Pillow would keep only the high byte of each value."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return 16 in image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ())
    return image.format == "PNG" and start[24] == 16  # the header's bit depth


def _has_frames(image: Image.Image) -> bool:
    """A camera's JPEG may hold a preview or a depth map too, which does not count."""
    with suppress(Exception):  # damage after the first frame
        return image.format != "MPO" and bool(getattr(image, "is_animated", False))
    return True


def _require_pixels(count: int) -> None:
    if count > MOST_PIXELS:
        raise Image.DecompressionBombError


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Pillow lets other threads run while it decodes."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, items))
