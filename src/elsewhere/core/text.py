"""Users' text stays text, wherever it is written."""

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
