"""Cells as names and as words: when two cells are the same name, which are missing, and where words end."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import regex

from elsewhere.core.errors import InputError
from elsewhere.core.inputs import spaced
from elsewhere.core.types import Array

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n"})
MISSING_NUMBER = MISSING | {"none", "nil", "missing", "-", "--", "–", "—", ".", "#div/0!", "#value!", "#num!"}
NUMERAL = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)"
WHOLE_WITH_DECIMALS = re.compile(r"-?\d+\.0+")

# Chinese, Japanese, Thai and their neighbours put no spaces between words, so there each sign counts as one.
UNSPACED = r"\p{Line_Break=Ideographic}\p{Line_Break=Complex_Context}\p{Hiragana}\p{Katakana}"
LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
WORD = regex.compile(rf"{LETTER}+(?:'{LETTER}+)*|(?=[{UNSPACED}\p{{So}}!?])\X", regex.VERSION1)
# Frequent in English, and rare in other languages.
ENGLISH = frozenset({"the", "and", "of", "to", "with", "this", "that", "it", "you", "not", "from", "are"})
PIECE = regex.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


def key(value: object) -> str:
    """Return the one spelling of a name, so that 1, 1.0 and "1" from different files are the same."""
    text = unicodedata.normalize("NFC", " ".join(str(value).split())).removesuffix(" 00:00:00")
    if not text.isascii():  # JSON can hold half an emoji, which is no text
        text = text.encode(errors="backslashreplace").decode()
    if text.lower() in ("true", "false"):
        return text.lower()
    return text.partition(".")[0] if WHOLE_WITH_DECIMALS.fullmatch(text) else text


def casefold_key(key: str) -> str:
    """Return the one spelling of a key in any letter case.

    A key of one or two letters keeps its case, which matters in handwriting or in the genotype Aa.
    """
    return key.casefold() if len(key) > 2 or key.casefold() == "no" else key


def names(cells: pd.Series, marks: Sequence[str] = (), missing: frozenset[str] = MISSING) -> pd.Series:
    """Return the cells as a categorical series of their keys.

    A cell is missing if it is in `missing`, or is one of the user's own `marks`.
    """
    try:
        codes, distinct = pd.factorize(cells)
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"Column {cells.name!r} holds lists or other nested values.") from error
    return pd.Series(categories(codes, distinct.tolist(), marks, missing), cells.index, name=cells.name)


def categories(
    codes: Array, distinct: Sequence[object], marks: Sequence[str], missing: frozenset[str] = MISSING
) -> "pd.Categorical[Any]":
    """Return what `names` does, for cells that are given as places among the `distinct` ones, or as -1."""
    absent = missing | {key(mark).lower() for mark in marks}
    keys = [key(value) for value in distinct]
    places = {name: place for place, name in enumerate(sorted({k for k in keys if k.lower() not in absent}))}
    new_codes = np.array([*(places.get(name, -1) for name in keys), -1])[codes]
    return pd.Categorical.from_codes(new_codes, pd.Index(list(places), dtype=str), validate=False)


def days(times: Array) -> Array:
    """Return times as fractional days since 1970."""
    since: Array = (times - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return since


def words_of(text: str) -> list[str]:
    """Return the words of a text in any script, in one letter case. Emoji, `!` and `?` are words too.

    >>> words_of("Doesn't hurt: हिन्दी, 头痛!")
    ["doesn't", 'hurt', 'हिन्दी', '头', '痛', '!']
    """
    words: list[str] = WORD.findall(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'"))
    return words


def length_of(text: str) -> int:
    """Count the words of a text. A path, a number or a code that is written in one piece counts once.

    >>> length_of("52.5N 13.4E"), length_of("rack-12/b"), length_of("头痛 again")
    (2, 1, 3)
    """
    return len(PIECE.findall(text))


def is_english(texts: Sequence[str]) -> bool:
    """Tell whether texts are probably English, by the share of its commonest words in a sample."""
    words = [word for text in spaced(texts, 500) for word in words_of(text)]
    return sum(word in ENGLISH for word in words) >= 0.03 * len(words)
