"""`prepare`, the photo benchmarks and CIFAR-10, on small files in the real formats."""

import hashlib
import io
import json
import shutil
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from photos import COLOURS, photo_folder, picture, save
from PIL import Image
from problems import contents

import elsewhere as ew
from elsewhere.data.benchmarks import cifar
from elsewhere.data.benchmarks.photo_sets import PHOTOS

approx = pytest.approx


def pack(folder, archive, kind="zip"):
    return Path(shutil.make_archive(archive, kind, folder.parent, folder.name))


def left_in(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("name", "folder", "kind"),
    [
        ("pacs", "PACS", "zip"),
        ("vlcs", "VLCS", "gztar"),
        ("office-home", "office_home", None),
        ("terra-incognita", "terra_incognita", "tar"),
    ],
)
def test_an_archive_or_folder_becomes_domainbeds_layout(name, folder, kind, cli, tmp_path):
    given = photo_folder(tmp_path / "kfold", PHOTOS[name].domains, 1)
    assert f"Run: elsewhere prepare {name}" in cli(f"compare {name} --data-dir data").err
    prepared = cli(f"prepare {name} --data-dir data --from", pack(given, "archive", kind) if kind else given)
    assert f"This copy has 12 images, and the published {name} has {PHOTOS[name].images:,}" in prepared.out
    assert contents(tmp_path / "data" / folder) == contents(given)
    assert ew.benchmark(name, data_dir="data").protocol.selection == "training-domain"
    assert "already there" in cli(f"prepare {name} --data-dir data --from", given).err


def test_a_benchmarks_cut_off_jpeg_is_used_as_in_domainbed(tmp_path):
    root = photo_folder(tmp_path / "VLCS", PHOTOS["vlcs"].domains, 1)
    jpeg = save(picture(COLOURS["lime"], 0, (200, 200)), root / "SUN09/lime/cut.jpg")
    jpeg.write_bytes(jpeg.read_bytes()[:3000])
    assert len(ew.benchmark("vlcs", data_dir=tmp_path)) == 13


@pytest.fixture
def domainnet(server, tmp_path):
    address, folder = server
    photos = PHOTOS["domainnet"]
    for domain in photo_folder(tmp_path / "given", photos.domains, 1).iterdir():
        pack(domain, folder / domain.name)
    return replace(photos, urls=tuple(f"{address}{name}.zip" for name in photos.domains))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "Could not download"),
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "cut off"),
    ],
)
def test_a_bad_download_leaves_no_half_data_set_and_good_ones_are_kept(
    domainnet, server, tmp_path, spoil, message
):
    last = server[1] / "sketch.zip"
    whole = last.read_bytes()
    spoil(last)
    with pytest.raises(ew.InputError, match=f"{message}.*prepare domainnet --from"):
        domainnet.install(tmp_path / "data", [])
    assert {path.suffix for path in left_in(tmp_path / "data")} == {".zip"}
    assert not (tmp_path / "data/domain_net").exists()
    (server[1] / "clipart.zip").unlink()
    last.write_bytes(whole)
    domainnet.install(tmp_path / "data", [])
    assert contents(tmp_path / "data") == {
        "domain_net" / p: c for p, c in contents(tmp_path / "given").items()
    }


