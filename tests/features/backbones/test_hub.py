"""Pretrained models behind a firewall that drops packets, which a silent server on loopback stands for."""

import shutil
import socket
import threading
import zlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
import timm
import torch
from kinds import notes_table, read_notes, save_sentence_model
from photos import FAST, embedder_of, save_timm, save_transformers

import elsewhere as ew
from elsewhere.features.backbones import hub as downloads
from elsewhere.features.backbones import image_models
from elsewhere.features.backbones.embedder import Embedder
from elsewhere.features.backbones.language import POOLING, PROMPTS, READING, STEPS, TOKENIZING, SentenceModel

REVISION = "c0ffee01" * 5


def put_the_hub_at(port, tmp_path, monkeypatch):
    address, constants = f"http://127.0.0.1:{port}", huggingface_hub.constants
    for name, value in {"HF_ENDPOINT": address, "HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A socket that accepts connections and never answers, in the Hub's place. The cache is empty."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        put_the_hub_at(server.getsockname()[1], tmp_path, monkeypatch)
        monkeypatch.setattr(downloads, "PATIENCE_SECONDS", 0.3)
        yield server


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """The paths that are asked of a Hub that answers. It serves the files in `tmp_path`."""
    paths = []

    class Hub(SimpleHTTPRequestHandler):
        def end_headers(self):
            paths.append(self.path)
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("ETag", str(zlib.crc32(self.path.encode())))
            if not (tmp_path / self.path[1:]).exists():
                self.send_header("X-Error-Code", "EntryNotFound")
            super().end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Hub, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        put_the_hub_at(server.server_port, tmp_path, monkeypatch)
        yield paths
        server.shutdown()


def was_asked(server):
    try:
        server.accept()[0].close()
    except BlockingIOError:
        return False
    return True


def cache(folder, repository):
    root = folder.parent / "hub" / f"models--{repository.replace('/', '--')}"
    shutil.copytree(folder, root / "snapshots" / REVISION)
    (root / "refs").mkdir()
    (root / "refs/main").write_text(REVISION)
    return root / "snapshots" / REVISION


def test_a_run_with_text_goes_on_with_the_words_alone(hub):
    with pytest.warns(UserWarning, match="words alone.*no answer"):
        model = ew.fit(read_notes(notes_table("ab", 30)), "linear", **FAST)
    assert {each.source for each in model.pipeline.preprocessor.featurizers} == {"columns", "words"}


@pytest.mark.parametrize(
    ("load", "name"),
    [
        (SentenceModel.pretrained, "a/b"),
        (image_models.pretrained, "a/b"),
        (image_models.pretrained, "resnet18"),
    ],
)
def test_a_model_that_is_not_cached_is_given_up(load, name, hub):
    with pytest.raises(ew.InputError, match="no answer"):
        load(name)
    assert was_asked(hub)


def test_a_cached_sentence_model_asks_nothing(hub, tmp_path):
    folder = save_sentence_model(tmp_path / "bert")
    (folder / POOLING).mkdir()
    (folder / POOLING / "config.json").write_text('{"pooling_mode_cls_token": true}')
    (folder / READING).write_text('{"max_seq_length": 16}')
    (folder / STEPS).write_text('[{}, {"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}]')
    for file in (PROMPTS, TOKENIZING):
        (folder / file).write_text("{}")
    cache(folder, "someone/tiny")
    model = SentenceModel.pretrained("someone/tiny")
    assert model.fingerprint == SentenceModel.pretrained(str(folder)).fingerprint
    assert (model.layers[0]["config"]["pooling_mode"], model.most_tokens, model.revision) == (
        "cls",
        16,
        REVISION,
    )
    assert not was_asked(hub)


def test_a_model_that_transformers_cached_without_its_pooling_is_used_if_the_hub_is_silent(hub, tmp_path):
    cache(save_sentence_model(tmp_path / "bert"), "someone/tiny")
    assert SentenceModel.pretrained("someone/tiny").name == "someone/tiny"
    assert was_asked(hub)


@pytest.mark.parametrize(("save", "kind"), [(save_transformers, "dinov2"), (save_timm, "test_resnet")])
def test_a_cached_backbone_asks_nothing_unless_its_weights_are_missing(save, kind, hub, tmp_path):
    snapshot = cache(save(tmp_path / kind, kind), "someone/tiny")
    assert image_models.pretrained("someone/tiny").blueprint.revision == REVISION
    assert not was_asked(hub)
    (snapshot / "model.safetensors").unlink()
    with pytest.raises(ew.InputError, match="The Hub gave no answer"):
        image_models.pretrained("someone/tiny")


def test_cached_weights_serve_a_name_of_timms(hub, tmp_path):
    folder = save_timm(tmp_path / "timm", "test_resnet")
    snapshot = cache(folder, timm.get_pretrained_cfg_value("test_resnet", "hf_hub_id"))
    (snapshot / "config.json").unlink()  # timm downloads none
    named, local = (image_models.pretrained(name).state_dict() for name in ("test_resnet", str(folder)))
    assert all(torch.equal(named[name], local[name]) for name in local)
    assert not was_asked(hub)


@pytest.mark.parametrize(
    ("save", "load"),
    [
        (save_sentence_model, SentenceModel.pretrained),
        (partial(save_timm, name="test_resnet"), image_models.pretrained),
        (partial(save_transformers, kind="dinov2"), image_models.pretrained),
    ],
)
def test_a_hub_that_answers_is_asked_only_the_first_time(save, load, asked, tmp_path):
    for revision in ("main", REVISION):
        save(tmp_path / "someone/tiny/resolve" / revision)
    load("someone/tiny")
    assert any(path.endswith("model.safetensors") for path in asked)
    asked.clear()
    load("someone/tiny")
    assert not asked


def test_the_pooling_that_a_cache_lacks_is_fetched_for_the_cached_revision(asked, tmp_path):
    cache(save_sentence_model(tmp_path / "bert"), "someone/tiny")
    (pooling := tmp_path / "someone/tiny/resolve" / REVISION / POOLING / "config.json").parent.mkdir(
        parents=True
    )
    pooling.write_text('{"pooling_mode_cls_token": true}')
    assert SentenceModel.pretrained("someone/tiny").layers[0]["config"]["pooling_mode"] == "cls"
    assert not any("main" in path or "safetensors" in path for path in asked)


@pytest.mark.parametrize(("save", "kind"), [(save_transformers, "dinov2"), (save_timm, "test_resnet")])
def test_the_revision_is_recorded_and_is_no_part_of_the_fingerprint(save, kind, hub, tmp_path):
    cache(save(tmp_path / kind, kind), "someone/tiny")
    from_hub, local = embedder_of("someone/tiny"), embedder_of(tmp_path / kind)
    assert Embedder.restore(*from_hub.dump()).backbone.blueprint.revision == REVISION
    assert local.backbone.blueprint.revision is None
    assert from_hub.fingerprint == local.fingerprint
