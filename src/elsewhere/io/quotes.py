"""Quotation marks in delimited text: whether they enclose cells, or are characters of their cells."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache

DOUBLE, SINGLE = '"', "'"
PLAIN_NUMBER = re.compile(r"-?[\d.,]+")


def quote_within_lines(lines: Sequence[str], delimiter: str, is_whole: bool) -> str | None:
    """Return the quotation mark with which each line is one row, if the lines are no standard CSV.

    Many programs write a text as it is, even if it starts with a quotation mark, and some quote with `'`.
    Unless the lines are the whole file, they may end within a cell.
    """
    marks = [mark for mark in (DOUBLE, SINGLE) if any(mark in line for line in lines)]
    if not marks or _is_standard(lines, delimiter, is_whole):
        return None
    rows = [line for line in lines if line.strip()]
    fitting = (mark for mark in marks if _are_regular(len(cells_of(row, delimiter, mark)) for row in rows))
    return next(fitting, None)


def cells_of(line: str, delimiter: str, quote: str) -> list[str]:
    """Split one line. A quotation mark encloses a cell only if another one closes it, at the cell's end.

    >>> cells_of('"a,b","Hi" he said,"open', ",", '"')
    ['a,b', '"Hi" he said', '"open']
    """
    if quote not in (line := line.rstrip("\r\n")):
        return line.split(delimiter) if line else []
    return [
        re.sub(rf"[{quote}\\]{quote}", quote, quoted) or bare
        for quoted, bare in _cell(delimiter, quote).findall(line + delimiter)
    ]


def hides_rows(
    row: Sequence[str], position: int, delimiter: str, usual: Callable[[int], Collection[str]]
) -> bool:
    """Tell whether a cell of several lines is really rows, which lie between two stray quotation marks.

    Each line would then have a row's cells, and in some other column they would be like the `usual` ones.
    """
    first, *inner, last = [line.split(delimiter) for line in re.split(r"[\r\n]+", row[position])]
    lines = [[*row[:position], *first], *inner, [*last, *row[position + 1 :]]]
    rows = [line for line in lines if len(line) == len(row)]
    if len(rows) < 2 or 2 * len(rows) <= len(lines):
        return False
    for other in (other for other in range(len(row)) if other != position):
        known = set(map(_shape, usual(other))) - {""}
        if 2 * sum(_shape(line[other]) in known for line in rows) > len(rows):
            return True
    return False


def _shape(cell: str) -> str:
    """Return one text for all numbers, and any other cell as it is."""
    return "0" if PLAIN_NUMBER.fullmatch(cell := cell.strip()) else cell


def _is_standard(lines: Sequence[str], delimiter: str, is_whole: bool) -> bool:
    """Tell whether each quoted cell ends where it should, and the rows are of one length."""
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return _are_regular(len(row) for row in rows if any(row))
    except csv.Error:
        return not is_whole and rows.line_num == len(lines)


def _are_regular(lengths: Iterable[int]) -> bool:
    """Tell whether the rows are of one length, apart from any titles above them."""
    found = list(lengths)
    usual = max(Counter(found).items(), key=lambda item: item[::-1], default=(0, 0))[0]
    return not found or set(found[found.index(usual) :]) == {usual}


@cache
def _cell(delimiter: str, quote: str) -> re.Pattern[str]:
    """Return the pattern of a cell and the delimiter after it. R and Weka put a backslash before a quote."""
    end = re.escape(delimiter)
    return re.compile(rf"(?: *{quote}((?:[{quote}\\]{quote}|[^{quote}])*){quote} *|([^{end}]*)){end}")
