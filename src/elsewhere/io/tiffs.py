"""What Pillow misses in a TIFF: deep and signed values, and the images after the first."""

import io
from dataclasses import replace

import numpy as np
from PIL.TiffImagePlugin import BITSPERSAMPLE, IMAGEDESCRIPTION, SAMPLEFORMAT, SAMPLESPERPIXEL, TiffImageFile

from elsewhere.io.image_formats import CONVERT
from elsewhere.io.picture import UPRIGHT, Picture, require_pixels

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


def read(content: bytes) -> Picture:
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
