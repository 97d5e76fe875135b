"""Cells that hold several values: the ticked boxes of a form, and vectors that were written as text."""

import re

from elsewhere.io.cells import NUMBER
from elsewhere.io.column import Column
from elsewhere.io.numbers import COMMA, POINT

TICKS = re.compile(r"(?:0|[1-9]\d?)(?:(?:[,;|] ?| )[1-9]\d?)+")
LONG_NUMBER = r"\d{3}"
FEWEST_PAIRS = 6  # decimals would seldom all ascend in so many different cells
BRACKETS = re.compile(r"(?:array|tensor|c)?[\[({].*[\])}]")
VALUE = re.compile(rf"{NUMBER}|nan|none|null|\.\.\.")
FEWEST_BARE_VALUES = 4


def are_ticked_boxes(column: Column, amid_points: bool = False) -> bool:
    """Tell whether cells such as `1,4` list the boxes that were ticked, and are no decimals.

    Each lists different boxes, and most of the boxes are also ticked alone. `amid_points` says that the
    file's other columns have decimal points, which leaves less to be shown.
    """
    if column.plain is not None and (column.plain.mark != COMMA or column.matches(LONG_NUMBER, POINT)):
        return False
    texts = set(column.texts) - {""}
    alone = {int(text) for text in texts if text.isdecimal() and len(text) < 3}
    lists = [list(map(int, re.findall(r"\d+", text))) for text in texts if TICKS.fullmatch(text)]
    if not lists or len(alone) + len(lists) < len(texts) or any(len({*each}) < len(each) for each in lists):
        return False
    if any(len(each) > 2 for each in lists) or not any(COMMA in text for text in texts):
        return bool(alone)
    last = {each[1] for each in lists}
    if len(last) < 2 or 2 * len(last & alone) <= len(last):  # such as halves, or 1,7 and 1,8 beside 1 and 2
        return False
    return amid_points or (len(lists) >= FEWEST_PAIRS and all(0 < first < second for first, second in lists))


def is_vector(text: str) -> bool:
    """Tell whether a cell is a list of numbers. A pair in round brackets may be a band or a place.

    >>> [is_vector(text) for text in ("[0.1, -0.4]", "0.1 2 3 4", "(0.5, 1.2]", "020 7946 0958 12")]
    [True, True, False, False]
    """
    values = re.findall(r"[^\s,;|\[\](){}]+", re.sub(r"^[a-z]+\(|np\.\w+|dtype=[\w.]+", "", text))
    if len(values) < 2 or not all(map(VALUE.fullmatch, values)):
        return False
    if BRACKETS.fullmatch(text):
        return len(values) > 2 or text[0] + text[-1] in ("[]", "{}")
    return len(values) >= FEWEST_BARE_VALUES and "." in text
