"""The kinds of input, and the tests that decide which kind a column's cells are.

A column is what most of its cells are. The tests also recognise cells that only look like numbers: codes, the
ticked boxes of a form, and vectors that were written as text.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from elsewhere.core.inputs import spaced
from elsewhere.core.limits import MOST_CATEGORIES
from elsewhere.data.tables import cells
from elsewhere.data.tables.cells import (
    COMMA,
    DECIMAL_MARKS,
    NUMERAL,
    POINT,
    Amount,
    Date,
    length_of,
    seconds_in,
    start_of_period,
)
from elsewhere.data.tables.column import Column

NUMBER, DATE, CATEGORY = SCALARS = ("number", "date", "category")
TEXT, ARRAY, SIGNAL, IMAGE = "text", "array", "signal", "image"
# The kinds that featurizers add, each with a test of a column's distinct texts. They are read as categories.
CLAIMS: dict[str, Callable[[list[str]], bool]] = {}

# Cells that hold several values.
TICKS = re.compile(r"(?:0|[1-9]\d?)(?:(?:[,;|] ?| )[1-9]\d?)+")
LONG_NUMBER = r"\d{3}"
FEWEST_PAIRS = 6  # decimals would seldom all ascend in so many different cells
BRACKETS = re.compile(r"(?:array|tensor|c)?[\[({].*[\])}]")
VALUE = re.compile(rf"{NUMERAL}|nan|none|null|\.\.\.")
FEWEST_BARE_VALUES = 4

# Codes among numbers, and free text among categories.
MOST_CODES, ROWS_PER_CODE = 24, 3
FEWEST_TEXTS, FEWEST_WORDS, SAMPLED_TEXTS = 20, 3, 500
WHOLE = re.compile(r"\d+(?:\.0+)?")
LEADING_ZERO = r"^0+[1-9]\d*$"


class Kind(NamedTuple):
    """Names a column's kind. For cells that look like numbers, `reason` says why they are categories."""

    name: str
    reason: str = ""


ZEROS = Kind(CATEGORY, "have leading zeros")
CODES = Kind(CATEGORY, "have codes among a few numbers")
TICKED = Kind(CATEGORY, "list ticked boxes, such as 1,4")


def kind_of(column: Column) -> Kind:
    """Return the kind that most of a column's cells are, even if some cells then cannot be read."""
    if isinstance(column.cells.dtype, pd.CategoricalDtype):
        return Kind(TEXT if _seldom_recur(column) and _is_free_text(column) else CATEGORY)
    if is_dates(column):
        return Kind(DATE)
    if not is_numeric(column):
        claimed = next((kind for kind, claims in CLAIMS.items() if claims(column.texts)), None)
        return Kind(claimed or (TEXT if _is_free_text(column) else CATEGORY))
    if has_leading_zeros(column):
        return ZEROS
    return CODES if column.plain is None and _has_codes(column) else Kind(NUMBER)


def is_numeric(column: Column) -> bool:
    """Tell whether most cells are meant as numbers.

    True and false count as 1 and 0. A column of limits alone, such as `<18` and `>65`, holds categories.
    """
    if column.plain is not None or is_durations(column):
        return True
    if not column.sample:
        return len(cells.categories(column.codes, column.distinct, column.marks).categories) < 2
    return _mostly(column, _is_number) and any(amount and not amount.at_limit for amount in column.amounts)


def is_durations(column: Column) -> bool:
    """Tell whether most cells are durations or times of day."""
    if column.cells.dtype.kind == "m":
        return True
    return column.plain is None and _mostly(column, lambda text: seconds_in(text) is not None)


def is_dates(column: Column) -> bool:
    """Tell whether most cells are dates. Beside some whole dates, months such as 2014-02 count too."""
    if column.plain is not None:
        return False
    if column.plain_dates is not None or _mostly(column, Date.of):
        return True
    return _mostly(column, start_of_period) and not is_numeric(column) and any(map(Date.of, column.sample))