@pytest.mark.parametrize("kind", ["tar", "gztar", "xztar", "zip"])
def test_an_archive_that_is_cut_anywhere_is_refused(kind, tmp_path):
    archive = pack(photo_folder(tmp_path / "kfold", PHOTOS["pacs"].domains, 1), tmp_path / "archive", kind)
    whole = archive.read_bytes()
    cuts = [10, len(whole) // 2, len(whole) - 3]
    if kind == "tar":
        with tarfile.open(archive) as tar:
            cuts[-1] = tar.getmembers()[-1].offset
    for cut in cuts:
        archive.write_bytes(whole[:cut])
        with pytest.raises(ew.InputError, match="cut off"):
            PHOTOS["pacs"].install(tmp_path / "data", [archive])
        assert not left_in(tmp_path / "data")


@pytest.mark.parametrize("kind", ["zip", "tar", "link"])
@pytest.mark.parametrize(
    "name", ["../../../escaped", "a/../../../../escaped", "..\\..\\..\\escaped", "absolute"]
)
def test_an_archive_cannot_write_outside_its_folder(kind, name, tmp_path):
    name, archive = str(tmp_path / "escaped") if name == "absolute" else name, tmp_path / "archive"
    if kind == "zip":
        with zipfile.ZipFile(archive, "w") as zipped:
            zipped.writestr(name, "x")
    else:
        member = tarfile.TarInfo(name if kind == "tar" else "link")
        if kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, name
        with tarfile.open(archive, "w") as tar:
            tar.addfile(member, io.BytesIO())
    # The standard library refuses a name that leads out, or else changes it to one inside.
    is_refused = kind == "link" or (kind == "tar" and "../" in name)
    with pytest.raises(ew.InputError, match="outside its folder" if is_refused else "lack these domains"):
        PHOTOS["pacs"].install(tmp_path / "data", [archive])
    assert left_in(tmp_path) == [archive]


def test_a_python_without_the_filter_refuses_a_tar_and_keeps_its_download(server, tmp_path, monkeypatch):
    served = pack(photo_folder(tmp_path / "kfold", PHOTOS["pacs"].domains, 1), server[1] / "pacs", "tar")
    pacs = replace(PHOTOS["pacs"], urls=(server[0] + served.name,))
    monkeypatch.delattr(tarfile, "data_filter")
    with pytest.raises(ew.InputError, match=r"3\.11\.4.*--from"):
        pacs.install(tmp_path / "data", [])
    assert [path.name for path in left_in(tmp_path / "data")] == ["pacs.tar"]


def test_a_zip_may_have_the_backslashes_of_windows(tmp_path):
    given = contents(photo_folder(tmp_path / "kfold", PHOTOS["pacs"].domains, 1))
    with zipfile.ZipFile(tmp_path / "archive", "w") as zipped:
        zipped.writestr("kfold\\", "")
        for path, content in given.items():
            zipped.writestr("\\".join(["kfold", *path.parts]), content)
    PHOTOS["pacs"].install(tmp_path / "data", [tmp_path / "archive"])
    assert contents(tmp_path / "data/PACS") == given


def test_missing_domains_and_addresses_are_explained(cli, tmp_path):
    given = photo_folder(tmp_path / "kfold", ["photo", "sketch"], 1)
    assert (
        "lack these domains' folders: art_painting, cartoon"
        in cli("prepare pacs --data-dir d --from", given).err
    )
    assert "no stable address" in cli("prepare pacs --data-dir d").err
    assert "no file or folder absent.zip" in cli("prepare pacs --data-dir d --from absent.zip").err
    assert not left_in("d")


def test_terra_incognita_is_picked_by_its_annotations(tmp_path):
    seen = [(38, [1]), (43, [1, 2]), (46, [2, 2]), (100, [1]), (100, [3]), (7, [1])]
    categories = [{"id": n, "name": name} for n, name in enumerate(["cat", "dog", "deer"], 1)]
    (tmp_path / "notes").mkdir()
    for part, rows in {"train": range(3), "trans_test": range(3, 6)}.items():
        content = {
            "categories": categories,
            "images": [{"id": f"i{n}", "file_name": f"{n}.jpg", "location": seen[n][0]} for n in rows],
            "annotations": [{"image_id": f"i{n}", "category_id": c} for n in rows for c in seen[n][1]],
        }
        (tmp_path / f"notes/{part}_annotations.json").write_text(json.dumps(content))
        for n in rows:
            save(picture(COLOURS["lime"], n), tmp_path / f"images/{n}.jpg")
    archives = [pack(tmp_path / name, tmp_path / name, "gztar") for name in ("images", "notes")]
    with pytest.raises(ew.InputError, match="No annotations name"):
        PHOTOS["terra-incognita"].install(tmp_path / "data", archives[:1])
    PHOTOS["terra-incognita"].install(tmp_path / "data", archives)
    found = {path.as_posix() for path in contents(tmp_path / "data/terra_incognita")}
    kept = ["38/cat/0", "43/cat/1", "43/dog/1", "46/dog/2", "100/cat/3"]
    assert found == {f"location_{name}.jpg" for name in kept}


def test_cifar_is_the_same_from_its_binary_archive_and_from_images(server, tmp_path, monkeypatch):
    x = np.random.default_rng(0).integers(256, size=(6, 10, 3, 32, 32), dtype=np.uint8)
    binary = tmp_path / "given/cifar-10-batches-bin"
    binary.mkdir(parents=True)
    for n, name in enumerate([*cifar.BATCHES["train"], "test_batch.bin"]):
        (binary / name).write_bytes(b"".join(bytes([label]) + x[n, label].tobytes() for label in range(10)))
        for label, word in enumerate(cifar.CLASSES):
            path = tmp_path / "pictures/CIFAR10" / ("test" if n == 5 else "train") / word / f"{n}.png"
            save(Image.fromarray(x[n, label].transpose(1, 2, 0)), path)
    served = pack(binary, server[1] / "cifar", "gztar")
    monkeypatch.setattr(cifar, "URL", server[0] + served.name)
    with pytest.raises(ew.InputError, match="has the wrong content"):
        cifar.load(tmp_path / "downloaded", False)
    assert not left_in(tmp_path / "downloaded")
    monkeypatch.setattr(cifar, "MD5", hashlib.md5(served.read_bytes()).hexdigest())
    cifar.install(tmp_path / "unpacked", [pack(tmp_path / "pictures/CIFAR10", tmp_path / "images", "xztar")])
    for folder in ("downloaded", "given", "pictures", "unpacked"):
        (images, labels), test, notes = cifar.load(tmp_path / folder, False)
        assert np.array_equal(images[labels == 3], x[:5, 3])
        assert np.array_equal(test[0], x[5])
        assert "This copy has 60 images" in notes[-1]
    assert ew.benchmark("vertical-line", data_dir=tmp_path / "given", brightness=0).sizes["B=-4"] == 10
    (binary / "test_batch.bin").write_bytes(bytes(4000))
    with pytest.raises(ew.InputError, match=r"test_batch\.bin is cut off"):
        cifar.install(tmp_path / "cut", [binary])


def grey(n):
    return np.full((n, 3, 32, 32), 51, np.uint8), np.arange(n) % 10


def test_cross_lines():
    data = cifar.cross(grey(6000), grey(10), np.random.default_rng(0))
    assert (data.sizes, data.protocol.reserved) == (
        {"train-0": 3000, "train-1": 3000, "plain": 10},
        ("plain",),
    )
    assert data.x[6000:] == approx(0.2)
    x, y = data.x[:6000] - 0.2, data.y[:6000]
    added = np.c_[x[:, :, 0, 16], x[:, 0, 16, 0]]
    patterns = np.array(["".join({9: "+", 1: "-", 0: " "}[round(10 * v)] for v in row) for row in added])
    assert np.mean(patterns == "    ") == approx(0.05, abs=0.01)
    assert np.mean(patterns[y == 6] == "+--+") == approx(0.5, abs=0.06)
    assert np.mean(patterns[y != 6] == "+--+") == approx(0.05, abs=0.01)
    assert len(set(patterns)) == 11
    assert np.count_nonzero(x[patterns == "++++"][0].round(3)) == 4 * 32 - 1


def test_vertical_line():
    data = cifar.vertical(grey(20), grey(10), np.random.default_rng(0))
    assert data.protocol.reserved == ("B=-4", "B=-2", "B=0", "B=2", "B=4")
    for name, added in {"train-0": 4, "train-1": 4, "B=-4": -4, "B=2": 2}.items():
        image = data.x[data.rows_of((name,))[0]]
        assert image[:2] == approx(0.2)
        assert image[2, 5, 15:18] == approx(np.array([4.2, 4.2 + added, 4.2]) / 9)
