"""Folders of images as people keep them, and tables that name image files."""

import os
import shutil
import sys
import unicodedata
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from photos import COLOURS, NO_BACKBONE, photo_folder, picture, save
from PIL import Image

import elsewhere as ew
from elsewhere.data.images.decoding import decode
from elsewhere.data.images.folders import find_images

RED = COLOURS["cherry"]


@pytest.fixture
def root(tmp_path):
    return photo_folder(tmp_path / "photos", each=3)


def said(data):
    return " ".join(" ".join(data.notes).split())


def test_one_class_map_with_counts_and_absent_classes(root):
    shutil.rmtree(root / "a/cherry")
    data = ew.read(root)
    assert (data.domains, data.target.classes) == (tuple("abc"), tuple(COLOURS))
    for path, y, domain in zip(data.x.sources, data.y, data.domain, strict=True):
        assert Path(path).parts[-3:-1] == (data.domains[domain], data.target.classes[y])
    assert "a b c cherry 0 3 3 lime 3 3 3 plum 3 3 3 a has no cherry." in said(data)


def test_case_spacing_litter_and_extensions_change_nothing(root):
    clean = ew.read(root)
    (root / "b/cherry").rename(root / "b/Cher ry")
    (root / "c/lime/0.png").rename(root / "c/lime/0.PNG")
    for litter in (
        ".DS_Store",
        "a/lime/Thumbs.db",
        "a/lime/._0.png",
        "__MACOSX/a/lime/0.png",
        "a/.git/x/1.png",
    ):
        (root / litter).parent.mkdir(parents=True, exist_ok=True)
        (root / litter).write_bytes(b"\0")
    data = ew.read(root)
    assert data.fingerprint == clean.fingerprint
    assert data.notes[1:] == ("Read as one class: 'cherry', 'Cher ry'.",)


def test_names_are_kept_as_written_whatever_they_are(tmp_path):
    for domain, form in (("Zürich", "NFC"), ("東京", "NFD")):
        labels = {unicodedata.normalize(form, name): RED for name in ("café", "NA", "null")}
        photo_folder(tmp_path, [domain], 1, labels)
    data = ew.read(tmp_path)
    assert (data.domains, data.target.classes, len(data)) == (("Zürich", "東京"), ("NA", "café", "null"), 6)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_a_latin_1_name_and_a_link_to_a_parent(root):
    (root / "a").rename(root / os.fsdecode(b"M\xfcnchen"))
    (root / "b/lime/up").symlink_to(root)
    data = ew.read(root)
    assert data.sizes == {"München": 9, "b": 9, "c": 9}


def test_what_is_left_out_is_told_and_deeper_images_count(root):
    save(picture(RED, 1), root / "a/cherry/monday/x.jpg")
    save(picture(RED, 2), root / "a/cover.jpg")
    (root / "README.txt").write_text("hello")
    data = ew.read(root)
    assert len(data) == 28
    assert "1 files that are not images" in said(data)
    assert "1 files that lie outside the class folders" in said(data)


def test_each_of_several_folders_is_a_domain(root):
    assert ew.read([root / name for name in "abc"]).fingerprint == ew.read(root).fingerprint


@pytest.mark.parametrize(
    ("part", "message"),
    [("a", "only one domain, 'a'"), ("a/lime", "not in folders of classes"), ("empty", "no images in")],
)
def test_another_layout_is_explained(root, part, message):
    (root / "empty").mkdir()
    with pytest.raises(ew.InputError, match=message):
        ew.compare(root / part)


def test_the_same_picture_in_two_domains_is_reported_in_any_format(root):
    assert "copy" not in said(ew.read(root))
    save(Image.open(root / "a/lime/1.png"), root / "c/lime/again.bmp")
    pair = f"{Path('a/lime/1.png')} and {Path('c/lime/again.bmp')}"
    assert f"a copy in another domain: 2, such as {pair}" in said(ew.read(root))


def test_a_table_of_paths_is_the_same_as_the_folder(root, tmp_path):
    paths = sorted(path.relative_to(root) for path in root.rglob("*.png"))
    table = pd.DataFrame([(p.parts[0], str(p).replace("/", "\\"), p.parts[1], 1) for p in paths])
    table.to_csv(root / "t.csv", header=["site", "photo", "fruit", "age"], index=False)
    data, folder = ew.read(root / "t.csv", target="fruit", domain="site"), ew.read(root)
    assert np.array_equal(data.row_hashes, folder.row_hashes)
    assert "the images in 'photo'. Not used: age." in said(data)
    with pytest.raises(ew.InputError, match=r"'photo' names images, but none is there.*drop"):
        ew.read(shutil.copy(root / "t.csv", tmp_path), target="fruit", domain="site")


def test_one_class_a_folder_given_twice_and_two_columns_of_images_are_refused(root, tmp_path):
    with pytest.raises(ew.InputError, match="one class"):
        ew.read(photo_folder(tmp_path / "reds", each=1, classes={"cherry": RED}))
    with pytest.raises(ew.InputError, match="twice"):
        ew.read([root / "a", root / "b/../a"])
    files = sorted(map(str, root.rglob("0.png")))
    table = pd.DataFrame({"front": files, "side": files, "ill": np.arange(9) % 2, "site": np.arange(9) % 3})
    with pytest.raises(ew.InputError, match=r"front, side.*image="):
        ew.read(table, target="ill", domain="site")


def lay_out(root, pattern, splits=("train", "test"), classes=("cat", "dog")):
    for seed, (site, split, label) in enumerate(product(("north", "south"), splits, classes)):
        save(picture(RED, seed), root / pattern.format(site=site, split=split, label=label) / f"{seed}.png")
    return root


