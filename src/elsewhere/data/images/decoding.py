"""Any image as upright RGB bytes.

What Pillow misses in a TIFF: deep and signed values, and the images after the first.

What every decoder gives: an image with all the bits of its file.

The image formats that are read, and the names of those that are not.

What Pillow misses in a PNG: the low byte of 16-bit colour, and the pixels beside damaged metadata.
"""

import io
import math
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeAlias, TypeVar

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, IMAGEDESCRIPTION, SAMPLEFORMAT, SAMPLESPERPIXEL, TiffImageFile

from elsewhere.core.errors import InputError
from elsewhere.core.inputs import spaced
from elsewhere.core.limits import MOST_PIXELS
from elsewhere.core.types import Array
from elsewhere.data.images.scales import Extent, Scale

# HEIC is listed so that a phone's photos are reported as unreadable, and not passed over.
SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff")
SUFFIXES += (".webp", ".avif", ".ppm", ".pgm", ".heic", ".heif")
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
UNREAD = {
    "DICOM": (".dcm", ".dicom", ".ima", "dicomdir"),
    "NIfTI": (".nii", ".nii.gz"),
    "Analyze, ENVI or Radiance": (".hdr",),
    "NRRD": (".nrrd", ".nhdr"),
    "MetaImage": (".mha", ".mhd"),
    "MINC": (".mnc",),
    "FreeSurfer MGH": (".mgh", ".mgz"),
    "MRC": (".mrc", ".mrcs"),
    "FITS": (".fits", ".fts", ".fits.gz"),
    "whole-slide": (".svs", ".ndpi", ".mrxs", ".scn"),
    "microscope (CZI, ND2, LIF or LSM)": (".czi", ".nd2", ".lif", ".lsm"),
    "camera raw": (".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
    "HEIC": (".heic", ".heif"),
    "JPEG 2000": (".jp2", ".j2k"),
    "JPEG XL": (".jxl",),
    "OpenEXR": (".exr",),
    "Photoshop": (".psd",),
    "SVG": (".svg",),
    "video": (".mp4", ".mov", ".avi", ".mkv", ".webm"),
}
UNREAD_SUFFIXES = tuple(suffix for suffixes in UNREAD.values() for suffix in suffixes)
CONVERT = "Convert to PNG or TIFF, with one two-dimensional image in each file"
MOST_OPENED = 200


def unread_format(file: str) -> str | None:
    """What a file is, if it is in a known format that is not read. A DICOM file may have any name."""
    for name, suffixes in UNREAD.items():
        if file.lower().endswith(suffixes):
            return f"the {name} format"
    with suppress(OSError, ValueError):
        if Path(file).is_file():
            with Path(file).open("rb") as opened:
                if opened.read(132)[128:] == b"DICM":
                    return "the DICOM format"
    return None


def unread_formats(files: Sequence[str]) -> str:
    """A sentence that names the known formats among some files, or nothing."""
    names = set(map(unread_format, spaced(files, MOST_OPENED)))
    found = " and ".join(sorted(name for name in names if name))
    return f"Files in {found} are not read. {CONVERT}." if found else ""


UPRIGHT = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Picture:
    """An image as its file holds it, before it is scaled and turned.

    Attributes:
        pixels: an image of 8 bits, or else numbers of any type, `[height, width]` or `[height, width, 3]`.
        opacity: bytes `[height, width]` that go with the numbers, if any.
        pages: of a TIFF, or its slices or bands, of which this is the first.
        animated: whether this is the first frame of several.
    """

    pixels: Image.Image | Array
    opacity: Array | None = None
    turn: Image.Transpose | None = None
    pages: int = 1
    animated: bool = False

    @classmethod
    def of_samples(cls, colours: Array, alpha: Array | None = None) -> Self:
        """From `[height, width, 1 or 3]` and `[height, width]`, of any type."""
        colours = colours[..., 0] if colours.shape[2] == 1 else colours
        if colours.dtype == np.uint8:
            return cls(Image.fromarray(colours if alpha is None else np.dstack([colours, alpha])))
        if alpha is not None:
            alpha = Scale(0, 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max).as_bytes(alpha)
        return cls(colours, alpha)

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


def require_pixels(count: int) -> None:
    if count > MOST_PIXELS:
        raise Image.DecompressionBombError


START = b"\x89PNG\r\n\x1a\n"
BIT_DEPTH = 24  # its place in the file
PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", b"acTL", b"fcTL", b"fdAT")


def without_metadata(content: bytes, keep_exif: bool) -> bytes:
    """Only the chunks that make up the pixels. EXIF, which may turn them, is kept if its checksum holds."""
    kept, start = [START], len(START)
    while start < len(content):
        end = start + 12 + int.from_bytes(content[start : start + 4])
        chunk, start = content[start:end], end
        kind, checksum = chunk[4:8], int.from_bytes(chunk[-4:])
        if kind in PIXEL_CHUNKS or (keep_exif and kind == b"eXIf" and zlib.crc32(chunk[4:-4]) == checksum):
            kept.append(chunk)
    return b"".join(kept)


def read_png(content: bytes) -> Picture:
    """With every bit."""
    import imagecodecs

    # libpng would print its complaints about metadata each time a file is read.
    samples = np.atleast_3d(imagecodecs.png_decode(without_metadata(content, keep_exif=False)))
    if samples.shape[2] in (2, 4):
        return Picture.of_samples(samples[..., :-1], samples[..., -1])
    return Picture.of_samples(samples)


STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
ZERO_IS_WHITE, ZERO_IS_BLACK, RGB = range(3)  # a page's PhotometricInterpretation
SIGNED = 2  # its SampleFormat
PREVIEW_OR_MASK = 0b101  # in its NewSubfileType
IMAGE_DEPTH = 32997  # the tag of a page that holds a volume


def is_deep(image: TiffImageFile) -> bool:
    """Whether its grey or RGB values are other than bytes from 0 to 255."""
    tags = image.tag_v2
    is_wide = max(tags.get(BITSPERSAMPLE, [1])) > 8
    return image.mode != "CMYK" and (is_wide or SIGNED in tags.get(SAMPLEFORMAT, []))


def may_hold_more(image: TiffImageFile) -> bool:
    """Whether the first page shows signs of further pages, slices or bands."""
    tags = image.tag_v2
    # ImageJ describes only the first page of a large stack.
    is_stack = "\nimages=" in str(tags.get(IMAGEDESCRIPTION)) or IMAGE_DEPTH in tags
    return image.is_animated or is_stack or _bands(image) > 1


def count_images(image: TiffImageFile, content: bytes) -> int:
    """How many images a file holds, where Pillow reads the first."""
    return max(_bands(image), _count_pages(content)) if may_hold_more(image) else 1


def read_tiff(content: bytes) -> Picture:
    """The first page, with every bit."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        require_pixels(page.imagewidth * page.imagelength * page.imagedepth)
        extras = list(page.extrasamples)
        has_alpha = bool(extras) and extras[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED
        colours = page.samplesperpixel - has_alpha
        meaning = page.tags.valueof("PhotometricInterpretation", ZERO_IS_BLACK)
        if colours not in (1, 3) or meaning not in (ZERO_IS_WHITE, ZERO_IS_BLACK, RGB) or page.imagedepth > 1:
            raise ValueError(f"a TIFF of shape {list(page.shape)} that is neither grey nor RGB. {CONVERT}")
        samples = page.asarray()
        if samples.dtype.kind == "c":
            raise ValueError("a TIFF of complex numbers. Save their magnitudes")
        if meaning == ZERO_IS_WHITE:
            samples = 2**page.bitspersample - 1 - samples if samples.dtype.kind == "u" else -1.0 * samples
        samples = np.moveaxis(samples, page.axes.index("S"), -1) if "S" in page.axes else samples[..., None]
        picture = Picture.of_samples(samples[..., :colours], samples[..., -1] if has_alpha else None)
        turn = UPRIGHT.get(page.tags.valueof("Orientation"))
    return replace(picture, turn=turn, pages=_count_pages(content))


def _bands(image: TiffImageFile) -> int:
    """Of a page that Pillow takes for grey."""
    return int(image.tag_v2.get(SAMPLESPERPIXEL, 1)) if len(image.getbands()) == 1 else 1


def _count_pages(content: bytes) -> int:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        pages = sum(not page.aspage().subfiletype & PREVIEW_OR_MASK for page in file.pages)
        stacked: int = (file.imagej_metadata or {}).get("images", 1)
        return max(pages, stacked, file.pages.first.imagedepth)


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
                return not (is_deep(image) or may_hold_more(image))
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
        if content.startswith(STARTS) and isinstance(error, UnidentifiedImageError):
            return read_tiff(content)  # such as one of doubles, or of floats in colour
        if not content.startswith(START):
            raise
    content = without_metadata(content, keep_exif=True)
    return _of_opened(Image.open(io.BytesIO(content), formats=FORMATS), content, every_bit)


def _of_opened(image: ImageFile, content: bytes, every_bit: bool) -> Picture:
    require_pixels(image.width * image.height)
    if isinstance(image, TiffImageFile):
        # Pillow also misreads some deep grey: large unsigned values, and compressed big-endian ones.
        if every_bit and is_deep(image):
            return read_tiff(content)
        pages = count_images(image, content)
        return replace(_by_pillow(image), pages=pages)
    if every_bit and _is_deep_colour(image, content):
        picture = read_png(content) if image.format == "PNG" else _deep_ppm(image, content)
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
    return image.format == "PNG" and start[BIT_DEPTH] == 16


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
