"""The words of a text, in any script."""

import unicodedata
from collections.abc import Sequence

import regex

# Chinese, Japanese, Thai and their neighbours put no spaces between words, so there each sign counts as one.
UNSPACED = r"\p{Line_Break=Ideographic}\p{Line_Break=Complex_Context}\p{Hiragana}\p{Katakana}"
LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
WORD = regex.compile(rf"{LETTER}+(?:'{LETTER}+)*|(?=[{UNSPACED}\p{{So}}!?])\X", regex.VERSION1)
# Frequent in English, and rare in other languages.
ENGLISH = frozenset({"the", "and", "of", "to", "with", "this", "that", "it", "you", "not", "from", "are"})
BREAK = regex.compile(rf"[\s{UNSPACED}]")


def words_of(text: str) -> list[str]:
    """In one letter case. Emoji, `!` and `?` are words too.

    >>> words_of("Doesn't hurt: हिन्दी, 头痛!")
    ["doesn't", 'hurt', 'हिन्दी', '头', '痛', '!']
    """
    words: list[str] = WORD.findall(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'"))
    return words


def is_one_token(text: str) -> bool:
    """Whether it is written in one piece, as a path, an address or a code such as `A-12-X` is."""
    return BREAK.search(text) is None


def is_english(texts: Sequence[str]) -> bool:
    """Whether English is likely, judging by a sample's commonest words."""
    words = [word for text in texts[:: len(texts) // 500 + 1] for word in words_of(text)]
    return sum(word in ENGLISH for word in words) >= 0.03 * len(words)
