"""The image formats that are read, and the names of those that are not."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from elsewhere.core.streams import spaced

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
