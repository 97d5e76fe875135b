"""What Pillow misses in a PNG: the low byte of 16-bit colour, and the pixels beside damaged metadata."""

import zlib

import numpy as np

from elsewhere.io.picture import Picture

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


def read(content: bytes) -> Picture:
    """With every bit."""
    import imagecodecs

    # libpng would print its complaints about metadata each time a file is read.
    samples = np.atleast_3d(imagecodecs.png_decode(without_metadata(content, keep_exif=False)))
    if samples.shape[2] in (2, 4):
        return Picture.of_samples(samples[..., :-1], samples[..., -1])
    return Picture.of_samples(samples)
