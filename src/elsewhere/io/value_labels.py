"""What the value labels of Stata and SPSS say of a column: whether its codes are names, amounts or gaps."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from elsewhere.io import cells
from elsewhere.io.kinds import MOST_CODES

MOST_STRAYS, STRAY_SHARE = 5, 0.05  # distinct codes with no label, and their share of the rows
NUMERAL = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?")
NO_ANSWER = (
    r"(?:do|does|did) ?n[o'\u2019]?t (?:know|remember|apply)|refus\w+|declined|missing|unknown|skip(?:ped)?"
    r"|inap(?:p|plicable)?|iap|dk|n/?a|niu|no (?:answer|data|information)|prefer not|not (?:applicable"
    r"|answered|asked|ascertained|available|known|measured|recorded|reported|stated|done|in universe)"
    r"|keine angabe|wei(?:ß|ss) nicht|ne sait pas|no sabe|no contesta"
)
# The whole label must say it, since "declined a lot" or "no missing teeth" is a point on a scale.
SAYS_NO_ANSWER = re.compile(
    rf"[\W\d]*(?:(?:{NO_ANSWER})(?: to \w+| values?| data)?\b\W*(?:or |not sure\W*)?)+", re.IGNORECASE
)
OPEN_END = re.compile(r"[<>≤≥+]|\b(?:more|less|older|over|above|under|below|top.?coded?)\b", re.IGNORECASE)
NINES = re.compile(r"-?9+(?:[5-9]|\.9+)")  # such as 98 or 9999
OTHER_MARKS = re.compile(r"[789]|([678])\1+|9{2,}\d+")


def is_numeral(text: str) -> bool:
    """Return whether a text is a number as a program would write it. `007` is not."""
    return bool(NUMERAL.fullmatch(text))


def unit_after(code: str, label: str) -> str | None:
    """Return what follows the code in a label that begins with it, or None if the label does not.

    >>> unit_after("20", "20 days"), unit_after("1000", "$1,000"), unit_after("2", "Stage 2")
    ('day', '', None)
    """
    found = re.fullmatch(rf"[$€£+]?{re.escape(code)}(?:\.0+)?(?![.]?\d)(.*)", label.replace(",", ""))
    return found[1].strip().lower().removesuffix("s") if found else None


def are_encoded_numbers(labels: Mapping[str, str]) -> bool:
    """Return whether the labels are the true numbers and the codes count them, as after Stata's `encode`."""
    codes = [code for code, label in labels.items() if not says_no_answer(label)]
    if len(codes) < 2 or not all(is_numeral(code) and is_numeral(labels[code]) for code in codes):
        return False
    return bool((np.diff(sorted(map(float, codes))) == 1).all())


def says_no_answer(label: str) -> bool:
    """Return whether a label is one of the usual words for a missing value."""
    return label.lower() in cells.MISSING or label == "." or bool(SAYS_NO_ANSWER.fullmatch(label))


def is_mark(code: str, label: str) -> bool:
    """Return whether a labelled code among amounts stands for a missing one, whatever the other rows hold."""
    return says_no_answer(label) or (bool(NINES.fullmatch(code)) and not _tells_amount(code, label))


def marks_among_amounts(labels: Mapping[str, str], values: Collection[str]) -> list[str]:
    """Return the labelled codes that stand for a missing amount. `values` are the column's distinct codes.

    Either the label says so, or the code is a customary mark that lies apart from the plain values.

    >>> marks_among_amounts({"1": "schlecht", "5": "gut", "9": "k. A."}, ["1", "2", "3", "4", "5", "9"])
    ['9']
    """
    plain = [
        float(code)
        for code in values
        if is_numeral(code) and (code not in labels or _tells_amount(code, labels[code]))
    ]
    low, high = (min(plain), max(plain)) if plain else (-np.inf, np.inf)
    numbers = [float(code) for code in labels if is_numeral(code)]
    has_both_ends = any(number <= low for number in numbers)
    top = min((number for number in numbers if number >= high), default=None) if has_both_ends else None

    def lies_apart(code: str) -> bool:
        """Return whether a code is beyond the plain values, and is not the end of their scale."""
        if (number := float(code)) < 0 <= low:
            return -number != top
        if NINES.fullmatch(code):
            return number < low or (number > high and not number == top == high + 1)
        return bool(OTHER_MARKS.fullmatch(code)) and number > high + 1 and not (number == top and number < 10)

    def is_missing(code: str, label: str) -> bool:
        """Return whether a code is a mark. "Don't know" in the middle of a scale is a point on it."""
        if not is_numeral(code):
            return says_no_answer(label)
        if says_no_answer(label):
            is_customary = NINES.fullmatch(code) or OTHER_MARKS.fullmatch(code)
            return bool(is_customary or not plain or not low < float(code) < high or float(code) < 0)
        return not _tells_amount(code, label) and lies_apart(code)

    return [code for code, label in labels.items() if is_missing(code, label)]


def marks_among_classes(labels: Mapping[str, str]) -> list[str]:
    """Return the codes that say no answer and stand apart, as 9 does from 0 and 1.

    A loan that is coded 1 for granted and 2 for refused keeps both classes.
    """
    silent = {code for code, label in labels.items() if is_numeral(code) and says_no_answer(label)}
    answers = [float(code) for code in labels if is_numeral(code) and code not in silent]
    if len(answers) < 2:
        return []
    return sorted(code for code in silent if float(code) < min(*answers, 0) or float(code) > max(answers) + 1)


def are_names(labels: Mapping[str, str], counts: pd.Series) -> bool:
    """Return whether a column's labels name categories. `counts` has the rows of each code, in all files.

    They do not if they repeat the numbers ("20 days"), or only remark on a few of them ("10: worst").
    """
    answers = {code: label for code, label in labels.items() if not says_no_answer(label)}
    units = Counter(unit_after(code, label) for code, label in answers.items())
    most_alike = max((count for unit, count in units.items() if unit is not None), default=0)
    if len(labels) < 2 or not answers or 2 * most_alike > max(len(answers), 2):
        return False
    if len(answers) > MOST_CODES and are_encoded_numbers(labels):
        return False
    unlabelled = counts[~counts.index.isin(list(labels))]
    if len(unlabelled) <= MOST_STRAYS and unlabelled.sum() <= STRAY_SHARE * counts.sum():
        return True
    marks = marks_among_amounts(labels, list(counts.index))
    codes = [code for code in labels if code not in marks]
    are_anchors = all(map(is_numeral, codes)) and (np.diff(sorted(map(float, codes))) > 1).all()
    return not are_anchors and len(unlabelled) <= len(codes)


def _tells_amount(code: str, label: str) -> bool:
    """Return whether a label says that its code is an amount, as "90 or older" does."""
    return unit_after(code, label) == "" or bool(
        OPEN_END.search(label) or re.search(rf"(?<![\d.]){re.escape(code)} ?[a-z%]", label.replace(",", ""))
    )
