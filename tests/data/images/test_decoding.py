"""Every format and mode gives the picture that a viewer shows, or is refused by name."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
from photos import COLOUR_RAMP, RAMP, picture, save, save_values
from PIL import Image, ImageOps

import elsewhere as ew
from elsewhere.data.images.decoding import decode, read_picture
from elsewhere.data.images.scales import Scale

GRADIENT = np.tile(np.linspace(0, 255, 32).round().astype(np.uint8), (24, 1))
COLOURED = Image.fromarray(np.dstack([GRADIENT, 255 - GRADIENT, GRADIENT // 2]))
GREY = Image.fromarray(GRADIENT).convert("RGB")


def with_chunk(path, kind, body, place, checksum_error=0):
    """Put a chunk of metadata into a PNG, and return the file's name."""
    content, checksum = path.read_bytes(), zlib.crc32(kind + body) ^ checksum_error
    chunk = struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum)
    path.write_bytes(content[:place] + chunk + content[place:])
    return str(path)


@pytest.mark.parametrize(
    ("image", "suffix", "expected"),
    [
        (Image.fromarray(GRADIENT), "png", GREY),
        (COLOURED.quantize(), "gif", COLOURED),
        (COLOURED.convert("RGBA"), "png", COLOURED),
        (COLOURED.convert("CMYK"), "jpg", COLOURED),
        (Image.fromarray(GRADIENT.astype(np.uint16) * 257), "png", GREY),
        (Image.fromarray(GRADIENT.astype(np.uint16) * 16), "tiff", GREY),
        (Image.fromarray(GRADIENT.astype(np.float32) / 255), "tiff", GREY),
        (Image.fromarray(np.dstack([GRADIENT * 0, 255 - GRADIENT])), "png", GREY),
        (Image.fromarray(np.dstack([GRADIENT * 0, 255 - GRADIENT])), "tiff", GREY),
    ],
    ids=["grey", "palette", "rgba", "cmyk", "16-bit", "12-bit", "float", "ink-on-nothing", "ink-in-a-tiff"],
)
def test_every_mode_gives_the_picture_that_a_viewer_shows(image, suffix, expected, tmp_path):
    found = decode(str(save(image, tmp_path / f"x.{suffix}", quality=100)))
    assert np.abs(np.asarray(found, int) - np.asarray(expected)).max() <= 3


def test_exif_turns_a_picture_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    path = save(COLOURED.transpose(Image.Transpose.ROTATE_90), tmp_path / "x.jpg", exif=exif, quality=100)
    assert np.abs(np.asarray(decode(str(path)), int) - np.asarray(COLOURED)).mean() < 3


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_as_pillow_shows_it(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(picture((9, 90, 200), 0), tmp_path / f"a.{suffix}", exif=exif)
    assert np.array_equal(decode(str(path)), ImageOps.exif_transpose(Image.open(path)))


def test_deep_colour_is_turned_upright_and_its_transparency_is_white(tmp_path):
    colour, alpha = (COLOUR_RAMP * 4095).astype(np.uint16), np.where(RAMP < 0.5, 65535, 0).astype(np.uint16)
    planes = np.rot90(colour).transpose(2, 0, 1)
    options = {"photometric": "rgb", "planarconfig": "separate", "extratags": [(274, "H", 1, 6)]}
    hidden = alpha[..., None] == 0
    expected = {
        save_values(tmp_path / "turned.tif", planes, **options): COLOUR_RAMP,
        save_values(tmp_path / "colour.png", np.dstack([colour, alpha])): np.where(hidden, 1, COLOUR_RAMP),
        save_values(tmp_path / "grey.png", np.dstack([colour[..., 0], alpha])): np.where(
            hidden, 1, RAMP[..., None]
        ),
    }
    for file, shown in expected.items():
        assert np.abs(np.asarray(decode(file, scale=Scale(0, 4095))) - 255 * shown).max() <= 1


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
def test_without_a_scale_16_bit_colour_gives_its_high_byte(name, tmp_path):
    dark = (COLOUR_RAMP * 4095).astype(np.uint16)
    assert np.array_equal(decode(save_values(tmp_path / name, dark)), dark >> 8)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (np.uint8, {}),
        (np.uint16, {}),
        (np.float64, {}),
        (np.uint8, {"imagej": True, "truncate": True}),
        (np.uint16, {"imagej": True, "truncate": True}),
        (np.uint8, {"volumetric": True, "tile": (16, 16)}),
    ],
)
def test_a_tiff_of_several_pages_is_refused(kind, options, tmp_path):
    stack = save_values(tmp_path / "stack.tif", np.stack([RAMP * 255] * 5).astype(kind), **options)
    with pytest.raises(ew.InputError, match=r"stack\.tif.* 5 pages"):
        decode(stack)


