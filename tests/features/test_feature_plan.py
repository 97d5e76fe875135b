"""Images beside other columns, and several backbones to choose among."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from kinds import album, save_sentence_model
from photos import FAST, photo_folder, save_timm, save_transformers
from PIL import Image

import elsewhere as ew
from elsewhere.features import encoder_choice

READING = {"target": "kind", "domain": "site"}


@pytest.fixture(scope="module")
def tower(tmp_path_factory):
    return save_transformers(tmp_path_factory.mktemp("models") / "tower", "siglip")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The table to train on, which no test changes."""
    return album(tmp_path_factory.mktemp("album"), "ab", 45)


@pytest.fixture(scope="module")
def new(old):
    return album(old.parent, "n", seed=1)


@pytest.fixture(scope="module")
def gapped(old):
    """The same table, with no image in every fifth row."""
    table = pd.read_csv(old)
    table.assign(photo=table["photo"].mask(table.index % 5 == 0)).to_csv(
        old.with_name("gapped.csv"), index=False
    )
    return old.with_name("gapped.csv")


@pytest.fixture(scope="module")
def mixed(gapped):
    """A model on a backbone of one layer, which is quick to export."""
    shallow = save_transformers(gapped.with_name("shallow"), "dinov2", depth=1)
    return ew.fit(ew.read(gapped, drop="note", mix=True, **READING), "linear", encoder=shallow, **FAST)


def accuracy(model, path):
    return np.mean(model.predict(path) == pd.read_csv(path)["kind"])


def test_unless_a_mix_is_asked_for_only_the_images_are_used(tower, old, new):
    data = ew.read(old, **READING)
    assert any("Not used: dose, ward, note" in note and "mix" in note for note in data.notes)
    model = ew.fit(data, "linear", encoder=tower, **FAST)
    files = [new.parent / name for name in pd.read_csv(new)["photo"]]
    assert np.array_equal(model.predict_proba(files), model.predict_proba(new))
    assert accuracy(model, new) < 0.7


def test_numbers_categories_dates_texts_and_images_go_into_one_model(tower, tmp_path, monkeypatch, cli):
    monkeypatch.setattr(encoder_choice, "FOR_ENGLISH", str(save_sentence_model(tmp_path / "bert")))
    old, new = album(tmp_path, "ab", 45), album(tmp_path, "n", seed=1)
    for path in (old, new):
        table = pd.read_csv(path)
        table.assign(seen=[f"2024-03-{n % 28 + 1:02}" for n in table.index]).to_csv(path, index=False)
    line = f"compare {old} --target kind --domain site --mix --methods linear --trials 1 --jobs 1 --out run"
    assert cli(line, "--encoder", tower).status == 0
    model = ew.load("run/model")
    assert set(model.schema.columns.values()) == {"number", "category", "date", "text", "image"}
    assert accuracy(model, new) > 0.9
    for command in ("predict", "evaluate", "monitor", "adapt --out adapted"):
        outcome = cli(f"{command} run {new}")
        assert outcome.status == 0, outcome.out + outcome.err
    assert "mixes images with other columns" in " ".join(cli("predict run photos").err.split())


def test_a_mix_exports_to_onnx(mixed, new, tmp_path):
    about = mixed.export(tmp_path / "m.onnx")
    table, embedder = pd.read_csv(new), mixed.pipeline.preprocessor.featurizers[-1].embedder
    inputs = {"dose": table["dose"].to_numpy(), "ward": table["ward"].fillna("").to_numpy(object)}
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (pixels,) = {each.name for each in session.get_inputs()} - set(inputs)
    assert embedder.instructions() in about["inputs"][pixels]
    inputs[pixels] = embedder.framing.read(
        np.array([str(new.parent / name) for name in table["photo"]], object)
    )
    assert session.run(None, inputs)[1] == pytest.approx(mixed.predict_proba(new), abs=1e-4)


def test_a_row_with_no_image_is_kept_and_gets_the_mean_features(mixed, gapped, new):
    table, data = pd.read_csv(gapped), ew.read(gapped, drop="note", mix=True, **READING)
    absent = table["photo"].isna().to_numpy()
    assert data.images.present.tolist() == list(~absent)
    assert f"no image: {absent.sum()}" in data.overview()
    assert accuracy(mixed, new) > 0.9
    alone = mixed.predict_proba(table[absent].assign(photo=None))
    assert np.isfinite(alone).all()
    assert mixed.predict_proba(gapped)[absent] == pytest.approx(alone, abs=1e-6)
    with pytest.raises(ew.InputError, match=r"'photo' is empty in rows 1, 6, .*mix=True"):
        ew.read(gapped, **READING)


def test_an_unreadable_image_takes_its_whole_row_out_of_a_mix(tmp_path):
    path = album(tmp_path, rows=8)
    (tmp_path / "photos/0-3.png").write_bytes(b"damaged")
    data, kept = (
        ew.read(path, drop="note", mix=True, skip_unreadable=True, **READING),
        pd.read_csv(path).drop(3),
    )
    assert data.x["dose"].tolist() == pytest.approx(kept["dose"].tolist())
    assert data.images.sources.tolist() == [str(tmp_path / name) for name in kept["photo"]]
    assert [data.target.classes[y] for y in data.y] == kept["kind"].tolist()


def test_each_fold_chooses_a_backbone_and_the_model_holds_only_that(tower, tmp_path):
    """One backbone is cropped to a centre that tells nothing."""
    photos = photo_folder(tmp_path / "photos", "ab")
    for path in photos.rglob("*.png"):
        pixels = np.array(Image.open(path))
        pixels[4:-4, 4:-4] = np.random.default_rng(int(path.stem)).integers(256, size=(28, 32, 3))
        Image.fromarray(pixels).save(path)
    blind = save_timm(tmp_path / "blind", "test_vit", embed_dim=8, depth=1, num_heads=1, num_classes=0)
    config = blind / "config.json"
    config.write_text(config.read_text().replace('"crop_pct": 0.9', '"crop_pct": 0.5'))
    study = ew.compare(photos, "linear", encoder=f"{blind},{tower}", out=tmp_path / "run", **FAST)
    assert study.summary["views"] == [["blind"], ["tower"]]
    assert all(fold["choices"]["linear"]["inputs"] == ["tower"] for fold in study.summary["folds"])
    assert [each.source for each in ew.load(tmp_path / "run").pipeline.preprocessor.featurizers] == ["tower"]
