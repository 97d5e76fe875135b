"""Sentence models: their pooling, and their cache."""

import json
import shutil

import numpy as np
import pytest
import torch
from kinds import FILLERS, save_sentence_model

from elsewhere import InputError
from elsewhere.core.stored import Attachments
from elsewhere.features import encoder_choice
from elsewhere.features.backbones.language import SentenceModel


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_sentence_model(tmp_path_factory.mktemp("models") / "bert")


def test_an_embedding_is_the_mean_of_the_tokens_whatever_else_is_in_the_batch(bert):
    from tokenizers import Tokenizer
    from transformers import AutoModel

    texts = ["fever", " ".join(FILLERS), "the patient was fit"]
    tokenizer, network = Tokenizer.from_file(str(bert / "tokenizer.json")), AutoModel.from_pretrained(bert)
    for text, found in zip(texts, SentenceModel.pretrained(str(bert)).uncached(texts), strict=True):
        mean = network(torch.tensor([tokenizer.encode(text).ids])).last_hidden_state[0].mean(0).detach()
        assert found == pytest.approx((mean / mean.norm()).numpy(), abs=1e-5)


def saved_by_the_library(bert, folder, pooling, length=20, dense=False, **options):
    """Return a model that sentence-transformers has saved in a folder, and has read back."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules
    from transformers import PreTrainedTokenizerFast

    bare = shutil.copytree(bert, folder.with_name("bare"))
    PreTrainedTokenizerFast(tokenizer_file=str(bert / "tokenizer.json"), pad_token="[UNK]").save_pretrained(
        bare
    )
    layers = [modules.Transformer(str(bare), max_seq_length=length), modules.Pooling(24, **pooling)]
    layers += [modules.Normalize(), modules.Dense(24, 6)] if dense else []
    SentenceTransformer(modules=layers, device="cpu", **options).save(str(folder), create_model_card=False)
    return SentenceTransformer(str(folder), device="cpu", local_files_only=True)


@pytest.mark.parametrize(
    ("pooling", "options"),
    [
        ({"pooling_mode": "cls"}, {"length": 5}),
        ({"pooling_mode": ["max", "lasttoken"]}, {}),
        ({"pooling_mode": "weightedmean"}, {"dense": True}),
        ({"include_prompt": False}, {"prompts": {"note": "the patient "}, "default_prompt_name": "note"}),
    ],
)
def test_a_stored_model_embeds_as_sentence_transformers_does(pooling, options, bert, tmp_path):
    theirs = saved_by_the_library(bert, tmp_path / "saved", pooling, **options)
    attachments = Attachments()
    stored = json.dumps(SentenceModel.pretrained(str(tmp_path / "saved")).dump(attachments))
    ours = SentenceModel.restore(json.loads(stored), attachments)
    texts = ["fever", " ".join(3 * FILLERS), "the patient was fit"]
    assert ours.uncached(texts) == pytest.approx(theirs.encode(texts, normalize_embeddings=True), abs=1e-5)
    assert ours.are_cut_off(texts).tolist() == [False, True, False]
    assert {name.rpartition(".")[2] for name in attachments.files} == {"json", "safetensors"}


def test_a_layer_that_cannot_be_stored_is_refused_by_name(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "bert")
    steps = [
        {"type": "sentence_transformers.models.Transformer", "path": ""},
        {"type": "my.Mixer", "path": "1"},
    ]
    (folder / "modules.json").write_text(json.dumps(steps))
    with pytest.raises(InputError, match="layer of the kind 'Mixer'"):
        SentenceModel.pretrained(str(folder))


def test_a_text_is_embedded_once(bert, monkeypatch):
    model, embedded, features = SentenceModel.pretrained(str(bert)), [], SentenceModel._features
    monkeypatch.setattr(
        SentenceModel,
        "_features",
        lambda self, texts, net: embedded.extend(texts) or features(self, texts, net),
    )
    first = model.cached(["fever", "cough"], "cpu", False)
    second = model.cached(["pain", "cough"], "cpu", False)
    assert embedded == ["fever", "cough", "pain"]
    assert np.array_equal(first[1], second[1])


def test_the_default_model_knows_a_paraphrase(real_data):
    real_data("text")  # it is downloaded, as the real backbones are
    model = SentenceModel.pretrained(encoder_choice.FOR_ENGLISH)
    stored = model.dump(Attachments())
    assert (stored["most_tokens"], len(stored["revision"])) == (512, 40)
    fever, same, other = model.uncached(
        ["I have a fever", "I have a high temperature", "I have a new bicycle"]
    )
    assert fever @ same > fever @ other
