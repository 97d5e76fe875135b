"""A workbook. What Excel would round, shift or run is written as text. What it would cut is refused."""

import math
import re
from collections.abc import Iterable
from contextlib import closing
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd

from elsewhere.core.errors import InputError
from elsewhere.io.writing.values import as_text, values_of

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS, MOST_DIGITS = 2**20, 2**14, 2**15 - 1, 15
FIRST_YEAR = 1901  # Excel takes 1900 for a leap year, and knows none before
OTHER_FORMATS = "Write .csv or .parquet."
# The format writes as _x001B_ what XML cannot hold, and so too the start of text that looks like that.
TO_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_workbook(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    columns = _columns(blocks)
    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> object:
        if not isinstance(value, str | float):
            return value
        # Left to itself, openpyxl makes a formula of text that starts with =, and drops a float's last digit.
        typed = WriteOnlyCell(sheet, str(value))
        typed.data_type = "s" if isinstance(value, str) else "n"
        return typed

    with closing(sheet):  # left open by a full disk, it would print tracebacks when the program ends
        for row in zip(*columns, strict=True):
            sheet.append([cell(value) for value in row])
    book.save(path)


def _columns(blocks: Iterable[pd.DataFrame]) -> list[list[object]]:
    """Each column's name and values, once all are known to fit."""
    columns: list[list[object]] = []
    for block in blocks:
        columns = columns or [[_escaped(name, name[:20])] for name in block.columns]
        if len(columns) > MOST_COLUMNS:
            raise InputError(f"A sheet holds {MOST_COLUMNS:,} columns at most. {OTHER_FORMATS}")
        if len(columns[0]) + len(block) > MOST_ROWS:
            raise InputError(f"A sheet holds {MOST_ROWS:,} rows at most. {OTHER_FORMATS}")
        for column, (name, cells) in zip(columns, block.items(), strict=True):
            column += [v if _is_held(v) else _escaped(as_text(v), name) for v in values_of(cells)]
    return columns


def _is_held(value: object) -> bool:
    """Whether Excel holds it exactly, as a number, a truth value or a time."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int | Decimal):
        return Decimal(value).is_finite() and len(Decimal(value).as_tuple().digits) <= MOST_DIGITS
    if isinstance(value, datetime | time) and (
        value.tzinfo or value.microsecond % 1000 or getattr(value, "nanosecond", 0)
    ):
        return False
    return value.year >= FIRST_YEAR if isinstance(value, date) else value is None or isinstance(value, time)


def _escaped(text: str, column: object) -> str:
    escaped = TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
    if len(escaped.encode("utf-16-le")) > 2 * MOST_CHARACTERS:  # Excel counts an emoji twice
        raise InputError(
            f"A sheet's cell holds {MOST_CHARACTERS:,} characters at most, and one of {column} has more. "
            + OTHER_FORMATS
        )
    return escaped
