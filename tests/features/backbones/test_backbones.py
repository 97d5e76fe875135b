"""Pretrained backbones, fine-tuning, and the models that they leave."""

import os
import shutil
import subprocess
import sys
from itertools import count

import numpy as np
import pandas as pd
import pytest
import torch
from photos import COLOURS, photo_folder, picture, save, save_timm, save_transformers
from PIL import Image
from problems import QUICK, contents, plan_of
from torch import nn

import elsewhere as ew
from elsewhere.features.backbones import embedder, image_models
from elsewhere.features.backbones.embedder import Embedder
from elsewhere.features.backbones.framing import Framing
from elsewhere.learners.linear import fitted_head
from elsewhere.neural.trainer import Training
from elsewhere.study.execution import dispatch
from elsewhere.study.execution.trials import Split

ONE_FOLD = QUICK | {"trials": 1, "steps": 4, "test_domains": "a"}


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return save_timm(tmp_path_factory.mktemp("resnet"), "test_resnet")


@pytest.fixture
def root(tmp_path):
    return photo_folder(tmp_path / "photos")


@pytest.fixture
def decoded(monkeypatch):
    """How many images have been framed for a backbone or a cache, by call."""
    counts, read = [], Framing.read
    monkeypatch.setattr(
        Framing,
        "read",
        lambda self, sources, scale: counts.append(len(sources)) or read(self, sources, scale),
    )
    return counts


def smooth_picture():
    return picture((120, 120, 120), 0, (6, 5)).resize((300, 260), Image.Resampling.BICUBIC)


