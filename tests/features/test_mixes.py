"""Images beside other columns, and several backbones to choose among."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from kinds import album, save_sentence_model
from photos import photo_folder, save_timm, save_transformers
from PIL import Image
from problems import ONCE

import elsewhere as ew
from elsewhere.features import encoder_choice

READING = {"target": "kind", "domain": "site"}


@pytest.fixture(scope="module")
def tower(tmp_path_factory):
    return save_transformers(tmp_path_factory.mktemp("models") / "tower", "siglip")


def accuracy(model, path):
    return np.mean(model.predict(path) == pd.read_csv(path)["kind"])


def test_unless_a_mix_is_asked_for_only_the_images_are_used(tower, tmp_path):
    data = ew.read(album(tmp_path), **READING)
    assert any("Not used: dose, ward, note" in note and "--mix" in note for note in data.notes)
    model, new = ew.fit(data, "linear", encoder=tower, **ONCE), album(tmp_path, "n", seed=1)
    files = [tmp_path / name for name in pd.read_csv(new)["photo"]]
    assert np.array_equal(model.predict_proba(files), model.predict_proba(new))
    assert accuracy(model, new) < 0.7


def test_numbers_categories_dates_texts_and_images_go_into_one_model(tower, tmp_path, monkeypatch, cli):
    monkeypatch.setattr(encoder_choice, "FOR_ENGLISH", str(save_sentence_model(tmp_path / "bert")))
    old, new = album(tmp_path), album(tmp_path, "n", seed=1)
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


def test_a_mix_exports_to_onnx(tower, tmp_path):
    data = ew.read(album(tmp_path), drop="note", mix=True, **READING)
    model, new = ew.fit(data, "linear", encoder=tower, **ONCE), album(tmp_path, "n", seed=1)
    model.export(tmp_path / "m.onnx")
    table, embedder = pd.read_csv(new), model.pipeline.preprocessor.featurizers[-1].embedder
    inputs = {"dose": table["dose"].to_numpy(), "ward": table["ward"].fillna("").to_numpy(object)}
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (pixels,) = {each.name for each in session.get_inputs()} - set(inputs)
    inputs[pixels] = embedder.framing.read(
        np.array([str(tmp_path / name) for name in table["photo"]], object)
    )
    assert session.run(None, inputs)[1] == pytest.approx(model.predict_proba(new), abs=1e-4)


def test_a_row_with_no_image_is_kept_and_gets_the_mean_features(tower, tmp_path):
    path = album(tmp_path)
    table = pd.read_csv(path)
    absent = table.index % 5 == 0
    table.assign(photo=table["photo"].mask(absent)).to_csv(path, index=False)
    data = ew.read(path, drop="note", mix=True, **READING)
    assert (len(data), data.images.present.tolist()) == (len(table), list(~absent))
    assert f"Rows with no image: {absent.sum()}" in data.overview()
    model = ew.compare(data, "linear", encoder=tower, **ONCE).model
    assert accuracy(model, album(tmp_path, "n", seed=1)) > 0.9
    alone = model.predict_proba(table[absent].assign(photo=None))
    assert np.isfinite(alone).all()
    assert model.predict_proba(path)[absent] == pytest.approx(alone, abs=1e-6)
    with pytest.raises(ew.InputError, match=r"'photo' is empty in rows 1, 6, .*--mix"):
        ew.read(path, **READING)


def test_an_unreadable_image_takes_its_whole_row_out_of_a_mix(tower, tmp_path):
    path = album(tmp_path)
    (tmp_path / "photos/0-3.png").write_bytes(b"damaged")
    data = ew.read(path, drop="note", mix=True, skip_unreadable=True, **READING)
    assert data.x["dose"].tolist() == pytest.approx(pd.read_csv(path)["dose"].drop(3).tolist())
    assert accuracy(ew.fit(data, "linear", encoder=tower, **ONCE), album(tmp_path, "n", seed=1)) > 0.9


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mix": True, "drop": "photo"}, "there is none"),
        ({"text": "note"}, "Add --mix"),
        ({"mix": True, "encoder": "compact-cnn"}, "needs a pretrained backbone"),
        ({"mix": True, "finetune": "last"}, "images alone"),
        ({"encoder": "compact-cnn,resnet18"}, "only one network"),
    ],
)
def test_what_cannot_be_mixed_is_refused(options, cause, tower, tmp_path):
    with pytest.raises(ew.InputError, match=cause):
        ew.fit(album(tmp_path, rows=8), "erm", **READING, **ONCE | {"encoder": tower} | options)


def test_each_fold_chooses_a_backbone_and_the_model_holds_only_that(tower, tmp_path):
    """One backbone is cropped to a centre that tells nothing."""
    photos = photo_folder(tmp_path / "photos")
    for path in photos.rglob("*.png"):
        pixels = np.array(Image.open(path))
        pixels[4:-4, 4:-4] = np.random.default_rng(int(path.stem)).integers(256, size=(28, 32, 3))
        Image.fromarray(pixels).save(path)
    blind = save_timm(tmp_path / "blind", "test_vit", embed_dim=8, depth=1, num_heads=1, num_classes=0)
    config = blind / "config.json"
    config.write_text(config.read_text().replace('"crop_pct": 0.9', '"crop_pct": 0.5'))
    study = ew.compare(photos, "linear", encoder=f"{blind},{tower}", out=tmp_path / "run", **ONCE)
    assert study.summary["views"] == [["blind"], ["tower"]]
    assert all(fold["choices"]["linear"]["inputs"] == ["tower"] for fold in study.summary["folds"])
    assert [each.source for each in ew.load(tmp_path / "run").pipeline.preprocessor.featurizers] == ["tower"]
