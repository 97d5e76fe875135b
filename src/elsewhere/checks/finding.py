"""Which findings are faults, and phrases that the checks share."""

import shlex
from collections.abc import Iterable

from elsewhere.core.errors import row_listing
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data

MOST_SHOWN = 6
# These are faults, which the user should act on. The other kinds describe the data.
FAULTS = ("leak", "disguised-missing", "wild-value")


def drop(names: Iterable[str]) -> str:
    """The `--drop` option that leaves these columns out, quoted for a shell."""
    return f"--drop {shlex.quote(','.join(names))}"


def source_rows(data: Data, places: Array) -> str:
    """Rows as their source numbers them, which counts those that were left out."""
    return row_listing(data.row_numbers[places])