@pytest.mark.parametrize(
    "pattern", ["{split}/{site}/{label}", "{site}/{split}/{label}", "{site}/{label}/{split}"]
)
@pytest.mark.parametrize("splits", [("train", "test"), ("Training_Set", "VAL", "test2017"), ("train",)])
@pytest.mark.parametrize("classes", [("cat", "dog"), ("car", "train")])
def test_folders_named_for_a_split_are_merged_wherever_they_stand(pattern, splits, classes, tmp_path):
    data = ew.read(lay_out(tmp_path, pattern, splits, classes))
    assert (data.domains, data.target.classes) == (("north", "south"), classes)
    assert (data.class_counts == len(splits)).all()
    assert f"named for splits, which are not domains or classes: {', '.join(sorted(splits))}." in said(data)


@pytest.mark.parametrize("pattern", ["{split}/{site}/{label}", "{site}/{split}/{label}"])
def test_splits_are_merged_across_several_folders(pattern, tmp_path):
    whole = ew.read(lay_out(tmp_path, pattern))
    assert ew.read(sorted(tmp_path.iterdir())).fingerprint == whole.fingerprint


def test_splits_that_are_given_one_by_one_are_merged(tmp_path):
    whole = ew.read(lay_out(tmp_path, "{site}/{split}/{label}"))
    assert ew.read(sorted(tmp_path.glob("*/*"))).fingerprint == whole.fingerprint


@pytest.mark.parametrize("pattern", ["{split}/{site}/{label}", "{site}/{split}/{label}"])
def test_one_split_beside_the_folders_that_it_repeats_is_merged(pattern, tmp_path):
    data = ew.read(lay_out(tmp_path, pattern, (".", "test")))
    assert (data.domains, data.target.classes, len(data)) == (("north", "south"), ("cat", "dog"), 8)


def test_scoring_says_that_it_merged_the_splits(tmp_path):
    root = lay_out(tmp_path, "{site}/{split}/{label}")
    model = ew.fit(root, "constant", **NO_BACKBONE)
    with pytest.warns(UserWarning, match="Merged the folders named for splits"):
        assert model.evaluate(root)["rows"].to_dict() == {"north": 4, "south": 4}


def test_a_folder_like_train_and_test_beside_them_is_a_split_too(tmp_path):
    data = ew.read(lay_out(tmp_path, "{site}/{split}/{label}", ("train", "test", "extra")))
    assert (data.target.classes, len(data)) == (("cat", "dog"), 12)


def test_a_class_or_domain_may_be_called_train_or_test(tmp_path):
    photo_folder(tmp_path, ["home", "test"], 1, {"car": RED, "test": RED, "train": RED})
    data = ew.read(photo_folder(tmp_path, ["station"], 1, {"train": RED}))
    assert (data.sizes, data.target.classes) == (
        {"home": 3, "station": 1, "test": 3},
        ("car", "test", "train"),
    )
    assert "split" not in said(data)


def test_splits_stay_domains_where_there_are_no_others(tmp_path):
    data = ew.read(lay_out(tmp_path, "{split}/{label}"))
    assert (data.domains, data.target.classes) == (("test", "train"), ("cat", "dog"))
    assert "The only domains are folders named for splits: test, train." in said(data)


def test_splits_are_never_the_classes(tmp_path):
    with pytest.raises(ew.InputError, match=r"not in folders of classes.*named for splits"):
        ew.read(sorted(lay_out(tmp_path, "{site}/{split}").iterdir()))


@pytest.mark.parametrize(
    ("name", "format_name"),
    [
        ("1.DCM", "DICOM"),
        ("IM0001", "DICOM"),
        ("1.2.840.1", "DICOM"),
        ("t1.nii.gz", "NIfTI"),
        ("a.nrrd", "NRRD"),
    ],
)
def test_a_format_that_is_not_read_is_named(name, format_name, root):
    file = root / "d/lime" / name
    file.parent.mkdir(parents=True)
    file.write_bytes(bytes(128) + b"DICM" if format_name == "DICOM" else b"\0")
    (root / "d/labels.csv").write_text("file,label\n1,lime\n")
    for attempt in (
        lambda: ew.read(root / "d"),
        lambda: find_images([root / "d"]),
        lambda: decode(str(file)),
    ):
        with pytest.raises(ew.InputError, match=f"the {format_name} format.*Convert to PNG"):
            attempt()
    with pytest.raises(ew.InputError, match=f"(?s)1 of 28 .*skip_unreadable.*the {format_name} format"):
        ew.read(root)
    assert len(ew.read(root, skip_unreadable=True)) == 27
    assert str(file) in find_images([root])


def test_a_raw_file_beside_its_jpeg_and_a_video_are_no_lost_images(root):
    for name in ("1.CR2", "clip.mp4"):
        (root / "a/lime" / name).write_bytes(b"\0")
    assert len(ew.read(root)) == len(find_images([root])) == 27


def test_a_table_that_lists_files_of_such_a_format_is_questioned():
    table = pd.DataFrame(
        {"scan": [f"{n}.dcm" for n in range(8)], "ill": [0, 1] * 4, "site": list("aaaabbbb")}
    )
    with pytest.raises(ew.InputError, match=r"'scan' names images\. Files in the DICOM format"):
        ew.read(table, target="ill", domain="site")
    with pytest.warns(UserWarning, match=r"DICOM format.*drop"):
        ew.read(table.assign(age=range(8)), target="ill", domain="site")
