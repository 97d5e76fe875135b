"""The terms of a text, which must not depend on how a site spells it."""

import unicodedata

import pytest

from elsewhere.features.terms import grams_of, terms_of

SPELLINGS = {
    "turkish capitals": ("k\u0131r\u0131k iyi", "KIRIK \u0130Y\u0130"),
    "greek final sigma": ("\u03c0\u03cc\u03bd\u03bf\u03c2", "\u03a0\u038c\u039d\u039f\u03a3"),
    "yeh and kaf": ("\u06a9\u06cc\u0641 \u06f3", "\u0643\u064a\u0641 \u0663"),
    "stretched": ("\u0633\u0644\u0645", "\u0633\u0640\u0640\u0644\u0645"),
    "invisible": ("fever is high", "fe\xadver \u200eis hi\u2060gh"),
    "entities": ("café & tea <3", "caf&eacute; &amp;&nbsp;t&#101;a &lt;3"),
    "decomposed": ("névé 한국", unicodedata.normalize("NFD", "névé 한국")),
    "typography": ("isn't ER- fine", "isn\u2019t \uff25\uff32\u2212 \ufb01ne"),
}


@pytest.mark.parametrize(("usual", "other"), SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_of_the_same_words_give_the_same_terms(usual, other):
    assert terms_of(other) == terms_of(usual) != []
    assert grams_of(other) == grams_of(usual) != []


def test_accents_tell_words_apart_but_not_their_grams():
    assert terms_of("má") != terms_of("mà")
    assert grams_of("très fâché") == grams_of("tres fache")


def test_punctuation_does_not_part_a_pair_of_words():
    assert terms_of("Good, but (well-made) too.") == terms_of("good but well made too")