def their_features(name, image):
    """By each library's own way of using a model."""
    import timm
    import transformers

    if "timm" in name:
        model = timm.create_model(
            f"{'local-dir' if name[0] == '/' else 'hf-hub'}:{name}", True, num_classes=0
        )
        transform = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
        return model.eval()(transform(image)[None])
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(image, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(name)
    outputs = getattr(model, "vision_model", model)(**inputs)
    return outputs.last_hidden_state[:, 0] if name.endswith("vit") else outputs.pooler_output.flatten(1)


def check_backbone(name, folder):
    sources = np.fromiter([smooth_picture()], object)
    backbone = image_models.pretrained(name)
    frozen, last = (Embedder(backbone.blueprint.framing, backbone, finetune) for finetune in ("none", "last"))
    features = frozen.uncached(sources)
    with torch.no_grad():
        expected = their_features(name, sources[0]).numpy()
        through_tail = last.final_block(torch.tensor(last.uncached(sources)[:]).float()).numpy()
    assert np.linalg.norm(features - expected) < 0.03 * np.linalg.norm(expected)
    assert np.linalg.norm(features - through_tail) < 0.003 * np.linalg.norm(features)
    assert sum(map(torch.numel, last.final_block.parameters())) < 0.8 * sum(
        map(torch.numel, backbone.parameters())
    )
    reloaded = Embedder.restore(*frozen.dump()).uncached(sources)
    assert np.linalg.norm(features - reloaded) < 1e-5 * np.linalg.norm(features)


def test_timms_other_ways_to_crop(tmp_path):
    import timm

    backbone = image_models.pretrained(str(save_timm(tmp_path / "squash", "test_resnet", "squash")))
    theirs = timm.data.create_transform(
        **timm.data.resolve_model_data_config(backbone.model), normalize=False
    )
    ours = backbone.blueprint.framing.read(np.fromiter([smooth_picture()], object))[0]
    assert np.array_equal(ours, theirs(smooth_picture()))
    with pytest.warns(UserWarning, match="timm pads images"):
        image_models.pretrained(str(save_timm(tmp_path / "border", "test_resnet", "border")))


@pytest.mark.parametrize(
    "kind",
    [
        "test_resnet",
        "test_vit",
        "test_convnext",
        "dinov2",
        "vit",
        "deit",
        "resnet",
        "convnext",
        "clip",
        "siglip",
    ],
)
@pytest.mark.filterwarnings("error:.*has preprocessing beyond")
def test_a_backbone_gives_its_librarys_features_splits_and_reloads(kind, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    saved = save_timm(folder / "timm", kind) if "test" in kind else save_transformers(folder / kind, kind)
    check_backbone(str(saved), folder)


@pytest.mark.filterwarnings("error:.*has preprocessing beyond")
@pytest.mark.parametrize(
    "name", ["timm/resnet18.a1_in1k", "facebook/dinov2-small", "google/siglip-base-patch16-224"]
)
def test_so_do_the_real_ones(name, real_data, tmp_path):
    real_data("pacs-sample")  # only those who have set up real data wait for downloads
    check_backbone(name, tmp_path)


def test_features_are_computed_once_by_content_and_backbone(root, resnet, tmp_path, decoded):
    study = ew.compare(root, encoder=resnet, **ONE_FOLD)
    assert study.summary["methods"].keys() >= {"constant", "linear", "trees", "erm", "iib", "twins-erm"}
    assert study.summary["recommended"]["mean"] > 0.9
    assert sum(decoded) == 72
    moved = root.rename(tmp_path / "moved")
    save(picture(COLOURS["lime"], 1000), moved / "b/lime/new.png")
    ew.compare(moved, "irm", encoder=shutil.copytree(resnet, tmp_path / "renamed"), **ONE_FOLD)
    assert sum(decoded) == 73
    ew.compare(moved, "linear", encoder=save_transformers(tmp_path / "other", "dinov2"), **ONE_FOLD)
    assert sum(decoded) == 2 * 73


def test_embedding_goes_on_where_it_stopped(root, resnet, decoded, monkeypatch):
    monkeypatch.setattr(embedder, "MOST_IMAGES", 10)
    with monkeypatch.context() as patch:
        put, calls = embedder.Cache.put, count()

        def put_three_batches(cache, *rest):
            return 1 / 0 if "features" in cache.path.name and next(calls) == 3 else put(cache, *rest)

        patch.setattr(embedder.Cache, "put", put_three_batches)
        with pytest.raises(ZeroDivisionError):
            ew.compare(root, "linear", encoder=resnet, **ONE_FOLD)
    decoded.clear()
    ew.compare(root, "linear", encoder=resnet, **ONE_FOLD)
    assert sum(decoded) == 72 - 30


@pytest.mark.parametrize("finetune", ["last", "all"])
def test_fine_tuning_starts_from_a_fitted_head_and_keeps_batch_norms_statistics(finetune, root, resnet):
    plan = plan_of(ew.read(root), "erm", encoder=resnet, finetune=finetune, steps=3)
    prepared, (erm,) = plan.prepare(Split(("a",), 0), "encoded"), plan.methods
    training = Training(
        [(erm.learner.method, erm.learner.recipe, 0)], prepared.examples, plan.problem.encoder, 0
    )
    training._start_head()
    before = training.now(0).state
    x, y = prepared.validation.x, prepared.validation.y
    assert np.mean(training.fitted(before).outputs(x).argmax(1) == y) > 0.9
    list(training)
    after = training.now(0).state
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if "running" not in name and "tracked" not in name}
    assert any("layer1" in name for name in changed) == (finetune == "all")


def test_only_training_images_are_augmented(root, resnet):
    plan = plan_of(ew.read(root), "erm", encoder=resnet, finetune="all")
    prepared, (erm,) = plan.prepare(Split(("a",), 0), "encoded"), plan.methods
    batch = next(
        Training(
            [(erm.learner.method, erm.learner.recipe, 0)], prepared.examples, plan.problem.encoder, 0
        ).batches
    )
    assert batch.x.dtype == torch.uint8  # until it is on its device
    plain = prepared.examples.x[batch.index.numpy()] / 255
    assert (np.abs(batch.to(torch.device("cpu")).x.numpy() - plain).mean((1, 2, 3)) > 0.02).all()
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


def test_mixed_precision_is_for_the_encoders_training_alone(root):
    class Noting(nn.LazyLinear):
        cls_to_become = None

        def forward(self, x):
            z = super().forward(x)
            seen.add((self.training, z.dtype))
            return z

    seen, encoder = set(), nn.Sequential(nn.Flatten(), Noting(4))
    ew.compare(root, "twins-erm", encoder=encoder, image_size=8, settings={"precision": "mixed"}, **ONE_FOLD)
    assert seen == {(True, torch.bfloat16), (False, torch.float32)}


def test_fine_tuning_is_the_same_when_paused_or_in_other_processes(root, resnet, tmp_path, monkeypatch):
    study = {"data": root, "methods": "iib", "encoder": resnet, "finetune": "all", **ONE_FOLD}
    ew.compare(**study, out=tmp_path / "straight")
    monkeypatch.setattr(dispatch, "UNIT_SECONDS", 0)
    ew.compare(**study | {"jobs": 2}, out=tmp_path / "paused")
    assert contents(tmp_path / "paused") == contents(tmp_path / "straight")


@pytest.mark.parametrize("finetune", ["none", "last"])
def test_the_held_out_domains_images_change_nothing_in_its_fold(finetune, root, resnet):
    def run():
        plan = plan_of(ew.read(root), "erm", encoder=resnet, finetune=finetune)
        prepared = plan.prepare(Split(("a",), 0), "encoded")
        return prepared.examples.x[:], *(fitted_head(prepared.examples) or ())

    before = run()
    for n, path in enumerate((root / "a").rglob("*.png")):
        picture((250, 250, 250), n).save(path)
    assert all(np.array_equal(*pair) for pair in zip(before, run(), strict=True))


def test_saved_models_predict_offline_as_their_runs_did(root, resnet, tmp_path):
    dino = save_transformers(tmp_path / "dino", "dinov2")
    ways = [(dino, "none"), (dino, "last"), (shutil.copytree(resnet, tmp_path / "timm"), "all")]
    expected, data = [], ew.read(root)
    for n, (encoder, finetune) in enumerate([*ways, ("compact-cnn", None)]):
        options = {"encoder": encoder, "finetune": finetune}
        model = ew.compare(data, "iib", out=tmp_path / f"run{n}", **options, **ONE_FOLD).model
        cached = model.pipeline.features(plan_of(data, "iib", **options).splitter.embed())
        expected.append(model.pipeline.of_features(cached))
    shutil.rmtree(dino)
    shutil.rmtree(tmp_path / "timm")
    script = """
import socket, numpy, elsewhere as ew
socket.socket.connect = socket.getaddrinfo = None
numpy.save("found.npy", [ew.load(f"run{n}/model").predict_proba("photos") for n in range(4)])
"""
    empty = dict.fromkeys(["HF_HOME", "HF_HUB_CACHE", "ELSEWHERE_CACHE"], str(tmp_path / "empty"))
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | empty, check=True)
    assert np.load(tmp_path / "found.npy") == pytest.approx(np.array(expected), abs=1e-3)


