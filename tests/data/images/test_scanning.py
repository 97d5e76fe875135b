"""Files are examined before training and before prediction, and none is silently misread."""

import gzip
from contextlib import nullcontext

import numpy as np
import pytest
from photos import COLOUR_RAMP, COLOURS, NO_BACKBONE, RAMP, photo_folder, picture, save, save_values
from PIL import Image

import elsewhere as ew
from elsewhere.data.images import scanning
from elsewhere.data.images.decoding import decode
from elsewhere.data.images.scales import Scale

RED = COLOURS["cherry"]


@pytest.fixture
def root(tmp_path):
    return photo_folder(tmp_path / "photos", each=3)


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    ew.fit(photo_folder(folder / "photos", "ab", 5), "linear", out=folder / "model", **NO_BACKBONE)
    return folder / "model"


@pytest.fixture(scope="module")
def model(model_folder):
    """A model of 8-bit images."""
    return ew.load(model_folder)


def test_every_unreadable_file_is_listed_and_may_be_skipped(root):
    jpeg = save(picture(RED, 0, (200, 200)), root / "a/cherry/cut.jpg")
    jpeg.write_bytes(jpeg.read_bytes()[:3000])
    (root / "b/lime/empty.png").touch()
    (root / "c/plum/page.jpg").write_text("<html>")
    with pytest.raises(ew.InputError, match=r"3 of 30 images cannot be read.*skip_unreadable") as error:
        ew.read(root)
    data = ew.read(root, skip_unreadable=True)
    assert len(data) == 27
    for name in ("cut.jpg", "empty.png", "page.jpg"):
        assert name in str(error.value)
        assert name in " ".join(data.notes)


def test_a_scan_goes_on_where_it_stopped_and_notices_a_change(root, monkeypatch):
    looked, look = [], scanning._look

    def stop_at_twelve(path, whole):
        looked.append(path)
        if len(looked) == 12:
            raise KeyboardInterrupt
        return look(path, whole)

    monkeypatch.setattr(scanning, "CHUNK", 10)
    monkeypatch.setattr(scanning, "_look", stop_at_twelve)
    with pytest.raises(KeyboardInterrupt):
        ew.read(root)
    looked[:] = [None] * 12
    before = ew.read(root)
    assert len(looked) == 12 + 17
    save(picture(RED, 99), root / "a/cherry/0.png")
    assert ew.read(root).fingerprint != before.fingerprint
    assert len(looked) == 12 + 18


@pytest.mark.parametrize("rest", [b"", bytes(50_000)], ids=["nothing", "zeros"])
def test_a_jpeg_that_is_cut_off_is_refused_even_where_pillow_would_read_it(rest, model, root, monkeypatch):
    jpeg = save(picture(RED, 0, (200, 200)), root / "a/cherry/cut.jpg")
    jpeg.write_bytes(jpeg.read_bytes() + b"a camera's own trailer")
    assert len(model.predict(jpeg)) == 1
    jpeg.write_bytes(jpeg.read_bytes()[:3000] + rest)
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    for attempt in (ew.read, model.predict, model.evaluate):
        with pytest.raises(ew.InputError, match=r"(?s)skip_unreadable.*cut\.jpg: it is cut off"):
            attempt(root)


def test_a_tiff_of_several_pages_is_refused_in_training_and_later(model, root):
    stack = save_values(root / "a/lime/stack.tif", np.stack([RAMP * 255] * 5).astype(np.uint8))
    for attempt in (lambda: ew.read(root), lambda: model.predict(stack)):
        with pytest.raises(ew.InputError, match=r"stack\.tif.* 5 pages"):
            attempt()


def test_a_model_names_a_format_that_is_not_read(model, model_folder, cli, tmp_path):
    (volume := tmp_path / "t1.nii.gz").write_bytes(gzip.compress(bytes(400)))
    with pytest.raises(ew.InputError, match="NIfTI"):
        model.predict(volume)
    outcome = cli("predict", model_folder, volume)
    assert outcome.status == 2
    assert "NIfTI" in outcome.err


def test_an_animation_is_read_as_its_first_frame_and_named(model, tmp_path):
    files = [str(tmp_path / name) for name in ("a.gif", "a.png", "a.webp")]
    for file in files:
        picture(RED, 0).save(file, save_all=True, append_images=[picture(COLOURS["plum"], 1)])
    _, _, (note,) = scanning.scan(files, skip=False, progress=False)
    assert "first frame" in note
    assert all(file in note for file in files)
    assert all(np.asarray(decode(file))[..., 0].mean() > 150 for file in files)
    with pytest.warns(UserWarning, match="first frame"):
        model.predict(files)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("beside_bytes", [False, True])
def test_8_bits_are_questioned_by_a_model_that_saw_only_ct(beside_bytes, suffix, tmp_path):
    files = [save_values(tmp_path / "ct.tif", (RAMP * 3000 - 1000).astype(np.int16))]
    photo = str(save(picture(RED, 0), tmp_path / f"a.{suffix}"))
    images, _, _ = scanning.scan(files + [photo] * beside_bytes, skip=False, progress=False)
    with nullcontext() if beside_bytes else pytest.warns(UserWarning, match="deeper images alone"):
        scanning.warn_of_misreads(np.array([photo], object), images.scale)


def test_an_open_image_that_has_lost_bits_which_the_scale_needs_is_refused(tmp_path):
    opened = Image.open(save_values(tmp_path / "deep.png", (COLOUR_RAMP * 4095).astype(np.uint16)))
    with pytest.raises(ew.InputError, match="only 8 bits"):
        scanning.warn_of_misreads(np.fromiter([opened], object), Scale(0, 4095))


def test_a_model_without_a_scale_reads_deep_images_as_format_1_did_and_says_so(model, tmp_path):
    grey, colour = (RAMP * 4095).astype(np.uint16), (COLOUR_RAMP * 65535).astype(np.uint16)
    plain = [Image.fromarray(x.astype(np.uint8)) for x in ((grey * (255 / 4095)).round(), colour >> 8)]
    with pytest.warns(UserWarning, match="no scale.*2 of the images"):
        found = model.predict_proba(
            [save_values(tmp_path / "a.png", grey), save_values(tmp_path / "b.png", colour)]
        )
    assert found == pytest.approx(model.predict_proba(plain))
