"""Images of more than 8 bits, of several pages, or with damaged metadata."""

import json
import struct
import warnings
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from photos import photo_folder, picture, save, save_timm
from PIL import Image, ImageOps
from problems import QUICK, plan_of

import elsewhere as ew
from elsewhere.core.files import key_of
from elsewhere.data.images.decoding import decode
from elsewhere.data.images.scales import Scale
from elsewhere.data.images.scanning import scan
from elsewhere.features.backbones.embedder import Embedder
from elsewhere.features.backbones.framing import Framing

RAMP = np.linspace(0, 1, 24 * 32).reshape(24, 32)
COLOUR = np.dstack([RAMP, 1 - RAMP, RAMP / 2])
SMALL = QUICK | {"encoder": "compact-cnn", "image_size": 8, "trials": 1, "selection": "training-domain"}


def write(path, values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        path.write_bytes(imagecodecs.png_encode(values))
    elif path.suffix == ".ppm":
        path.write_bytes(b"P6 %d %d 65535\n" % values.shape[1::-1] + values.astype(">u2").tobytes())
    else:
        tifffile.imwrite(path, values, **options)
    return str(path)


def as_read(files):
    """The bytes that a model would be shown, the scale, and the notes."""
    images, _, notes = scan(files, skip=False, progress=False)
    pixels = [np.asarray(decode(file, scale=images.scale), int) for file in files]
    return pixels, images.scale, " ".join(notes)


def dim_and_bright(root, dim=3000, bright=48_000, times=1):
    """Scaled by its own brightest pixel, an image of one class would look like one of the other."""
    rng = np.random.default_rng(0)
    for site in "abc":
        for label, level in {"dim": dim, "bright": bright}.items():
            for n in range(8):
                values = (level * rng.uniform(0.5, 1, (16, 16))).astype(np.uint16)
                write(root / site / label / f"{n}.tif", values * times)
    return root


@pytest.mark.parametrize(
    ("values", "name", "options"),
    [
        ((RAMP * 1.02).astype(np.float32), "just-over-1.tif", {}),
        (RAMP * 3e-6, "doubles.tif", {}),
        (RAMP + 1e9, "doubles-far-from-0.tif", {}),
        ((RAMP * 255 - 128).round().astype(np.int8), "signed-bytes.tif", {}),
        ((COLOUR * 4095).astype(np.uint16), "colour.ppm", {}),
        ((RAMP * 5000).astype(np.uint16), "just-over-12-bits.png", {}),
        ((RAMP * 3000 - 1000).astype(np.int16), "ct.tif", {}),
        ((RAMP * 3000 - 1000).astype(np.int16), "big-endian.tif", {"byteorder": ">", "compression": "zlib"}),
        ((RAMP * 2000 + 29_000).astype(np.uint16), "thermal.png", {}),
        ((RAMP * 4e9).astype(np.uint32), "counts.tif", {}),
        (((1 - RAMP) * 65535).astype(np.uint16), "negative.tif", {"photometric": "miniswhite"}),
        ((COLOUR * 4095).astype(np.uint16), "colour.png", {}),
        ((COLOUR * 4095).astype(np.uint16), "colour.tif", {"compression": "lzw"}),
        (COLOUR.astype(np.float32), "float-colour.tif", {"photometric": "rgb"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_level_of_a_deep_image_is_kept(values, name, options, tmp_path):
    (pixels,), _, notes = as_read([write(tmp_path / name, values, **options)])
    assert np.abs(pixels - 255 * (COLOUR if values.ndim == 3 else RAMP[..., None])).max() <= 1
    assert "All are read on one scale" in notes


def test_deep_colour_is_turned_upright_and_its_transparency_is_white(tmp_path):
    colour, alpha = (COLOUR * 4095).astype(np.uint16), np.where(RAMP < 0.5, 65535, 0).astype(np.uint16)
    planes = np.rot90(colour).transpose(2, 0, 1)
    options = {"photometric": "rgb", "planarconfig": "separate", "extratags": [(274, "H", 1, 6)]}
    files = [
        write(tmp_path / "turned.tif", planes, **options),
        write(tmp_path / "colour.png", np.dstack([colour, alpha])),
        write(tmp_path / "grey.png", np.dstack([colour[..., 0], alpha])),
    ]
    hidden = alpha[..., None] == 0
    expected = [COLOUR, np.where(hidden, 1, COLOUR), np.where(hidden, 1, RAMP[..., None])]
    for pixels, right in zip(as_read(files)[0], expected, strict=True):
        assert np.abs(pixels - 255 * right).max() <= 1


def test_a_hot_pixel_and_missing_ones_do_not_set_the_scale(tmp_path):
    stack = np.stack([RAMP] * 12).astype(np.float32)
    stack[0, 5, 5], stack[1, :9], stack[2, :9], stack[3, :9] = 5000, np.nan, -9999, np.finfo(np.float32).min
    pixels, scale, notes = as_read([write(tmp_path / f"{n}.tif", values) for n, values in enumerate(stack)])
    assert scale == Scale(0, 1)
    assert (pixels[0][5, 5, 0], np.max(np.array(pixels[1:4])[:, :9])) == (255, 0)
    assert f"clipped in 1 of the images: {tmp_path / '0.tif'}" in notes


def test_images_in_other_units_are_named(tmp_path):
    files = [write(tmp_path / "floats.tif", RAMP), write(tmp_path / "counts.tif", RAMP * 4000)]
    assert f"almost no contrast in 1 of the images: {files[0]}" in as_read(files)[2]


def test_a_few_images_in_other_units_do_not_blacken_the_rest(tmp_path):
    files = [write(tmp_path / f"{n}.tif", RAMP * (4000 if n == 0 else 1)) for n in range(20)]
    _, scale, notes = as_read(files)
    assert scale == Scale(0, 1)
    assert f"clipped in 1 of the images: {files[0]}" in notes


def test_a_scale_set_by_a_hot_pixel_in_every_image_is_questioned(tmp_path):
    assert (
        "under 2% of each image's pixels"
        in as_read([write(tmp_path / "a.tif", np.where(RAMP < 1, RAMP, 9000))])[2]
    )


def test_floats_have_their_own_scale_only_if_they_are_in_other_units(tmp_path):
    counts = write(tmp_path / "counts.png", (RAMP * 4095).astype(np.uint16))
    pixels, scale, _ = as_read([counts, write(tmp_path / "shares.tif", RAMP)])
    assert np.abs(np.array(pixels) - 255 * RAMP[..., None]).max() <= 1
    stored = json.loads(json.dumps(Embedder(Framing(8, 8), scale=scale).dump()[0]))
    assert Embedder.restore(stored, None).scale == scale
    assert as_read([counts, write(tmp_path / "dim.tif", RAMP * 200)])[1] == Scale(0, 4095)


@pytest.mark.parametrize("beside_bytes", [False, True])
def test_8_bits_are_questioned_by_a_model_that_saw_only_ct(beside_bytes, tmp_path):
    root, photo = dim_and_bright(tmp_path / "scans"), save(picture((9, 90, 200), 0), tmp_path / "a.png")
    write(root / "a/dim/air.tif", (RAMP * 3000 - 1000).astype(np.int16))
    if beside_bytes:
        save(picture((9, 9, 9), 0), root / "a/dim/photo.png")
    model = ew.fit(root, "constant", **SMALL)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(photo)
    assert any("trained on deeper images alone" in str(each.message) for each in caught) != beside_bytes


def test_an_exported_model_tells_its_scale(tmp_path):
    pytest.importorskip("onnxscript")
    about = ew.fit(dim_and_bright(tmp_path / "scans"), "linear", **SMALL).export(tmp_path / "model.onnx")
    assert "first map 0 to 0 and 65535 to 255" in about["inputs"]["pixels"]


def test_images_on_a_usual_scale_keep_the_keys_that_caches_know_them_by(tmp_path):
    deep = (RAMP * 3000).astype(np.uint16)
    shown = [picture((9, 90, 200), 0), Image.fromarray((deep * (255 / 4095)).round().astype(np.uint8))]
    files = [str(save(shown[0], tmp_path / "plain.png")), write(tmp_path / "deep.png", deep)]
    keys = [key_of(f"{image.size}".encode() + image.convert("RGB").tobytes()) for image in shown]
    assert scan(files, skip=False, progress=False)[0].keys.tolist() == keys


def test_the_scale_is_stored_and_holds_for_an_image_on_its_own(tmp_path):
    root = dim_and_bright(tmp_path / "scans")
    ew.fit(root, "linear", out=tmp_path / "model", **SMALL)
    model = ew.load(tmp_path / "model")
    with warnings.catch_warnings(action="error"):
        assert model.evaluate(root, metric="accuracy")["accuracy"].tolist() == [1, 1, 1]
        assert model.predict(root / "a/dim/0.tif").tolist() == ["dim"]
        assert model.predict([Image.open(root / "a/dim/0.tif")]).tolist() == ["dim"]
    with pytest.warns(UserWarning, match=r"outside the scale of training.*ct\.tif"):
        model.predict(write(tmp_path / "ct.tif", RAMP * 90_000 - 20_000))
    for values in (RAMP, RAMP * 1e6):
        with pytest.raises(ew.InputError, match=r"training's units.*other\.tif"):
            model.predict(write(tmp_path / "other.tif", values))
    with pytest.warns(UserWarning, match=r"almost nothing to see.*other\.tif"):
        model.predict([tmp_path / "other.tif", root / "a/dim/0.tif"])


def test_an_open_image_that_has_lost_bits_which_the_scale_needs_is_refused(tmp_path):
    root = photo_folder(tmp_path / "photos", each=4)
    deep = write(root / "a/lime/deep.png", (COLOUR * 4095).astype(np.uint16))
    with pytest.raises(ew.InputError, match="Pillow keeps only 8 bits"):
        ew.fit(root, "constant", **SMALL).predict([Image.open(deep)])


@pytest.mark.filterwarnings("ignore:The scale of training")
@pytest.mark.parametrize("finetune", ["none", "last", "all"])
def test_training_and_predicting_see_the_same_whatever_was_cached_on_another_scale(finetune, tmp_path):
    root, resnet = dim_and_bright(tmp_path / "scans"), save_timm(tmp_path / "resnet", "test_resnet")
    for brightest in (48_000, 200_000):
        write(root / "a/bright/last.tif", RAMP * brightest)
        plan = plan_of(ew.read(root), "erm", encoder=resnet, finetune=finetune)
        (cached,) = plan.splitter.embed().values()
        assert cached[:] == pytest.approx(plan.encoding.embedder.uncached(plan.data.x.sources)[:], abs=1e-2)
    if finetune == "all":
        varied = cached.augment(plan.data.x.sources, np.random.default_rng(0))
        assert varied[plan.data.y == plan.data.target.classes.index("dim")].max() < 10


def test_a_rerun_on_the_same_pictures_in_other_units_gets_their_scale(tmp_path):
    for times in (1, 4):
        root = dim_and_bright(tmp_path / str(times), 300, 300 + 2**4, times)
        for path in root.rglob("*.tif"):
            write(path, tifffile.imread(path).astype(np.float32) - 400 * times)
        model = ew.compare(root, "linear", out=tmp_path / "run", test_domains="a", **SMALL).model
        assert model.pipeline.preprocessor.featurizers[0].embedder.scale == ew.read(root).x.scale


def test_a_model_without_a_scale_reads_deep_images_as_format_1_did_and_says_so(tmp_path):
    model = ew.fit(photo_folder(tmp_path / "photos"), "linear", **SMALL)
    grey, colour = (RAMP * 4095).astype(np.uint16), (COLOUR * 65535).astype(np.uint16)
    plain = [Image.fromarray(x.astype(np.uint8)) for x in ((grey * (255 / 4095)).round(), colour >> 8)]
    with pytest.warns(UserWarning, match="has no scale for images of more than 8 bits.*2 of the images"):
        found = model.predict_proba([write(tmp_path / "a.png", grey), write(tmp_path / "b.png", colour)])
    assert found == pytest.approx(model.predict_proba(plain))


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
def test_a_tiff_of_several_pages_is_refused_in_training_and_later(kind, options, tmp_path):
    root = photo_folder(tmp_path / "photos", each=4)
    stack = write(root / "a/lime/stack.tif", np.stack([RAMP * 255] * 5).astype(kind), **options)
    with pytest.raises(ew.InputError, match=r"stack\.tif: a TIFF of 5 pages"):
        ew.read(root)
    model = ew.fit(ew.read(root, skip_unreadable=True), "constant", **SMALL)
    with pytest.raises(ew.InputError, match=r"stack\.tif: a TIFF of 5 pages"):
        model.predict(stack)


def test_an_animation_gets_a_note_and_a_preview_none(tmp_path):
    first, second = picture((200, 0, 0), 0), picture((0, 0, 200), 1)
    moving = [tmp_path / name for name in ("a.gif", "a.png", "a.webp")]
    for path in moving:
        first.save(path, save_all=True, append_images=[second])
    first.save(tmp_path / "phone.jpg", "MPO", save_all=True, append_images=[second])
    with tifffile.TiffWriter(tmp_path / "pyramid.tif") as file:
        file.write(np.asarray(first))
        file.write(np.asarray(first.reduce(2)), subfiletype=1)
    pixels, _, notes = as_read(
        [*map(str, moving), str(tmp_path / "phone.jpg"), str(tmp_path / "pyramid.tif")]
    )
    assert notes == f"Only the first frame is read of 3 of the images: {', '.join(map(str, moving))}."
    assert all(each[..., 0].mean() > 150 for each in pixels)


@pytest.mark.parametrize(
    ("values", "fault"),
    [
        (np.dstack([RAMP] * 6), "neither grey nor RGB"),
        (np.dstack([RAMP * 255] * 2).astype(np.uint8), "2 pages or bands|neither grey nor RGB"),
        (COLOUR.astype(np.complex64), "complex numbers"),
    ],
    ids=["six", "two", "complex"],
)
def test_a_tiff_of_other_bands_is_refused(values, fault, tmp_path):
    file = write(tmp_path / "a.tif", values, photometric="minisblack", planarconfig="contig")
    with pytest.raises(ew.InputError, match=fault):
        decode(file, whole=True)


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize(
    ("kind", "body", "checksum_error"),
    [
        (b"eXIf", b"not EXIF at all", 0),
        (b"eXIf", b"II*\0", 0),
        (b"eXIf", b"II*\0\x08\0\0\0\0\0\0\0\0\0", 1),
        (b"tEXt", b"Raw profile type exif\0\nexif\n4\nnot hexadecimal", 0),
        (b"zTXt", b"Raw profile type exif\0\1unknown compression", 0),
        (b"pHYs", b"1", 0),
    ],
    ids=["garbage", "cut-off", "checksum", "as-text", "compressed", "resolution"],
)
@pytest.mark.parametrize("place", [33, -12], ids=["before", "after"])
def test_a_png_with_damaged_metadata_is_read(kind, body, checksum_error, place, tmp_path):
    image = picture((9, 90, 200), 0)
    content = save(image, tmp_path / "a.png").read_bytes()
    chunk = (
        struct.pack(">I", len(body))
        + kind
        + body
        + struct.pack(">I", zlib.crc32(kind + body) ^ checksum_error)
    )
    (tmp_path / "a.png").write_bytes(content[:place] + chunk + content[place:])
    assert np.array_equal(decode(str(tmp_path / "a.png"), whole=True), image)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_as_pillow_shows_it(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(picture((9, 90, 200), 0), tmp_path / f"a.{suffix}", exif=exif)
    assert np.array_equal(decode(str(path)), ImageOps.exif_transpose(Image.open(path)))
