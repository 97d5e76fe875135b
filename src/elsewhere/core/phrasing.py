"""Text and numbers as people read them.

A user's text is escaped so that it stays text in a terminal, LaTeX, Markdown or a spreadsheet. A sentence
that quotes a user's cells is marked, so that the terminal shows them and a stored report does not.
"""

import json
import re

CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, it and * would belong to the line break before
    "*": "{*}",
    "±": r"$\pm$",
    "–": "--",
    "−": "$-$",
    **{"β": r"$\beta$", "λ": r"$\lambda$", "μ": r"$\mu$"},
    "\n": " ",
}
HUGE = 1e12


def printable(text: object) -> str:
    """Return text with its control characters escaped, since a terminal would obey them."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def printable_json(content: object) -> str:
    """Return indented JSON in which every control character is escaped."""
    text = json.dumps(content, indent=2, ensure_ascii=False)
    return CONTROLS.sub(lambda match: json.dumps(match[0])[1:-1], text)


def for_latex(text: str) -> str:
    """Return text with the characters escaped that LaTeX would take for markup."""
    return "".join(LATEX.get(character, character) for character in printable(text))


def for_markdown(text: str) -> str:
    """Return text on one line, with the characters escaped that Markdown would take for markup."""
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", printable(text).replace("\n", " "))


def for_spreadsheets(text: str) -> str:
    """Return a cell, with an apostrophe in front if a spreadsheet would run it as a formula.

    >>> [for_spreadsheets(text) for text in ("=1+1", "-A1", "-90%", "+", "-1e-3")]
    ["'=1+1", "'-A1", '-90%', '+', '-1e-3']
    """
    start = text.lstrip()[:1]
    harmless = re.fullmatch(r"[+-]+|[+-][\d.,]+(?:[eE][+-]?\d+)?%?", text.strip())
    return f"'{text}" if start and start in "=+-@" and not harmless else text


def number(value: float, digits: int = 3) -> str:
    """Write a number with `digits` significant digits, or more if a price or a year needs them.

    >>> [number(value) for value in (0.012345, 999.7, 2015.2, 95756.4, 1.5e12)]
    ['0.0123', '1000', '2015', '95756', '1.5e+12']
    """
    return f"{value:.0f}" if 10**digits - 1 < abs(value) < HUGE else f"{value:z.{digits}g}"


def percent(share: float | None) -> str:
    """Write a share as a percentage, with one decimal if it is below 10%.

    >>> [percent(share) for share in (0, 0.004, 0.36, None)]
    ['0%', '0.4%', '36%', '–']
    """
    return "–" if share is None else format(share, ".1%" if 0.0005 < share < 0.0995 else "z.0%")


class Quoting(str):
    """A sentence that quotes cells. Its `stored` sentence says the same without them."""

    __slots__ = ("stored",)
    stored: str


def quoting(sentence: str, stored: str) -> str:
    """Return a sentence that quotes cells, marked so that a report holds `stored` in its place.

    The mark is lost when the sentence is joined to other text, so mark the finished sentence.
    """
    marked = Quoting(sentence)
    marked.stored = stored
    return marked


def without_quotes(sentence: str) -> str:
    """Return the form of a sentence that may be stored and forwarded.

    >>> without_quotes(quoting("age is 480 in row 7.", stored="age has wild cells."))
    'age has wild cells.'
    """
    return sentence.stored if isinstance(sentence, Quoting) else sentence