def test_the_commands_take_folders_files_and_tables(cli, root, resnet):
    fitted = cli("fit photos --method linear --jobs 1 --out m --encoder", resnet)
    assert fitted.status == 0
    assert "Embedding 72 images" in fitted.err
    assert cli("predict m photos/a/lime photos/b/plum/3.png --out p.csv").status == 0
    found = pd.read_csv("p.csv")
    assert list(found) == ["file", "prediction", *(f"probability_{name}" for name in COLOURS)]
    assert (found["file"].iloc[-1], list(found["prediction"])) == (
        "photos/b/plum/3.png",
        ["lime"] * 8 + ["plum"],
    )

    (root / "t.csv").write_text("id,photo,class\n7,a/lime/0.png,lime\n8,a/plum/0.png,lime\n")
    assert (
        cli("predict m photos/t.csv --keep id").out.splitlines()[2].startswith("8,photos/a/plum/0.png,plum,")
    )
    assert "0.5000" in cli("evaluate m photos/t.csv --metric accuracy").out
    (root / "a/lime").rename(root / "a/LIME")
    (root / "a/LIME/bad.png").touch()
    for command in ("predict", "evaluate"):
        assert "1 of 25 images cannot be read" in cli(f"{command} m photos/a").err
    assert len(cli("predict m photos/a --skip-unreadable").out.splitlines()) == 25
    assert "1.0000" in cli("evaluate m photos/a --skip-unreadable").out
    assert ew.load("m").predict([Image.open(root / "b/plum/0.png")]).tolist() == ["plum"]


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("finetune", ["none", "last", "all"])
def test_every_method_trains_on_a_backbone(finetune, root, resnet):
    options = {"selection": "training-domain", "steps": 2, "settings": {"checkpoints": 1, "batch_size": 6}}
    study = ew.compare(root, "all", encoder=resnet, finetune=finetune, **ONE_FOLD | options)
    assert study.scores["mean"].notna().sum() >= 22


