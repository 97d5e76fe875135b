"""Images of more than 8 bits are read on one scale, which the model keeps."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from photos import COLOUR_RAMP, NO_BACKBONE, RAMP, embedder_of, save, save_timm, save_values
from PIL import Image

import elsewhere as ew
from elsewhere.data.images.decoding import decode
from elsewhere.data.images.scales import Scale
from elsewhere.data.images.scanning import scan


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
            for n in range(5):
                values = (level * rng.uniform(0.5, 1, (16, 16))).astype(np.uint16)
                save_values(root / site / label / f"{n}.tif", values * times)
    return root


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """A folder of 16-bit images, and the saved model that tells the dim from the bright."""
    folder = tmp_path_factory.mktemp("deep")
    ew.fit(dim_and_bright(folder / "scans"), "linear", out=folder / "model", **NO_BACKBONE)
    return folder / "scans", ew.load(folder / "model")


@pytest.mark.parametrize(
    ("values", "name", "options"),
    [
        ((RAMP * 1.02).astype(np.float32), "just-over-1.tif", {}),
        (RAMP * 3e-6, "doubles.tif", {}),
        (RAMP + 1e9, "doubles-far-from-0.tif", {}),
        ((RAMP * 255 - 128).round().astype(np.int8), "signed-bytes.tif", {}),
        ((COLOUR_RAMP * 4095).astype(np.uint16), "colour.ppm", {}),
        ((RAMP * 5000).astype(np.uint16), "just-over-12-bits.png", {}),
        ((RAMP * 3000 - 1000).astype(np.int16), "ct.tif", {}),
        ((RAMP * 3000 - 1000).astype(np.int16), "big-endian.tif", {"byteorder": ">", "compression": "zlib"}),
        ((RAMP * 2000 + 29_000).astype(np.uint16), "thermal.png", {}),
        ((RAMP * 4e9).astype(np.uint32), "counts.tif", {}),
        (((1 - RAMP) * 65535).astype(np.uint16), "negative.tif", {"photometric": "miniswhite"}),
        ((COLOUR_RAMP * 4095).astype(np.uint16), "colour.png", {}),
        ((COLOUR_RAMP * 4095).astype(np.uint16), "colour.tif", {"compression": "lzw"}),
        (COLOUR_RAMP.astype(np.float32), "float-colour.tif", {"photometric": "rgb"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_level_of_a_deep_image_is_kept(values, name, options, tmp_path):
    (pixels,), _, notes = as_read([save_values(tmp_path / name, values, **options)])
    assert np.abs(pixels - 255 * (COLOUR_RAMP if values.ndim == 3 else RAMP[..., None])).max() <= 1
    assert "All are read on one scale" in notes


def test_a_hot_pixel_and_missing_ones_do_not_set_the_scale(tmp_path):
    stack = np.stack([RAMP] * 12).astype(np.float32)
    stack[0, 5, 5], stack[1, :9], stack[2, :9], stack[3, :9] = 5000, np.nan, -9999, np.finfo(np.float32).min
    pixels, scale, notes = as_read(
        [save_values(tmp_path / f"{n}.tif", values) for n, values in enumerate(stack)]
    )
    assert scale == Scale(0, 1)
    assert (pixels[0][5, 5, 0], np.max(np.array(pixels[1:4])[:, :9])) == (255, 0)
    assert f"clipped in 1 of the images: {tmp_path / '0.tif'}" in notes


def test_images_in_other_units_are_named(tmp_path):
    files = [save_values(tmp_path / "floats.tif", RAMP), save_values(tmp_path / "counts.tif", RAMP * 4000)]
    assert f"almost no contrast in 1 of the images: {files[0]}" in as_read(files)[2]


def test_a_few_images_in_other_units_do_not_blacken_the_rest(tmp_path):
    files = [save_values(tmp_path / f"{n}.tif", RAMP * (4000 if n == 0 else 1)) for n in range(20)]
    _, scale, notes = as_read(files)
    assert scale == Scale(0, 1)
    assert f"clipped in 1 of the images: {files[0]}" in notes


def test_a_scale_set_by_a_hot_pixel_in_every_image_is_questioned(tmp_path):
    _, _, notes = as_read([save_values(tmp_path / "a.tif", np.where(RAMP < 1, RAMP, 9000))])
    assert "under 2%" in notes


def test_floats_have_their_own_scale_only_if_they_are_in_other_units(tmp_path):
    counts = save_values(tmp_path / "counts.png", (RAMP * 4095).astype(np.uint16))
    pixels, scale, _ = as_read([counts, save_values(tmp_path / "shares.tif", RAMP)])
    assert np.abs(np.array(pixels) - 255 * RAMP[..., None]).max() <= 1
    assert Scale.restore(json.loads(json.dumps(scale.dump()))) == scale
    assert as_read([counts, save_values(tmp_path / "dim.tif", RAMP * 200)])[1] == Scale(0, 4095)


def test_a_deep_image_has_the_key_of_the_bytes_that_it_becomes(tmp_path):
    deep = (RAMP * 3000).astype(np.uint16)
    shown = Image.fromarray((deep * (255 / 4095)).round().astype(np.uint8))
    files = [save_values(tmp_path / "deep.png", deep), str(save(shown, tmp_path / "plain.png"))]
    images, _, _ = scan(files, skip=False, progress=False)
    assert images.keys[0] == images.keys[1]
    assert images.scale == Scale(0, 4095, beside_bytes=True)


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_scale_is_stored_and_holds_for_an_image_on_its_own(scans):
    root, model = scans
    assert model.evaluate(root, metric="accuracy")["accuracy"].tolist() == [1, 1, 1]
    assert model.predict(root / "a/dim/0.tif").tolist() == ["dim"]
    assert model.predict([Image.open(root / "a/dim/0.tif")]).tolist() == ["dim"]


def test_new_images_in_other_units_are_refused_or_named(scans, tmp_path):
    root, model = scans
    with pytest.warns(UserWarning, match=r"outside the scale.*ct\.tif"):
        model.predict(save_values(tmp_path / "ct.tif", RAMP * 90_000 - 20_000))
    for values in (RAMP, RAMP * 1e6):
        with pytest.raises(ew.InputError, match=r"units.*other\.tif"):
            model.predict(save_values(tmp_path / "other.tif", values))
    with pytest.warns(UserWarning, match=r"nothing to see.*other\.tif"):
        model.predict([tmp_path / "other.tif", root / "a/dim/0.tif"])


def test_the_instructions_for_an_exported_model_tell_its_scale(scans):
    (featurizer,) = scans[1].pipeline.preprocessor.featurizers
    assert "0 to 0 and 65535 to 255" in featurizer.embedder.instructions()


@pytest.mark.filterwarnings("ignore:The scale of training")
@pytest.mark.parametrize("finetune", ["none", "last", "all"])
def test_training_and_predicting_see_the_same_whatever_was_cached_on_another_scale(finetune, tmp_path):
    files = [save_values(tmp_path / "dim.tif", (RAMP * 3000).astype(np.uint16)), str(tmp_path / "bright.tif")]
    unscaled = embedder_of(save_timm(tmp_path / "resnet", "test_resnet"), finetune)
    for brightest in (48_000, 200_000):
        save_values(tmp_path / "bright.tif", RAMP * brightest)
        images, _, _ = scan(files, skip=False, progress=False)
        embedder = replace(unscaled, scale=images.scale)
        cached = embedder.inputs(images)
        assert cached[:] == pytest.approx(embedder.uncached(images.sources)[:], abs=1e-2)
    if finetune == "all":
        assert cached.augment(images.sources, np.random.default_rng(0))[0].max() < 10


def test_a_rerun_on_the_same_pictures_in_other_units_gets_their_scale(tmp_path):
    for times in (1, 4):
        root = dim_and_bright(tmp_path / str(times), 300, 300 + 2**4, times)
        for path in root.rglob("*.tif"):
            save_values(path, tifffile.imread(path).astype(np.float32) - 400 * times)
        model = ew.compare(root, "linear", out=tmp_path / "run", test_domains="a", **NO_BACKBONE).model
        assert model.pipeline.preprocessor.featurizers[0].embedder.scale == ew.read(root).x.scale