def has_leading_zeros(column: Column) -> bool:
    """Tell whether whole numbers have leading zeros, so that 042 and 0042 may be two codes.

    Numbers such as 07.5 and -05 are only padded.
    """
    if column.plain is None:
        if not _mostly(column, WHOLE.fullmatch):
            return False
    else:
        values, text = column.plain.values, column.plain.text
        if text is None or 2 * np.count_nonzero(np.floor(values) == values) <= len(values) - text.null_count:
            return False
        if not column.matches(LEADING_ZERO, "0") or column.matches("^-0", "-"):
            return False
    padded = sum(bool(re.match(LEADING_ZERO, text)) for text in column.texts)
    return padded > 1 or (padded == 1 and len(column.texts) <= MOST_CODES)  # one among many is a slip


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


def holds_vectors(column: Column) -> bool:
    """Tell whether most cells are lists of numbers, which are too varied to be categories."""
    rows = sum(column.sample.values())
    if len(column.sample) < max(FEWEST_TEXTS, min(rows / 5, MOST_CATEGORIES)):
        return False
    some = spaced(list(column.sample), FEWEST_TEXTS)
    return 2 * sum(map(_is_vector, some)) > len(some)


def _is_number(text: str) -> bool:
    """Tell whether a cell is a number with some decimal mark, which a code such as 1.2.840.7 is not."""
    return (amount := Amount.of(text)) is not None and any(map(amount.fits, DECIMAL_MARKS))


def _is_free_text(column: Column) -> bool:
    """Tell whether the cells have several words, and are too varied to be learnt as categories."""
    texts, rows = list(column.sample), sum(column.sample.values())
    if len(texts) < FEWEST_TEXTS or len(texts) < min(rows / 5, MOST_CATEGORIES):
        return False
    some = spaced(texts, SAMPLED_TEXTS)
    lengths = list(map(length_of, some))
    # Short cells that recur, such as the names of diagnoses, are categories however many they are.
    return bool(np.median(lengths) >= FEWEST_WORDS * (1 if _seldom_recur(column) else 2))


def _seldom_recur(column: Column) -> bool:
    """Tell whether there are at least half as many different cells as rows."""
    return 2 * len(column.sample) >= sum(column.sample.values())


def _has_codes(column: Column) -> bool:
    """Tell whether a few recurring values, such as the stages 1, 2, 3 and 3a, are not all numbers."""
    amounts = {text: amount for text, amount in zip(column.texts, column.amounts, strict=True) if text}
    if not len(amounts) <= min(MOST_CODES, sum(column.sample.values()) / ROWS_PER_CODE):
        return False
    if is_durations(column):  # such as the titres 1:40 and 1:80
        return (
            any(seconds_in(text) is None and text != "0" for text in amounts)
            and column.cells.dtype.kind != "m"
        )
    exact = [amount for amount in amounts.values() if amount and not amount.at_limit]
    limits = [amount for amount in amounts.values() if amount and amount.at_limit]
    are_whole = all(WHOLE.fullmatch(amount.digits) and not amount.unit for amount in exact)
    words = [text for text, amount in amounts.items() if amount is None or text.endswith("-")]
    if words and words == column.texts[:1] and column.counts[0] == 1:  # more likely a unit, under the header
        return False
    if words:  # or they are bands, such as <0.5 and 0.5-1
        return are_whole or not _mostly(column, lambda text: amounts[text] in exact)
    # Read at its limit, the >2 of 0, 1, 2 and >2 could not be told from 2.
    return are_whole and any(limit.digits == amount.digits for limit in limits for amount in exact)


def _is_vector(text: str) -> bool:
    """Tell whether a cell is a list of numbers. A pair in round brackets may be a band or a place.

    >>> [_is_vector(text) for text in ("[0.1, -0.4]", "0.1 2 3 4", "(0.5, 1.2]", "020 7946 0958 12")]
    [True, True, False, False]
    """
    values = re.findall(r"[^\s,;|\[\](){}]+", re.sub(r"^[a-z]+\(|np\.\w+|dtype=[\w.]+", "", text))
    if len(values) < 2 or not all(map(VALUE.fullmatch, values)):
        return False
    if BRACKETS.fullmatch(text):
        return len(values) > 2 or text[0] + text[-1] in ("[]", "{}")
    return len(values) >= FEWEST_BARE_VALUES and "." in text


def _mostly(column: Column, test: Callable[[str], object]) -> bool:
    """Tell whether the cells of more than half of the rows that are not missing pass a test."""
    return 2 * sum(count for text, count in column.sample.items() if test(text)) > sum(column.sample.values())
