"""Studies on a pretrained backbone, frozen or fine-tuned, and the models that they leave."""

import shutil
import socket
from pathlib import Path

import cloudpickle
import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from photos import COLOURS, FAST, embedder_of, photo_folder, picture, save_timm, save_transformers
from PIL import Image
from problems import contents
from safetensors.torch import load_file
from torch import nn

import elsewhere as ew
from elsewhere.features.backbones.framing import Framing
from elsewhere.study.execution import dispatch, executors

SHORT = FAST | {"steps": 2, "settings": {"checkpoints": 1, "batch_size": 6}}
ONE_FOLD = SHORT | {"test_domains": "a", "refit": False}


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return save_timm(tmp_path_factory.mktemp("resnet"), "test_resnet")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A folder of 45 images, which no test changes."""
    return photo_folder(tmp_path_factory.mktemp("photos"), each=5)


@pytest.fixture
def root(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "photos")


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("finetune", ["last", "all"])
def test_every_method_fine_tunes_a_backbone(finetune, photos, tmp_path):
    shallow = save_transformers(tmp_path, "resnet")
    study = ew.compare(photos, "all", encoder=shallow, finetune=finetune, **ONE_FOLD)
    assert study.scores["mean"].notna().sum() >= 22


def test_frozen_features_get_the_default_methods_of_a_table(photos, resnet):
    summary = ew.compare(
        photos, encoder=resnet, **FAST | {"steps": 2, "test_domains": "a", "refit": False}
    ).summary
    assert summary["methods"].keys() >= {"constant", "linear", "trees", "erm", "iib", "twins-erm"}
    assert summary["recommended"]["mean"] > 0.9


@pytest.mark.parametrize("finetune", ["last", "all"])
def test_fine_tuning_starts_from_a_fitted_head_and_keeps_batch_norms_statistics(
    finetune, photos, resnet, tmp_path
):
    model = ew.fit(photos, "erm", encoder=resnet, finetune=finetune, out=tmp_path / "model", **SHORT)
    assert model.evaluate(photos, metric="accuracy")["accuracy"].min() > 0.9  # after two small steps
    before, stored = (
        load_file(resnet / "model.safetensors"),
        load_file(tmp_path / "model/weights.safetensors"),
    )
    after = {key.removeprefix("encoder.model."): value for key, value in stored.items() if "encoder." in key}
    changed = {name for name in after if not torch.equal(before[name], after[name])}
    assert changed == {name for name in after if "running" not in name and "tracked" not in name}
    assert any("layer1" in name for name in changed) == (finetune == "all")


def test_only_training_images_are_augmented(photos, resnet, monkeypatch, units):
    augmented, augment = set(), Framing.augment

    def note(self, sources, rng, scale):
        augmented.update(sources)
        return augment(self, sources, rng, scale)

    monkeypatch.setattr(Framing, "augment", note)
    ew.compare(photos, "erm", encoder=resnet, finetune="all", **ONE_FOLD)
    prepared, _ = units[0]
    training = prepared.examples.x
    assert set() < augmented <= set(training.items)
    assert {Path(file).parts[-3] for file in training.items} == {"b", "c"}
    varied = training.augment(training.items, np.random.default_rng(0))
    assert varied.dtype == np.uint8  # until a batch is on its device
    assert np.abs(varied.astype(int) - training[:]).mean((1, 2, 3)).min() > 5
    assert np.array_equal(prepared.validation.x[:], prepared.validation.x[:])


def test_the_augmentation_has_domainbeds_statistics():
    from torchvision import transforms as t

    image = Image.fromarray(np.dstack([*np.indices((32, 32)) * 7, np.full((32, 32), 90)]).astype(np.uint8))
    steps = [t.RandomResizedCrop(32, (0.7, 1)), t.RandomHorizontalFlip(), t.ColorJitter(*[0.3] * 4)]
    torch.manual_seed(0)
    theirs = np.stack([t.Compose([*steps, t.RandomGrayscale()])(image) for _ in range(800)])
    ours = Framing(32, 32).augment(np.fromiter([image] * 800, object), np.random.default_rng(0))
    for statistic in (np.mean, np.std):
        assert np.abs(statistic(ours, 0) - statistic(theirs, 0).transpose(2, 0, 1)).mean() < 3
    assert np.mean(np.ptp(ours, axis=1).max((1, 2)) == 0) == pytest.approx(0.1, abs=0.03)


def test_mixed_precision_is_for_the_encoders_training_alone(photos):
    class Noting(nn.LazyLinear):
        cls_to_become = None

        def forward(self, x):
            z = super().forward(x)
            seen.add((self.training, z.dtype))
            return z

    seen, encoder = set(), nn.Sequential(nn.Flatten(), Noting(4))
    ew.compare(
        photos, "twins-erm", encoder=encoder, image_size=8, **ONE_FOLD | {"settings": {"precision": "mixed"}}
    )
    assert seen == {(True, torch.bfloat16), (False, torch.float32)}


def test_fine_tuning_is_the_same_when_paused_and_sent_to_a_worker(photos, resnet, tmp_path, monkeypatch):
    study = ONE_FOLD | {"encoder": resnet, "finetune": "all", "steps": 3, "settings": {"batch_size": 6}}
    ew.compare(photos, "iib", out=tmp_path / "straight", **study)
    run_unit = executors.run_unit
    monkeypatch.setattr(dispatch, "UNIT_SECONDS", 0)
    monkeypatch.setattr(
        executors, "run_unit", lambda *work: run_unit(*cloudpickle.loads(cloudpickle.dumps(work)))
    )
    ew.compare(photos, "iib", out=tmp_path / "paused", **study)
    assert contents(tmp_path / "paused") == contents(tmp_path / "straight")


@pytest.mark.parametrize("finetune", ["none", "last"])
def test_the_held_out_domains_images_change_nothing_in_its_fold(finetune, root, resnet, units):
    def trained_on():
        units.clear()
        ew.compare(root, "erm", encoder=resnet, finetune=finetune, **ONE_FOLD)
        return units[0][0].examples

    before = trained_on()
    for n, path in enumerate((root / "a").rglob("*.png")):
        picture((250, 250, 250), n).save(path)
    after = trained_on()
    assert np.array_equal(before.x[:], after.x[:])
    assert np.array_equal(before.frozen_features, after.frozen_features)
    assert (after.frozen_features is None) == (finetune == "none")


@pytest.mark.parametrize(
    ("kind", "finetune"),
    [("dinov2", "none"), ("dinov2", "last"), ("test_resnet", "all"), ("compact-cnn", None)],
)
def test_a_saved_model_predicts_offline_as_it_did_in_its_run(kind, finetune, photos, tmp_path, monkeypatch):
    save = save_timm if kind == "test_resnet" else save_transformers
    encoder = save(tmp_path / "checkpoint", kind) if finetune else kind
    size = None if finetune else 8
    model = ew.fit(
        photos, "iib", encoder=encoder, finetune=finetune, image_size=size, out=tmp_path / "model", **SHORT
    )
    (featurizer,) = model.pipeline.preprocessor.featurizers
    cached = {featurizer.key: featurizer.embed_cached(ew.read(photos).x, "cpu", progress=False)}
    expected = model.pipeline.of_features(model.pipeline.features(cached))

    shutil.rmtree(tmp_path / "checkpoint", ignore_errors=True)
    monkeypatch.setenv("ELSEWHERE_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(socket.socket, "connect", None)
    monkeypatch.setattr(socket, "getaddrinfo", None)
    assert ew.load(tmp_path / "model").predict_proba(photos) == pytest.approx(expected, abs=1e-3)


def test_the_commands_take_folders_files_and_tables(cli, root, resnet):
    fitted = cli("fit photos --method linear --trials 1 --jobs 1 --out m --encoder", resnet)
    assert fitted.status == 0
    assert "Embedding 45 images" in fitted.err
    assert cli("predict m photos/a/lime photos/b/plum/3.png --out p.csv").status == 0
    found = pd.read_csv("p.csv")
    assert list(found) == ["file", "prediction", *(f"probability_{name}" for name in COLOURS)]
    assert (found["file"].iloc[-1], list(found["prediction"])) == (
        "photos/b/plum/3.png",
        ["lime"] * 5 + ["plum"],
    )

    (root / "t.csv").write_text("id,photo,class\n7,a/lime/0.png,lime\n8,a/plum/0.png,lime\n")
    assert (
        cli("predict m photos/t.csv --keep id").out.splitlines()[2].startswith("8,photos/a/plum/0.png,plum,")
    )
    assert "0.5000" in cli("evaluate m photos/t.csv --metric accuracy").out
    (root / "a/lime").rename(root / "a/LIME")
    (root / "a/LIME/bad.png").touch()
    for command in ("predict", "evaluate"):
        assert "1 of 16 images cannot be read" in cli(f"{command} m photos/a").err
    assert len(cli("predict m photos/a --skip-unreadable").out.splitlines()) == 16
    assert "1.0000" in cli("evaluate m photos/a --skip-unreadable").out
    assert ew.load("m").predict([Image.open(root / "b/plum/0.png")]).tolist() == ["plum"]


def test_a_backbone_takes_arrays_of_pixels_and_a_table_may_ask_for_a_number(photos, resnet):
    paths = sorted(photos.rglob("*.png"))
    pixels = np.stack([np.asarray(Image.open(path)).transpose(2, 0, 1) for path in paths])
    table = pd.DataFrame(
        {"path": paths, "site": [p.parts[-3] for p in paths], "red": pixels[:, 0].mean((1, 2))}
    )
    options = {"encoder": resnet, "settings": {"l2": 1}, **FAST}
    of_files = ew.fit(ew.read(table, target="red", domain="site"), "linear", **options)
    of_arrays = ew.fit(ew.read(x=pixels, y=table["red"], domain=table["site"]), "linear", **options)
    assert of_files.predict(table) == pytest.approx(of_arrays.predict(pixels))
    assert of_files.predict(table) == pytest.approx(table["red"], abs=15)


def test_a_final_block_takes_its_rotary_positions_to_its_device(tmp_path):
    layers = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.DINOv3ViTConfig(**layers, image_size=32, patch_size=8)
    transformers.DINOv3ViTModel(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    own = embedder_of(tmp_path, "last")
    activations = torch.zeros(2, *own.samples["activations"].shape[1:], device="meta")
    assert own.final_block.to("meta")(activations).shape == (2, 16)


def test_under_the_protocol_photos_are_squashed_and_no_head_is_fitted(photos, resnet, units):
    ew.compare(
        photos,
        "erm",
        encoder=resnet,
        protocol="domainbed",
        repeats=1,
        test_domains="a",
        **FAST | {"steps": 1},
    )
    ((prepared, unit),) = units
    (candidate,) = unit.candidates.values()
    assert prepared.examples.frozen_features is None
    assert prepared.examples.x.read.func.__self__.shorter == 0
    assert (candidate.learner.recipe.lr, candidate.learner.recipe.rows_in_a_step(2)) == (5e-5, 64)
