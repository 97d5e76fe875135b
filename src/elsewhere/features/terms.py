"""How a text becomes terms: its words, its pairs of neighbouring words, and its character n-grams.

Sites spell the same words differently, so a text is first brought to one spelling. Each step rests on a
standard or on a property that Unicode gives its characters, and none asks what language the text is in.
"""

import html
import unicodedata
from itertools import pairwise

import regex

from elsewhere.data.tables.cells import UNSPACED

GRAM = 4  # characters, of which the first or the last may be the space beside a word

# Soft hyphens, marks of direction and the like are invisible. Others only stretch a cursive word.
NEEDLESS = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Joining_Type=Join_Causing}]")
SECOND_DOT = regex.compile(r"(?<=\p{Soft_Dotted})\u0307")  # case folding leaves it after the i of İ
DASH, OTHER_DIGIT = regex.compile(r"\p{Dash}"), regex.compile(r"[^\D0-9]")
ACCENT = regex.compile(r"[\p{Diacritic}&&\p{Nonspacing_Mark}]", regex.VERSION1)
# Keyboards differ in which apostrophe, yeh and kaf they give, and no normal form of Unicode joins those.
LOOKALIKES = str.maketrans("\u2018\u2019\u02bc\u064a\u06cc\u06a9", "'''\u0649\u0649\u0643")

LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
LETTERS = rf"{LETTER}+(?:'{LETTER}+)*"
ALONE = rf"(?=[{UNSPACED}\p{{So}}!?])\X"  # a character of a script without spaces, an emoji, ! or ?
SIGNS = rf"(?:[\p{{S}}\p{{Dash}}]|[[\p{{P}}\p{{S}}]--[\p{{So}}!?]]{{2,}})(?!{LETTER})"
WORD = regex.compile(f"{LETTERS}|{ALONE}|{SIGNS}", regex.VERSION1)
WORD_OF_FORMAT_2 = regex.compile(f"{LETTERS}|{ALONE}", regex.VERSION1)


def as_displayed(text: str) -> str:
    """Return a text without HTML's entities and invisible characters, in Unicode's form NFKC.

    >>> as_displayed("Caf&eacute; ﬁ&shy;ne")
    'Café fine'
    """
    text = html.unescape(text)
    return text if text.isascii() else unicodedata.normalize("NFKC", NEEDLESS.sub("", text))


def folded(text: str) -> str:
    """Return a text in one spelling: as it is displayed, in lower case, and with plain digits and dashes.

    >>> folded("İYİ Straße ER− ٣")
    'iyi strasse er- 3'
    """
    text = as_displayed(text).upper().casefold()  # letters that share a capital become one
    if text.isascii():
        return text
    text = DASH.sub("-", SECOND_DOT.sub("", text)).translate(LOOKALIKES)
    return unicodedata.normalize("NFKC", OTHER_DIGIT.sub(lambda digit: _plain_digit(digit[0]), text))


def words_of(text: str) -> list[str]:
    """Return the words of a text in any script. Signs are words too, but for ordinary punctuation.

    >>> words_of("Doesn't hurt :) Follow-up, ER+, हिन्दी 头痛")
    ["doesn't", 'hurt', ':)', 'follow', 'up', 'er', '+', 'हिन्दी', '头', '痛']
    """
    words: list[str] = WORD.findall(folded(text))
    return words


def plain_words_of(text: str) -> list[str]:
    """Return the words that start with a letter, since numbers and signs are alike in every language."""
    return [word for word in words_of(text) if word[0].isalpha()]


def without_word(text: str, word: str) -> str:
    """Return a `folded` text without one of its words, wherever that stands.

    >>> without_word("no pain, no nodes", "no")
    ' pain,  nodes'
    """
    return WORD.sub(lambda found: "" if found[0] == word else found[0], text)


def terms_of(text: str) -> list[str]:
    """Return a text's words, and then its pairs of neighbouring words."""
    return _with_pairs(words_of(text))


def grams_of(text: str) -> list[str]:
    """Return the character n-grams of each stretch of a text between spaces.

    They have no accents, so that a site which writes none shares them with the other sites.

    >>> grams_of("Névé :)")
    [' nev', 'neve', 'eve ', ' :) ']
    """
    text = folded(text)
    if not text.isascii():
        text = unicodedata.normalize("NFC", ACCENT.sub("", unicodedata.normalize("NFD", text)))
    return [gram for piece in text.split() for gram in _grams_of_piece(piece)]


def terms_of_format_2(text: str) -> list[str]:
    """Return the terms by which a model of format 2 knows a text."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    return _with_pairs(WORD_OF_FORMAT_2.findall(text))


def _plain_digit(digit: str) -> str:
    return str(unicodedata.decimal(digit, digit))


def _with_pairs(words: list[str]) -> list[str]:
    return words + [f"{first} {second}" for first, second in pairwise(words)]


def _grams_of_piece(piece: str) -> list[str]:
    padded = f" {piece} "
    return [padded[start : start + GRAM] for start in range(len(padded) - GRAM + 1)]
