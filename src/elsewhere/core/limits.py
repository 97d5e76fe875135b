"""Limits far above what real data has. Input past them is refused before it can use up the memory."""

from pathlib import Path

from elsewhere.core.errors import InputError
from elsewhere.core.phrasing import option

MOST_COLUMNS = 100_000
MOST_CLASSES = 25_000
MOST_CATEGORIES = 100  # of a column; the rarer ones are not refused, but not used either
MOST_CELLS, MOST_LOOSE_CELLS = 10**9, 10**8  # loose ones, as in a sheet, are each a Python object
MOST_PIXELS = 120_000_000
MOST_EXPANSION, ALWAYS_UNPACKED = 200, 2**29  # times the packed size, and bytes


def require_columns(count: int, source: object) -> None:
    """Refuse a table with too many columns. `source` names it in the message."""
    if count > MOST_COLUMNS:
        raise InputError(
            f"{source} has more than {MOST_COLUMNS:,} columns. Are its rows and columns swapped?"
        )


def require_cells(rows: int, columns: int, source: object, most: int = MOST_CELLS) -> None:
    """Refuse a table with too many columns, or with more than `most` cells."""
    require_columns(columns, source)
    if rows * columns > most:
        raise InputError(
            f"{source} has {rows:,} rows of {columns:,} columns, past the limit of {most:,} cells."
        )


def require_classes(count: int, target: object) -> None:
    """Refuse a target with too many classes."""
    if count > MOST_CLASSES:
        raise InputError(
            f"The target {target!r} has {count:,} classes, past the limit of {MOST_CLASSES:,}. "
            f"Is it an identifier, or a number for {option('task', 'regression')}?"
        )


def require_expansion(unpacked: int, path: Path) -> None:
    """Refuse a packed file that has grown to `unpacked` bytes, if that is suspiciously many."""
    if unpacked > ALWAYS_UNPACKED and unpacked > MOST_EXPANSION * path.stat().st_size:
        raise InputError(
            f"{path} unpacks to over {MOST_EXPANSION} times its size. If you trust it, unpack it yourself."
        )
