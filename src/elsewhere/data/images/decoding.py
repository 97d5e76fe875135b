"""Decodes image files into upright RGB, and names the formats that are not read.

The file's header decides the decoder. Pillow reads nearly everything, but would lose bits of some images:

    tifffile      grey or RGB TIFFs that hold anything but plain bytes
    imagecodecs   16-bit colour PNGs, and the cut-off JPEGs that a benchmark may have
    NumPy         16-bit colour PPMs

A file that its decoder cannot read is refused by name.
"""

import io
import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeAlias, TypeVar

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from elsewhere.core.errors import InputError
from elsewhere.core.inputs import spaced
from elsewhere.core.limits import MOST_PIXELS
from elsewhere.core.types import Array
from elsewhere.data.images.scales import PixelRange, Scale

if TYPE_CHECKING:
    from tifffile import TiffPage

Source: TypeAlias = str | Array | Image.Image  # a path, bytes [channels, height, width], or an open image
Item = TypeVar("Item")
Result = TypeVar("Result")

# HEIC is listed so that a phone's photos are reported as unreadable, and not passed over.
SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff")
SUFFIXES += (".webp", ".avif", ".ppm", ".pgm", ".heic", ".heif")
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
UNREAD = {  # formats that are refused by name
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
MOST_OPENED = 200  # files, to name the formats in a folder
THREADS = 8

JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
PNG_BIT_DEPTH = 24  # its place in the file
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
ZERO_IS_WHITE, ZERO_IS_BLACK, RGB, CMYK = 0, 1, 2, 5  # a TIFF's PhotometricInterpretation
PREVIEW_OR_MASK = 0b101  # in a TIFF's NewSubfileType
UPRIGHT = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableError(InputError):
    """An image file cannot be decoded. The message names the file and the cause."""


@dataclass(frozen=True)
class Picture:
    """An image with all the bits of its file, before it is scaled and turned upright.

    Attributes:
        pixels: an image of 8 bits, or else numbers of any type, `[height, width]` or `[height, width, 3]`.
        opacity: bytes `[height, width]` that go with the numbers, if they have an alpha channel.
        turn: what turns the image upright.
        animated: whether this is the first frame of several.
    """

    pixels: Image.Image | Array
    opacity: Array | None = None
    turn: Image.Transpose | None = None
    animated: bool = False

    @classmethod
    def of_samples(cls, samples: Array, has_alpha: bool) -> Self:
        """Return the picture in `[height, width, channels]`: grey or RGB, and then any alpha."""
        colours = samples[..., 0] if samples.shape[2] <= 2 else samples[..., :3]
        if samples.dtype == np.uint8:
            return cls(Image.fromarray(samples if has_alpha else colours))
        if not has_alpha:
            return cls(colours)
        opaque = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
        return cls(colours, Scale(0, opaque).as_bytes(samples[..., -1]))

    def pixel_range(self) -> PixelRange | None:
        """Return the range of the values, or None for an image of 8 bits."""
        return None if isinstance(self.pixels, Image.Image) else PixelRange.of(self.pixels)

    def as_rgb(self, scale: Scale | None) -> Image.Image:
        """Return the upright RGB image on a white ground.

        Args:
            scale: turns more than 8 bits into bytes. A model that has none takes the high byte of 16-bit
                colour, and guesses a scale for each other image.
        """
        image = self.pixels
        if not isinstance(image, Image.Image):
            if scale is None and image.dtype == np.uint16 and (image.ndim == 3 or self.opacity is not None):
                image = Image.fromarray((image >> 8).astype(np.uint8))
            else:
                image = Image.fromarray((scale or Scale.guessed(image)).as_bytes(image))
        if self.opacity is not None:
            image.putalpha(Image.fromarray(self.opacity))
        if image.has_transparency_data:  # a drawing is often black ink on nothing
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("RGB")
        return image if self.turn is None else image.transpose(self.turn)


def decode(source: Source, whole: bool = False, scale: Scale | None = None) -> Image.Image:
    """Return the RGB image that a network is shown. See `read_picture` and `Picture.as_rgb`."""
    return read_picture(source, whole).as_rgb(scale)


def read_picture(source: Source, whole: bool = False) -> Picture:
    """Decode an image with all its bits.

    Args:
        whole: refuse a JPEG that is cut off. Otherwise it ends in grey, as DomainBed reads it.

    Raises:
        UnreadableError: if the file is missing, damaged, too large, or not one image in a known format.
    """
    if isinstance(source, np.ndarray):
        source = Image.fromarray(source[0] if len(source) == 1 else source.transpose(1, 2, 0))
    if isinstance(source, Image.Image):
        return _by_pillow(source)
    try:
        content = Path(source).read_bytes()
        return _read_tiff(content) if content.startswith(TIFF_STARTS) else _read_other(content, whole)
    except Exception as error:  # a damaged file can make a decoder raise almost anything
        raise UnreadableError(f"{source}: {_cause(error, source)}") from error


def is_plain(file: str) -> bool:
    """Return whether a file's header proves that it is one image of 8 bits. A TIFF's does not."""
    with suppress(Exception), Path(file).open("rb") as opened:
        start = opened.read(PNG_BIT_DEPTH + 1)
        with Image.open(opened, formats=FORMATS) as image:
            is_deep = _is_deep_grey(image) or _is_deep_colour(image, start)
            return not (image.format == "TIFF" or is_deep or _has_frames(image))
    return False


def may_be_partial(file: str) -> bool:
    """Return whether a file may be a cut-off JPEG or a TIFF of several pages, judging by its two ends."""
    with suppress(OSError, ValueError), Path(file).open("rb") as opened:
        start = opened.read(4)
        opened.seek(-len(JPEG_END), os.SEEK_END)
        return opened.read() != JPEG_END if start.startswith(JPEG_START) else start in TIFF_STARTS
    return False


def unread_format(file: str) -> str | None:
    """Return a phrase such as "the DICOM format" if a file is in a known format that is not read."""
    for name, suffixes in UNREAD.items():
        if file.lower().endswith(suffixes):
            return f"the {name} format"
    with suppress(OSError, ValueError):  # a DICOM file may have any name
        if Path(file).is_file():
            with Path(file).open("rb") as opened:
                if opened.read(132)[128:] == b"DICM":
                    return "the DICOM format"
    return None


def unread_formats(files: Sequence[str]) -> str:
    """Return a sentence that names the formats among some files that are not read, or "" if none is."""
    names = set(map(unread_format, spaced(files, MOST_OPENED)))
    found = " and ".join(sorted(name for name in names if name))
    return f"Files in {found} are not read. {CONVERT}." if found else ""


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `work` of each item, computed in threads. The decoders release Python's lock."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, items))


def _cause(error: Exception, file: str) -> str:
    """Return in words why a file could not be read."""
    if isinstance(error, Image.DecompressionBombError):
        return f"past the limit of {MOST_PIXELS:,} pixels. Scale it down"
    if isinstance(error, UnidentifiedImageError):
        name = unread_format(file)
        return f"{name} is not read. {CONVERT}" if name else "damaged, or not an image in a known format"
    return str(getattr(error, "strerror", None) or error)


def _require_few_pixels(count: int) -> None:
    if count > MOST_PIXELS:
        raise Image.DecompressionBombError


def _read_other(content: bytes, whole: bool) -> Picture:
    """Decode a file in any format but TIFF."""
    import imagecodecs

    image = Image.open(stream := io.BytesIO(content), formats=FORMATS)  # which reads up to the pixels
    _require_few_pixels(image.width * image.height)
    # Pillow overlooks a missing end if zeros follow, or if a program has set `LOAD_TRUNCATED_IMAGES`.
    if content.startswith(JPEG_START) and content.find(JPEG_END, stream.tell()) < 0:
        if whole or image.mode == "CMYK":
            raise ValueError("it is cut off")
        picture = Picture(Image.fromarray(imagecodecs.jpeg8_decode(content)))
    elif not _is_deep_colour(image, content):
        picture = _by_pillow(image)
    elif image.format == "PNG":
        samples = imagecodecs.png_decode(content)
        picture = Picture.of_samples(samples, has_alpha=samples.shape[2] != 3)
    else:
        shape = image.height, image.width, 3
        samples = np.frombuffer(content, ">u2", math.prod(shape), image.tile[0].offset).reshape(shape)
        # The header's white becomes 65,535, as Pillow reads a grey PPM.
        picture = Picture((samples * (65535 / _ppm_white(image))).round().clip(0, 65535).astype(np.uint16))
    return replace(picture, turn=_turn(image), animated=_has_frames(image))


def _read_tiff(content: bytes) -> Picture:
    """Decode a TIFF of one image. Its previews and masks do not count as further pages."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        _require_few_pixels(page.imagewidth * page.imagelength)
        pages = sum(not each.aspage().subfiletype & PREVIEW_OR_MASK for each in file.pages)
        # ImageJ describes only the first page of a large stack.
        if (count := max(pages, page.imagedepth, (file.imagej_metadata or {}).get("images", 1))) > 1:
            raise ValueError(f"a TIFF of {count:,} pages. Save each as its own file")
        meaning = page.tags.valueof("PhotometricInterpretation", ZERO_IS_BLACK)
        is_deep = page.bitspersample > 8 or page.sampleformat == tifffile.SAMPLEFORMAT.INT
        has_bands = meaning in (ZERO_IS_WHITE, ZERO_IS_BLACK) and page.samplesperpixel > 1
        if has_bands or (is_deep and meaning != CMYK):
            return _by_tifffile(page, meaning)
    return _by_pillow(Image.open(io.BytesIO(content), formats=FORMATS))


def _by_tifffile(page: "TiffPage", meaning: int) -> Picture:
    has_alpha = any(page.extrasamples[-1:])  # 0 marks an extra sample that is not alpha
    if page.samplesperpixel - has_alpha not in (1, 3) or meaning not in (ZERO_IS_WHITE, ZERO_IS_BLACK, RGB):
        raise ValueError(f"a TIFF of shape {list(page.shape)} that is neither grey nor RGB. {CONVERT}")
    samples = page.asarray()
    if samples.dtype.kind == "c":
        raise ValueError("a TIFF of complex numbers. Save their magnitudes")
    if meaning == ZERO_IS_WHITE:
        samples = 2**page.bitspersample - 1 - samples if samples.dtype.kind == "u" else -1.0 * samples
    samples = np.moveaxis(samples, page.axes.index("S"), -1) if "S" in page.axes else samples[..., None]
    return replace(Picture.of_samples(samples, has_alpha), turn=UPRIGHT.get(page.tags.valueof("Orientation")))


def _by_pillow(image: Image.Image) -> Picture:
    image.load()
    return Picture(np.asarray(image) if _is_deep_grey(image) else image, turn=_turn(image))


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_deep_colour(image: ImageFile, start: bytes) -> bool:
    """Return whether Pillow would keep only 8 bits of a PNG's or PPM's 16, given the start of the file."""
    if image.format == "PPM":
        return image.mode == "RGB" and _ppm_white(image) > 255
    return image.format == "PNG" and image.mode in ("RGB", "RGBA", "LA") and start[PNG_BIT_DEPTH] == 16


def _ppm_white(image: ImageFile) -> int:
    codec, _, _, arguments = image.tile[0]
    return int(arguments[-1]) if codec == "ppm" and isinstance(arguments, tuple) else 255


def _turn(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # a viewer, too, shows an image with damaged EXIF as it is stored
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _has_frames(image: Image.Image) -> bool:
    """Return whether an image is animated. The preview or depth map in a camera's JPEG does not count."""
    with suppress(Exception):  # damage after the first frame
        return image.format != "MPO" and bool(getattr(image, "is_animated", False))
    return True