@pytest.mark.parametrize(
    ("values", "fault"),
    [
        (np.dstack([RAMP] * 6), "neither grey nor RGB"),
        (np.dstack([RAMP * 255] * 2).astype(np.uint8), "neither grey nor RGB"),
        (COLOUR_RAMP.astype(np.complex64), "complex numbers"),
    ],
    ids=["six", "two", "complex"],
)
def test_a_tiff_of_other_bands_is_refused(values, fault, tmp_path):
    file = save_values(tmp_path / "a.tif", values, photometric="minisblack", planarconfig="contig")
    with pytest.raises(ew.InputError, match=fault):
        decode(file, whole=True)


def test_a_preview_is_neither_a_page_nor_a_frame(tmp_path):
    first, second = picture((200, 0, 0), 0), picture((0, 0, 200), 1)
    first.save(tmp_path / "phone.jpg", "MPO", save_all=True, append_images=[second])
    with tifffile.TiffWriter(tmp_path / "pyramid.tif") as file:
        file.write(np.asarray(first))
        file.write(np.asarray(second.reduce(2)), subfiletype=1)
    for name in ("phone.jpg", "pyramid.tif"):
        found = read_picture(str(tmp_path / name), whole=True)
        assert not found.animated
        assert np.asarray(found.pixels)[..., 0].mean() > 150


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (b"eXIf", b"not EXIF at all"),
        (b"eXIf", b"II*\0"),
        (b"tEXt", b"Raw profile type exif\0\nexif\n4\nnot hexadecimal"),
    ],
    ids=["garbage", "cut-off", "as-text"],
)
@pytest.mark.parametrize("place", [33, -12], ids=["before", "after"])
def test_damaged_exif_is_ignored(kind, body, place, tmp_path):
    file = with_chunk(save(COLOURED, tmp_path / "a.png"), kind, body, place)
    assert np.array_equal(decode(file, whole=True), COLOURED)


@pytest.mark.parametrize(
    ("kind", "body", "checksum_error"),
    [(b"tEXt", b"a\0b", 1), (b"zTXt", b"a\0\1unknown compression", 0), (b"pHYs", b"1", 0)],
    ids=["checksum", "compressed", "resolution"],
)
def test_a_png_with_a_damaged_chunk_is_refused_by_name(kind, body, checksum_error, tmp_path):
    file = with_chunk(save(COLOURED, tmp_path / "a.png"), kind, body, 33, checksum_error)
    with pytest.raises(ew.InputError, match=r"a\.png: .*(damaged|chunk)"):
        decode(file)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp", "deep.png", "deep.tif", "deep.ppm"])
def test_a_file_that_is_cut_off_is_refused_by_name(name, tmp_path):
    path, noise = tmp_path / name, picture((120, 120, 120), 0, (90, 90))
    if "deep" in name:
        save_values(path, np.asarray(noise, np.uint16) * 257)
    else:
        save(noise, path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ew.InputError, match=name):
        decode(str(path), whole=True)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_benchmarks_cut_off_jpeg_is_read_as_domainbed_reads_it(mode, tmp_path, monkeypatch):
    path = save(picture((200, 30, 30), 0, (200, 200)).convert(mode), tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[:3000])
    found = np.asarray(decode(str(path)), int)
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    assert np.abs(found - Image.open(path).convert("RGB")).max() <= 1
