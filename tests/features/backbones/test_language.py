"""Sentence models: their pooling, and their cache."""

import numpy as np
import pytest
import torch
from kinds import FILLERS, save_sentence_model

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
    fever, same, other = SentenceModel.pretrained(encoder_choice.FOR_ENGLISH).uncached(
        ["I have a fever", "I have a high temperature", "I have a new bicycle"]
    )
    assert fever @ same > fever @ other