def test_a_backbone_takes_arrays_of_pixels_and_a_table_may_ask_for_a_number(root, resnet):
    paths = sorted(root.rglob("*.png"))
    pixels = np.stack([np.asarray(Image.open(path)).transpose(2, 0, 1) for path in paths])
    table = pd.DataFrame(
        {"path": paths, "site": [p.parts[-3] for p in paths], "red": pixels[:, 0].mean((1, 2))}
    )
    options = {"encoder": resnet, "settings": {"l2": 1}, **QUICK}
    of_files = ew.fit(ew.read(table, target="red", domain="site"), "linear", **options)
    of_arrays = ew.fit(ew.read(x=pixels, y=table["red"], domain=table["site"]), "linear", **options)
    assert of_files.predict(table) == pytest.approx(of_arrays.predict(pixels))
    assert of_files.predict(table) == pytest.approx(table["red"], abs=15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "resnet81"}, "Did you mean 'resnet18'"),
        ({"encoder": "./absent"}, "Cannot load the image model 'absent'"),
        ({"finetune": "some"}, "Choose from: none, last, all"),
        ({"encoder": "compact-cnn", "finetune": "last"}, "needs a pretrained backbone"),
        ({"finetune": "last", "methods": "linear,erm"}, "linear cannot fine-tune"),
    ],
)
def test_mistakes_are_explained(options, message, root, resnet):
    with pytest.raises(ew.InputError, match=message):
        ew.compare(root, **{"encoder": resnet} | options)


def test_a_missing_extra_gives_the_command_that_installs_it(root, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ew.InputError, match=r"vision extra: pip install 'timm>=.* 'transformers>="):
        ew.compare(root)


@pytest.mark.parametrize("finetune", ["none", "last"])
def test_several_devices_share_the_embedding_and_give_the_same(finetune, root, resnet, tmp_path, monkeypatch):
    """Numbered CPU devices stand in for GPUs."""
    monkeypatch.setattr(embedder, "MOST_IMAGES", 10)
    images, lent, used, found = ew.read(root).x, embedder.lent, [], []
    monkeypatch.setattr(
        embedder, "lent", lambda network, device: used.append(device) or lent(network, device)
    )
    for devices in (["cpu"], ["cpu:0", "cpu:1"]):
        monkeypatch.setenv("ELSEWHERE_CACHE", str(tmp_path / f"cache-{len(devices)}"))
        own = plan_of(ew.read(root), "erm", encoder=resnet, finetune=finetune).encoding.embedder
        own.prepare(images, devices)
        found.append(own.inputs(images)[:])
    assert sorted(used) == ["cpu", "cpu:0", "cpu:1"]
    assert np.array_equal(*found)


def test_a_final_block_takes_its_rotary_positions_to_its_device(tmp_path):
    import transformers as t

    layers = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    t.DINOv3ViTModel(t.DINOv3ViTConfig(**layers, image_size=32, patch_size=8)).save_pretrained(tmp_path)
    t.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    backbone = image_models.pretrained(str(tmp_path))
    own = Embedder(backbone.blueprint.framing, backbone, "last")
    activations = torch.zeros(2, *own.samples["activations"].shape[1:], device="meta")
    assert own.final_block.to("meta")(activations).shape == (2, 16)


def test_under_the_protocol_photos_are_squashed_and_no_head_is_fitted(root, resnet, units):
    ew.compare(root, "erm", encoder=resnet, protocol="domainbed", repeats=1, **ONE_FOLD | {"steps": 1})
    ((prepared, unit),) = units
    (candidate,) = unit.candidates.values()
    assert prepared.examples.frozen_features is None
    assert prepared.examples.x.read.func.__self__.shorter == 0
    assert (candidate.learner.recipe.lr, candidate.learner.recipe.rows_in_a_step(2)) == (5e-5, 64)
