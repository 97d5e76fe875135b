"""Any image as upright RGB bytes."""

import io
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from elsewhere.core.errors import InputError
from elsewhere.core.limits import MOST_PIXELS
from elsewhere.core.types import Array

# HEIC is listed so that a phone's photos are reported as unreadable, and not passed over.
SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff")
SUFFIXES += (".webp", ".avif", ".ppm", ".pgm", ".heic", ".heif")
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
THREADS = 8

Source: TypeAlias = str | Array | Image.Image  # a path, bytes [channels, height, width], or an open image
T = TypeVar("T")
R = TypeVar("R")


class UnreadableError(InputError):
    pass


def decode(source: Source, whole: bool = False) -> Image.Image:
    """Unless it must be `whole`, a JPEG that is cut off ends in grey, as some of the benchmarks' do."""
    if isinstance(source, np.ndarray):
        source = Image.fromarray(source[0] if len(source) == 1 else source.transpose(1, 2, 0))
    if isinstance(source, Image.Image):
        return _as_rgb(ImageOps.exif_transpose(source))
    try:
        content = Path(source).read_bytes()
        content += JPEG_END if content.startswith(JPEG_START) and not whole else b""
        with Image.open(io.BytesIO(content), formats=FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            return _as_rgb(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError:
        raise UnreadableError(f"{source}: past the limit of {MOST_PIXELS:,} pixels. Scale it down") from None
    except UnidentifiedImageError:
        raise UnreadableError(f"{source}: not an image in a known format") from None
    except Exception as error:  # a damaged file can make a decoder raise almost anything
        raise UnreadableError(f"{source}: {getattr(error, 'strerror', None) or error}") from error


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(image, np.float32))
        # Scanners keep 12 bits in 16, and floats may run to 1.
        white = next((top for top in (1, 255, 4095) if values.max() <= top), 65535)
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:  # a drawing is often black ink on nothing
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Pillow lets other threads run while it decodes."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, items))
