"""Users' text stays text, wherever it is written.

Sentences that quote a user's cells. The terminal shows them whole, and a stored report does not.

Numbers as a sentence or a table shows them.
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


def printable(text: object) -> str:
    """A terminal would obey control characters."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def printable_json(content: object) -> str:
    """Indented JSON. Its own escapes stand for the control characters that `json` would leave raw."""
    text = json.dumps(content, indent=2, ensure_ascii=False)
    return CONTROLS.sub(lambda match: json.dumps(match[0])[1:-1], text)


def for_latex(text: str) -> str:
    return "".join(LATEX.get(character, character) for character in printable(text))


def for_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", printable(text).replace("\n", " "))


def for_spreadsheets(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell as a formula. Signs and numbers are harmless.

    >>> [for_spreadsheets(text) for text in ("=1+1", "-A1", "-90%", "+", "-1e-3")]
    ["'=1+1", "'-A1", '-90%', '+', '-1e-3']
    """
    start = text.lstrip()[:1]
    harmless = re.fullmatch(r"[+-]+|[+-][\d.,]+(?:[eE][+-]?\d+)?%?", text.strip())
    return f"'{text}" if start and start in "=+-@" and not harmless else text


HUGE = 1e12


def number(value: float, digits: int = 3) -> str:
    """With so many digits, but all those before the point, so that a price or a year needs no exponent.

    >>> [number(value) for value in (0.012345, 999.7, 2015.2, 95756.4, 1.5e12)]
    ['0.0123', '1000', '2015', '95756', '1.5e+12']
    """
    return f"{value:.0f}" if 10**digits - 1 < abs(value) < HUGE else f"{value:z.{digits}g}"


def percent(share: float | None) -> str:
    """A small share gets a decimal.

    >>> [percent(share) for share in (0, 0.004, 0.36, None)]
    ['0%', '0.4%', '36%', '–']
    """
    return "–" if share is None else format(share, ".1%" if 0.0005 < share < 0.0995 else "z.0%")


class Quoting(str):
    """Is a sentence that quotes cells, and knows the `stored` sentence that says the same without them."""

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
