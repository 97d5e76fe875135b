"""The words of a text, in any script."""

import unicodedata
from collections.abc import Sequence

import regex

from elsewhere.core.streams import spaced

# Chinese, Japanese, Thai and their neighbours put no spaces between words, so there each sign counts as one.
UNSPACED = r"\p{Line_Break=Ideographic}\p{Line_Break=Complex_Context}\p{Hiragana}\p{Katakana}"
LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
WORD = regex.compile(rf"{LETTER}+(?:'{LETTER}+)*|(?=[{UNSPACED}\p{{So}}!?])\X", regex.VERSION1)
# Frequent in English, and rare in other languages.
ENGLISH = frozenset({"the", "and", "of", "to", "with", "this", "that", "it", "you", "not", "from", "are"})
PIECE = regex.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


def words_of(text: str) -> list[str]:
    """In one letter case. Emoji, `!` and `?` are words too.

    >>> words_of("Doesn't hurt: हिन्दी, 头痛!")
    ["doesn't", 'hurt', 'हिन्दी', '头', '痛', '!']
    """
    words: list[str] = WORD.findall(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'"))
    return words


def length_of(text: str) -> int:
    """In words, where what is written in one piece counts once, as a path, a number or a code is.

    >>> length_of("52.5N 13.4E"), length_of("rack-12/b"), length_of("头痛 again")
    (2, 1, 3)
    """
    return len(PIECE.findall(text))


def is_english(texts: Sequence[str]) -> bool:
    """Whether English is likely, judging by a sample's commonest words."""
    words = [word for text in spaced(texts, 500) for word in words_of(text)]
    return sum(word in ENGLISH for word in words) >= 0.03 * len(words)
