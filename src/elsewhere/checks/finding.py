"""What a check reports, and phrases that the checks share."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from elsewhere.core.errors import row_listing
from elsewhere.core.text import printable
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data

MOST_SHOWN = 6
# These are faults, which the user should act on. The other kinds describe the data.
FAULTS = ("leak", "identifier", "disguised-missing", "wild-value", "duplicates", "periods", "shared-dates")


@dataclass(frozen=True)
class Finding:
    """A problem that `check` found in the data, such as a column that gives the target away.

    Attributes:
        kind: `leak`, `identifier`, `disguised-missing`, `wild-value`, `duplicates`, `periods`,
            `shared-dates`, `rare-outcome`, `tiny-domain`, `tiny-class`, `label-shift`, `near-constant`,
            `reveals-domain`, `missing-pattern` or `changing-relation`.
        columns: the columns that it is about.
        message: what was found, as a sentence.
        fix: what to do about a fault, or else what the finding means for a model. Printing gives both.

    >>> import pandas as pd
    >>> import elsewhere as ew
    >>> rows = pd.DataFrame({"site": list("ab") * 100, "ill": list("nnyy") * 50})
    >>> rows["treated"] = rows["ill"]
    >>> finding = ew.check(rows, target="ill", domain="site")[0]
    >>> finding.kind, finding.columns
    ('leak', ('treated',))
    """

    kind: str
    columns: tuple[str, ...]
    message: str
    fix: str

    def __str__(self) -> str:
        return printable(f"{self.message} {self.fix}")


def drop(names: Iterable[str]) -> str:
    """The `--drop` option that leaves these columns out, quoted for a shell."""
    return f"--drop {shlex.quote(','.join(names))}"


def source_rows(data: Data, places: Array) -> str:
    """Rows as their source numbers them, which counts those that were left out."""
    return row_listing(data.row_numbers[places])
